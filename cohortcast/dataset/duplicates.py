"""Finding the same person in two cohorts, whatever their ids, and keeping them from both sides of a test.

Ids say little, since many studies count from 1, and a few whole scores can agree by chance. So two people are taken
for one only where their visits agree, and chance cannot explain it.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, product

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from cohortcast.dataset.selections import PERSON, Selection, cohorts_of, read_selections
from cohortcast.errors import UserError
from cohortcast.schema import store
from cohortcast.schema.catalogue import VISIT_FIELDS
from cohortcast.schema.measures import with_measures
from cohortcast.schema.store import Connection
from cohortcast.schema.templates import render

Person = tuple[str, str]
Pair = tuple[int, int]
# A copy may have shifted its dates, or dropped its first visits, so each clock is tried.
_CLOCKS = ["visit_date", "age", "month"]
_COVARIATES = ["sex", "education_years"]
_MOST_OWN_MEASURES = 5
# Two histories agree if this share of the shorter one's visits is in both.
_AGREEMENT = 0.7
_CHANCE = 1e-5
_SEVERAL = 5
# One visit identifies a person if it is this many halvings rarer than one in all pairs of people.
_SPARE_BITS = 7


def require_separate(con: Connection, train: Sequence[Selection], test: Sequence[Selection]) -> None:
    """Refuse if anyone is in training twice, or in both training and a test set. Test sets may overlap."""
    twins = same_people(con, cohorts_of(train), cohorts_of([*train, *test]))
    for first, second in [*product(train, test), *combinations(train, 2), *zip(train, train, strict=True)]:
        ours, theirs = set(first.people), set(second.people)
        copied = [(a, b) for a, b in twins if a in ours and b in theirs]
        if second.name != first.name and (both := ours & theirs):
            cause = f"{len(both):,} people are in both '{first.name}' and '{second.name}'"
        elif copied:
            a, b = map(":".join, copied[0])
            where = f"'{first.name}' holds" if first is second else f"'{first.name}' and '{second.name}' share"
            count = len({frozenset(pair) for pair in copied})
            cause = f"{where} the same data of {count:,} or more people under two names, such as {a} and {b}"
        else:
            continue
        raise UserError(
            f"{cause}, so a model would be tested on people that it was trained on. Leave one out, or name groups "
            "that do not overlap with 'cohortcast select'."
        )


def trained_people(con: Connection, run: str, name: str) -> pd.DataFrame:
    """Those of a selection whom a run trained on, under any name, with their test `fold` and `last_visit`."""
    (selection,) = read_selections(con, [name])
    query = """SELECT cohort, participant_id, fold, max(visit_date) AS last_visit
        FROM splits LEFT JOIN timepoints USING (cohort, participant_id) WHERE run = ? AND role = 'test' GROUP BY ALL"""
    trained = {(row[0], row[1]): row[2:] for row in con.execute(query, [run]).fetchall()}
    twins = same_people(con, list({cohort for cohort, _ in trained}), selection.cohorts)
    trained = {copy: trained[person] for person, copy in twins if person in trained} | trained
    found = [(*person, *trained[person]) for person in selection.people if person in trained]
    return pd.DataFrame(found, columns=[*PERSON, "fold", "last_visit"]).astype({"fold": float})


def same_people(con: Connection, cohorts: Sequence[str], others: Sequence[str]) -> list[tuple[Person, Person]]:
    """The pairs, in both orders, of someone in one of the `cohorts` who is also in a different one of the `others`."""
    found = set()
    for both in {tuple(sorted(pair)) for pair in product(cohorts, others) if pair[0] != pair[1]}:
        found |= {*_from_one_file(con, *both), *_with_same_visits(con, list(both))}
    return sorted(found | {(b, a) for a, b in found})


def _from_one_file(con: Connection, first: str, second: str) -> list[tuple[Person, Person]]:
    read = "SELECT sha256, participant_id FROM stored_records JOIN source_files USING (cohort, source, reading, file)"
    query = f"SELECT participant_id FROM ({read} WHERE cohort = ? INTERSECT {read} WHERE cohort = ?)"
    return [((first, id_), (second, id_)) for id_ in store.column(con, query, first, second)]


def _with_same_visits(con: Connection, both: list[str]) -> Iterator[tuple[Person, Person]]:
    own = store.column(
        con,
        f"""SELECT marker FROM markers WHERE cohort IN ? GROUP BY marker HAVING count(DISTINCT cohort) = 2
        ORDER BY count(*) DESC, marker LIMIT {_MOST_OWN_MEASURES}""",
        both,
    )
    con.execute(render("id_key"))
    rows = "(FROM timepoints JOIN participants USING (cohort, participant_id) WHERE cohort IN $both)"
    visits = con.execute(
        f"""SELECT *, id_key(participant_id) AS "id key", dense_rank() OVER (ORDER BY cohort, participant_id) AS "who#"
        FROM ({with_measures(con, rows, own)}) ORDER BY "who#", month""",
        {"both": both},
    ).df()
    filled = visits.groupby("cohort").count()
    common = set(filled.columns[filled.all()]) if len(filled) == 2 else set()
    if not (values := [name for name in (*VISIT_FIELDS, *own) if name in common]):
        return
    visits = visits.dropna(subset=values, how="all").set_index("who#")
    visits = visits.round(dict.fromkeys(visits.select_dtypes("float"), 3))
    people = visits.loc[~visits.index.duplicated(), [*PERSON, "id key"]]
    names = dict(zip(people.index, zip(people["cohort"], people["participant_id"], strict=True), strict=True))
    covariates, clocks = ([name for name in group if name in common] for group in (_COVARIATES, _CLOCKS))
    for clock in clocks:
        histories = _Histories(visits.dropna(subset=clock), people, clock, values, covariates)
        yield from ((names[a], names[b]) for a, b in histories.same_people([*covariates, *clocks, "id key"]))


class _Histories:
    """The visits of two cohorts by one clock, indexed by a person's number."""

    def __init__(
        self, visits: pd.DataFrame, people: pd.DataFrame, clock: str, values: list[str], covariates: list[str]
    ) -> None:
        self.visits, self.values, self.clock = visits, values, clock
        self.cohort, self.key = people["cohort"].to_dict(), people["id key"].to_dict()
        self.sizes = people["cohort"].value_counts().to_list()
        self.hashes = pd.util.hash_pandas_object(visits[[clock, *values, *covariates]], index=False)
        # For each person, the row of each of their visits.
        self.rows: dict[int, dict[int, int]] = {}
        for row, (person, visit) in enumerate(zip(visits.index, self.hashes, strict=True)):
            self.rows.setdefault(person, {})[visit] = row

    def same_people(self, context: list[str]) -> set[Pair]:
        """`context` is what else may agree at a visit, besides its values."""
        namesakes = self._namesakes()
        alike = {pair for pair in namesakes if self._agree(pair)}
        unlike = len(namesakes) - len(alike)
        # Nearly everyone who has the same id has the same visits too, and they are not all of one or two patterns.
        found = (
            alike
            if len(alike) >= 9 * unlike and len({frozenset(self.rows[a]) for a, _ in alike}) >= _SEVERAL
            else set()
        )
        matches = {pair for pair in self._matches() if self._agree(pair)}
        across = {(a, b) for a, b in matches if self.cohort[a] != self.cohort[b]}
        # Studies that give the same ids the same times follow one plan, so there only the values tell.
        planned = across & alike if unlike > max(2, len(alike)) else set()
        if self._too_many(len(across - planned), len(matches - across)):
            return found | (across - planned)
        return (
            found | self._identified(across - planned, self.values + context) | self._identified(planned, self.values)
        )

    def _agree(self, pair: Pair) -> bool:
        a, b = (self.rows[person].keys() for person in pair)
        return len(a & b) >= max(2, _AGREEMENT * min(len(a), len(b)))

    def _namesakes(self) -> set[Pair]:
        """The people of different cohorts with the same id, who were seen at the same time twice."""
        times = self.visits[["cohort", "id key", self.clock]].rename_axis("who").reset_index()
        met = times.merge(times, on=["id key", self.clock])
        counts = met[met["cohort_x"] < met["cohort_y"]].value_counts(["who_x", "who_y"])
        return set(counts.index[counts >= 2])

    def _matches(self) -> set[Pair]:
        """The pairs who, and nobody else, have the same two visits in a row or the same whole history."""
        holders: dict[tuple[int, ...], list[int]] = {}
        for person, visits in self.rows.items():
            history = tuple(visits)
            for mark in {history, *(history[at : at + 2] for at in range(len(history) - 1))}:
                holders.setdefault(mark, []).append(person)
        return {(people[0], people[1]) for people in holders.values() if len(people) == 2}

    def _too_many(self, across: int, within: int) -> bool:
        """Chance matches people within a cohort at least as readily as across two."""
        if across < _SEVERAL:
            return False
        share = 2 * np.prod(self.sizes) / (sum(self.sizes) * (sum(self.sizes) - 1))
        return bdtrc(across - 1, across + within, share) < _CHANCE or (not within and 2 * across > min(self.sizes))

    def _identified(self, pairs: set[Pair], columns: list[str]) -> set[Pair]:
        """Those who share a visit with values too rare to meet by chance, such as an exact date and a volume."""
        shared = [
            ((a, b), self.rows[a][visit], self.rows[b][visit])
            for a, b in pairs
            for visit in self.rows[a].keys() & self.rows[b].keys()
        ]
        if not shared:
            return set()
        whose, ours, theirs = map(list, zip(*shared, strict=True))
        bits = np.zeros(len(shared))
        for name in columns:
            codes = pd.factorize(self.visits[name])[0] + 1
            rarity = np.log2(np.count_nonzero(codes) / np.bincount(codes)[codes])
            bits += np.where((codes[ours] == codes[theirs]) & (codes[ours] > 0), rarity[ours], 0)
        enough = np.log2(np.prod(self.sizes)) + _SPARE_BITS
        return {pair for pair, own in zip(whose, bits, strict=True) if own >= enough}
