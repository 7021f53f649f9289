"""Which of a column's texts a draft may print: the spellings of categories, and never names, addresses or ids."""

import re
from collections import Counter
from collections.abc import Collection
from functools import cached_property

import numpy as np

from cohortcast.etl.files.cells import Column, Sheet, plain
from cohortcast.etl.files.sheets import Header

MOST_SPELLINGS = 60
# A text that this many people share tells none of them apart.
_SHARED_BY = 3
_IDENTIFIER = re.compile(r"name|addr|street|post ?code|phone|e ?mail|passport|\b(id|mrn|nhs|ssn|initials|zip)\b")
# A header is terse, so these speak against it. In a label they are everyday words.
_PERSONAL_WORD = re.compile(
    r"contact|insurance|informant|examiner|birth|\b(no|nr|number|code|first|last|given|family|nom|city|town|tel|mobile"
    r"|patient|participant|subject|person|kin|spouse|partner|carer|caregiver|doctor|gp|physician|clinician|nurse"
    r"|rater|by)\b"
)
_REMARKS = re.compile(r"comment|remark|\bnotes?\b")
_PERSONAL_TEXT = re.compile(r"\d{3}|@|\b(mrs?|miss|dr|prof|street|road|avenue|lane)\b|(\S+\s+){8}", re.IGNORECASE)


def is_personal(header: Header, position: int) -> bool:
    """Whether its header, its label or the data dictionary says that a column may identify someone."""
    variable, name = header.variable(position), _spaced(header.names[position])
    if variable.identifies or _IDENTIFIER.search(f"{name} {_spaced(variable.title)}"):
        return True
    return bool(_PERSONAL_WORD.search(name) or _REMARKS.search(name))


def _spaced(header: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", header).lower()


class Spellings:
    """`people` numbers each row's person, and `personal` has the columns that identify them."""

    def __init__(self, sheet: Sheet, people: np.ndarray, personal: Collection[int]) -> None:
        self._people, self._personal = people, [sheet.columns[p] for p in personal]

    def are_categories(self, column: Column) -> bool:
        """Names repeat over a person's visits, and in couples, so it is people who are counted."""
        kinds = {plain(text) for text in column.strings[~column.blank][: MOST_SPELLINGS + 1]}
        people = len(np.unique(self._of_rows(column)[~column.blank[column.rows]]))
        return 0 < len(kinds) * _SHARED_BY <= people and (~column.blank).sum() <= MOST_SPELLINGS

    def counted(self, column: Column, known: Collection[str] = ()) -> tuple[dict[str, int], int]:
        """The rows of each spelling that may be printed, the commonest first, and how many others there are."""
        size, rows = len(column.texts), Counter[str]()
        counts = np.bincount(column.rows, minlength=size)
        holders = np.bincount(np.unique(self._of_rows(column).astype(np.int64) * size + column.rows) % size)
        for at in np.flatnonzero(~column.blank).tolist():
            text = column.strings[at]
            if plain(text) in known or not self._may_identify(text, is_rare=holders[at] < _SHARED_BY):
                rows[text] += int(counts[at])
        shown = dict(rows.most_common(MOST_SPELLINGS))
        return shown, len(set(column.strings[~column.blank])) - len(shown)

    def _of_rows(self, column: Column) -> np.ndarray:
        # A column of several waves has each person again.
        return np.resize(self._people, len(column.rows))

    def _may_identify(self, text: str, *, is_rare: bool) -> bool:
        if re.fullmatch(r"-?(\d\d?|8+|9+)" if is_rare else r"-?\d+", text):
            return False
        return bool(_PERSONAL_TEXT.search(text)) or (is_rare and not self._names.isdisjoint(_words(text)))

    @cached_property
    def _names(self) -> set[str]:
        """The words of names, addresses and ids."""
        columns = (column for column in self._personal if not _REMARKS.search(_spaced(column.header)))
        return {word for column in columns for text in column.strings for word in _words(text)}


def _words(text: str) -> list[str]:
    return re.findall(r"\w*[^\W\d]\w+|[^\W\d]\d+", text.lower())
