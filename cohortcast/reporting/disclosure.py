"""What a report may show: no count of one to four people, and no figure from which one can be worked out.

Every section asks here. The rule is applied to what is stored, so it holds for the runs of any release.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TypeVar

FEWEST = 5
HIDDEN = "hidden"
EXPLANATION = (
    f"A figure is left out, or marked {HIDDEN}, where it rests on fewer than {FEWEST} people or would give such a "
    f"figure away by subtraction. A count such as 20+ is rounded down to a multiple of {FEWEST}."
)
Part = TypeVar("Part")


def few(people: int) -> bool:
    return 0 < people < FEWEST


def near(people: int, others: Iterable[int]) -> bool:
    """Whether subtracting this count from one of the others, or the reverse, leaves a few people."""
    return any(few(abs(people - other)) for other in others)


def rounded(people: int) -> str:
    """A count that gives no exact difference from any other."""
    return f"{people - people % FEWEST:,}+" if people >= FEWEST else f"<{FEWEST}"


def shown_parts(parts: Mapping[Part, int], wholes: Iterable[int], barred: Collection[Part] = ()) -> set[Part]:
    """The parts of a group whose counts, means or scores may be shown beside those of the `wholes` that hold them.

    The small and the `barred` parts go. So do the next smallest, until what is left of each whole is not a few people.
    """
    total = sum(parts.values())
    if few(total):
        return set()
    kept, totals = {part for part in parts if not few(parts[part]) and part not in barred}, [total, *wholes]
    for part in sorted(parts, key=parts.__getitem__):
        if parts[part] and near(sum(parts[other] for other in kept), totals):
            kept.discard(part)
    return kept


def sides_sql(*conditions: str) -> str:
    """An aggregate that gives `pooled` a bin: for each side, enough of its people to tell whether they are few."""
    sides = (f"coalesce((list(DISTINCT participant_id) FILTER ({side}))[:{FEWEST}], [])" for side in conditions)
    return f"[{', '.join(sides)}]"


def pooled(bins: Iterable[Sequence[Iterable[str]]]) -> list[int]:
    """For each of a figure's bins, in order, the pool of neighbours to draw it in; nothing if no pooling is enough.

    A bin is its people on each side, such as with and without dementia. No side of a pool has a few people.
    """
    listed = list(bins)
    # For each number of bins from the first, the finest pooling that they allow.
    finest: dict[int, list[int]] = {0: []}
    for start in range(len(listed)):
        if (before := finest.get(start)) is None:
            continue
        number, sides = before[-1] + 1 if before else 0, [set[str]() for _ in listed[start]]
        for end in range(start + 1, len(listed) + 1):
            for side, people in zip(sides, listed[end - 1], strict=True):
                side.update(people)
            if not any(few(len(side)) for side in sides) and number > finest.get(end, [-1])[-1]:
                finest[end] = before + [number] * (end - start)
    return finest.get(len(listed), [])
