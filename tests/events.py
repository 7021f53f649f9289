"""Random sequences of ordinary events, played against cohortcast and against a plain model of the truth.

The tests play a few, and benchmarks/sequences.py thousands. The model knows nothing of the product's code.
"""

import random
import shutil
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import date, timedelta

from support import Workspace

import cohortcast
from cohortcast import UserError

MEASURES = ("mmse", "faq")
# Each person's usual id, and how other programs spell it.
PEOPLE = {
    "007": ["7", "7.0"],
    "012": ["12", "0012"],
    "P017": ["p017", "P17"],
    "ZQX-4": ["zqx-4", "ZQX04"],
    "M88": ["m88", "M-88"],
}
DAYS = [date(2015, 1, 20) + timedelta(200 * n) for n in range(8)]
WORDS = ["April", "March", "corrected", "final", "late", "north", "redo", "south", "west", "extra", "again", "more"]
OWN = """[tables.visits]
many = true
lenient = true
columns = { participant_id = "participant_id", visit_date = "visit_date", visit_code = "visit_code" }
markers = { own_mmse = "mmse", own_faq = "faq" }
"""
ACCEPT, REFUSE, EITHER = "accept", "refuse", "either"


@dataclass
class File:
    name: str
    # Each visit, as (person, day), with its values.
    rows: dict
    spelt: dict = field(default_factory=dict)
    headers: tuple = MEASURES
    cut: int = 0

    def text(self, coded):
        lines = [["participant_id", "visit_date", *self.headers]]
        for (person, day), values in self.rows.items():
            lines.append([self.spelt.get(person, person), str(day), *(str(values.get(m, "")) for m in MEASURES)])
        if coded:
            lines = [["visit_code" if at == 0 else "followup", *line] for at, line in enumerate(lines)]
        text = "".join(",".join(line) + "\n" for line in lines)
        return text[: len(text) - self.cut]


@dataclass
class Model:
    """The inbox's files in their order of arrival, then a source of one file, which came later."""

    inbox: list = field(default_factory=list)
    loose: File | None = None
    withdrawn: set = field(default_factory=set)
    united: bool = False

    @property
    def files(self):
        return [*self.inbox, *filter(None, [self.loose])]

    def truth(self):
        visits = {}
        for file in self.files:
            for visit, values in file.rows.items():
                if visit[0] not in self.withdrawn:
                    visits.setdefault(visit, {}).update(values)
        return visits


def cells(visits):
    return {(*visit, name, value) for visit, values in visits.items() for name, value in values.items()}


class Game:
    def __init__(self, folder, empty_db, seed):
        self.random, self.model, self.outcomes, self.log = random.Random(seed), Model(), Counter(), []
        self.coded, self.count = self.random.random() < 0.3, 0
        (folder / "project0/inbox").mkdir(parents=True)
        self.space = Workspace(folder / "project0")
        shutil.copy(empty_db, self.space.db)
        # In some games the two measures are the user's own.
        self.own = seed % 4 == 3
        self.space.write("own.toml", OWN)

    @property
    def adapter(self):
        return self.space.folder / "own.toml" if self.own else "table"

    def play(self, steps):
        self.model.inbox.append(self.file(self.rows(self.free(4))))
        self.attempt("start", Model(), ACCEPT, lambda: self.space.ingest(self.adapter, "inbox"))
        for _ in range(steps):
            # An event that cannot happen now says so, and another is drawn.
            while self.random.choice(EVENTS)(self, deepcopy(self.model)) is False:
                pass
        return self.outcomes

    # Making files

    def name(self, numbered=None):
        self.count += 1
        numbered = self.random.random() < 0.5 if numbered is None else numbered
        word = self.random.choice(WORDS) + "x" * self.count
        return f"week{self.count + 7}.csv" if numbered else f"visits {word}.csv"

    def file(self, rows, numbered=None):
        return File(self.name(numbered), rows)

    def free(self, count, people=PEOPLE):
        taken = {visit for file in self.model.files for visit in file.rows}
        visits = [(person, day) for person in people for day in DAYS if (person, day) not in taken]
        return self.random.sample(visits, min(count, len(visits)))

    def rows(self, visits):
        return {visit: {name: self.random.randint(10, 30) for name in MEASURES} for visit in visits}

    def other_value(self, visit, name):
        given = {file.rows[visit].get(name) for file in self.model.files if visit in file.rows}
        return self.random.choice([value for value in range(10, 31) if value not in given])

    def pick(self):
        """A file of the inbox, and one of its visits whose person has not been withdrawn."""
        choices = [(f, visit) for f in self.model.inbox for visit in f.rows if visit[0] not in self.model.withdrawn]
        return self.random.choice(choices) if choices else (None, None)

    # Running commands

    def save(self):
        for path in [*self.space.folder.glob("inbox/*"), *self.space.folder.glob("*.csv")]:
            path.unlink()
        for file in self.model.files:
            self.space.write(file.name if file is self.model.loose else f"inbox/{file.name}", file.text(self.coded))

    def read(self):
        """An inbox is read by either command."""
        if self.random.random() < 0.7:
            return cohortcast.refresh(db=self.space.db)
        return self.space.ingest(self.adapter, "inbox")

    def attempt(self, event, before, expected, command=None, remedy=None, listed=True):
        """Run a command on the model's files. After a refusal the user takes the remedy, or undoes the event."""
        self.save()
        self.log.append((event, expected, deepcopy(self.model)))
        stored = self.space.db.read_bytes()
        try:
            said = str((command or self.read)())
        except UserError as error:
            assert expected != ACCEPT, error
            assert self.space.db.read_bytes() == stored, "a refusal changed the database"
            self.outcomes[event, "refused"] += 1
            if remedy and self.random.random() < 0.6:
                self.model.united |= "ids" in remedy
                again = lambda: self.space.ingest(self.adapter, "inbox", **remedy)  # noqa: E731
                return self.attempt(f"{event}, with the remedy", before, ACCEPT, again)
            self.model = before
            return self.save()
        assert expected != REFUSE, said
        self.outcomes[event, "accepted"] += 1
        return self.compare(before, said, listed)

    def compare(self, before, said, listed):
        person = {spelling: usual for usual, others in PEOPLE.items() for spelling in (usual, *others)}
        own = "SELECT value FROM markers WHERE (participant_id, month, marker) = (t.participant_id, t.month, 'own_{}')"
        values = ", ".join(f"({own.format(name)})" if self.own else name for name in MEASURES)
        found = self.space.rows(
            f"""SELECT participant_id, visit_date, {values}, NULL, NULL FROM timepoints AS t
            UNION ALL SELECT participant_id, NULL, NULL, NULL, NULL, NULL FROM participants
            UNION ALL SELECT participant_id, NULL, value::DOUBLE, NULL, replace(column_name, 'own_', '') AS name, action
                FROM data_issues WHERE name IN ('mmse', 'faq') AND action <> 'flagged'"""
        )
        truth, earlier = self.model.truth(), before.truth()
        visits = [((person[who], day), values) for who, day, *values, _, _ in found if day]
        assert sorted(visits, key=str) == sorted(
            ((visit, [values.get(m) and float(values[m]) for m in MEASURES]) for visit, values in truth.items()),
            key=str,
        )
        people = [person[who] for who, day, _, _, name, _ in found if not (day or name)]
        assert sorted(people) == sorted({who for who, _ in truth})
        issues = {(person[who], name, value, action) for who, _, value, _, name, action in found if name}
        assert not {who for who, *_ in issues} & self.model.withdrawn
        offered = {
            cell for file in self.model.files for cell in cells(file.rows) if cell[0] not in self.model.withdrawn
        }
        overruled = {(who, name, value) for who, _, name, value in offered - cells(truth)}
        assert {issue[:3] for issue in issues if issue[3] == "overruled"} == overruled
        for who, _, name, value in cells(earlier) - offered if listed else ():
            assert (who, name, value, "deleted") in issues and ("Deleted" in said or "Changed" in said)


def verdict(before, after):
    """Losing a visit must be refused, and losing nothing must not be."""
    was, now = before.truth(), after.truth()
    return REFUSE if set(was) - set(now) else ACCEPT if was == now else EITHER


def new_file(game, before):
    game.model.inbox.append(game.file(game.rows(game.free(game.random.randint(1, 3)))))
    game.attempt("new file", before, ACCEPT)


def new_rows(game, before):
    file = game.random.choice(game.model.inbox or [None])
    if not file:
        return False
    file.rows |= game.rows(game.free(2))
    game.attempt("new rows", before, ACCEPT)


def correcting_file(game, before):
    _, visit = game.pick()
    if not visit:
        return False
    name = game.random.choice(MEASURES)
    game.model.inbox.append(game.file({visit: {name: game.other_value(visit, name)}}))
    game.attempt("correcting file", before, ACCEPT)


def files_that_disagree(game, before):
    numbered, visits = game.random.random() < 0.5, game.free(1, [p for p in PEOPLE if p not in game.model.withdrawn])
    if not visits:
        return False
    for _ in range(2):
        game.model.inbox.append(game.file({visits[0]: {"mmse": game.other_value(visits[0], "mmse")}}, numbered))
    game.attempt(f"{'numbered' if numbered else 'unordered'} files disagree", before, ACCEPT if numbered else REFUSE)


def corrected_value(game, before):
    file, visit = game.pick()
    if not file:
        return False
    name = game.random.choice(MEASURES)
    file.rows[visit][name] = game.other_value(visit, name)
    later = game.model.inbox[game.model.inbox.index(file) + 1 :]
    game.attempt("corrected value", before, EITHER if any(name in f.rows.get(visit, {}) for f in later) else ACCEPT)


def blanked_value(game, before):
    file, visit = game.pick()
    if not file:
        return False
    file.rows[visit].pop(game.random.choice(MEASURES), None)
    game.attempt("blanked value", before, verdict(before, game.model), remedy={"replace": True})


def corrected_date(game, before):
    file, visit = game.pick()
    if not file or not (other := game.free(1, [visit[0]])):
        return False
    file.rows[other[0]] = file.rows.pop(visit)
    game.attempt(
        "corrected date", before, REFUSE if verdict(before, game.model) == REFUSE else EITHER, remedy={"replace": True}
    )


def renamed_file(game, before):
    if not game.model.inbox:
        return False
    game.random.choice(game.model.inbox).name = game.name()
    game.attempt("renamed file", before, ACCEPT)


def removed_file(game, before):
    if len(game.model.inbox) < 2:
        return False
    game.model.inbox.pop(game.random.randrange(len(game.model.inbox)))
    game.attempt("removed file", before, verdict(before, game.model), remedy={"replace": True})


def removed_rows(game, before):
    file, _ = game.pick()
    if not file or len(file.rows) < 2:
        return False
    file.rows = dict(list(file.rows.items())[: game.random.randrange(1, len(file.rows))])
    game.attempt("removed rows", before, verdict(before, game.model), remedy={"replace": True})


def cut_file(game, before):
    file, _ = game.pick()
    last = file and list(file.rows)[-1]
    if not file or last[0] in game.model.withdrawn or len(file.rows[last]) < 2:
        return False
    file.cut = game.random.randint(2, 6)
    game.attempt("cut file", before, REFUSE)


def respelt_id(game, before):
    """In a new file, or in one that was saved again by another program."""
    known = sorted({person for file in game.model.inbox for person, _ in file.rows})
    if not known:
        return False
    person = game.random.choice(known)
    if game.random.random() < 0.6:
        game.model.inbox.append(game.file(game.rows(game.free(1, [person]))))
    files = [f for f in game.model.inbox if any(who == person for who, _ in f.rows) and person not in f.spelt]
    if not files:
        game.model = before
        return False
    files[-1].spelt[person] = game.random.choice(PEOPLE[person])
    settled = game.model.united or person in game.model.withdrawn
    if person in game.model.withdrawn:
        # The model's other files may go on spelling it as before; nothing of theirs is stored.
        return game.attempt("respelt withdrawn id", before, ACCEPT)
    game.attempt("respelt id", before, ACCEPT if settled else REFUSE, remedy={"ids": "same"})


def respelt_header(game, before):
    if not game.model.inbox:
        return False
    game.random.choice(game.model.inbox).headers = game.random.choice([("MMSE", "FAQ"), (" Mmse ", "Faq.")])
    game.attempt("respelt header", before, ACCEPT)


def renamed_header(game, before):
    file, visit = game.pick()
    if not file or "mmse" not in file.rows[visit]:
        return False
    if game.random.random() < 0.5:
        game.model.inbox.append(file := game.file(game.rows(game.free(2))))
    file.headers = (game.random.choice(["MMSE total", "Score", "MMS"]), "faq")
    game.attempt("renamed header", before, REFUSE)


def withdrawal(game, before):
    _, visit = game.pick()
    if not visit or len({person for person, _ in game.model.truth()}) < 2:
        return False
    spellings = (visit[0], *PEOPLE[visit[0]])
    (stored,) = (id_ for (id_,) in game.space.rows("SELECT participant_id FROM participants") if id_ in spellings)
    game.model.withdrawn.add(visit[0])
    game.attempt(
        "withdrawal", before, ACCEPT, lambda: cohortcast.withdraw("c", [stored], db=game.space.db), listed=False
    )


def moved_project(game, before):
    game.count += 1
    old, new = game.space, Workspace(game.space.folder.with_name(f"project{game.count}"))
    if copied := game.random.random() < 0.5:
        shutil.copytree(old.folder, new.folder)
        old.write("inbox/only in the original.csv", "participant_id,visit_date,mmse\nM88,2001-01-20,11\n")
    else:
        old.folder.rename(new.folder)
    game.space = new
    game.model.inbox.append(game.file(game.rows(game.free(1))))
    game.attempt("copied project" if copied else "moved project", before, ACCEPT)


def other_source(game, before):
    """A file beside the inbox arrives, is replaced by its next version, or is removed."""
    model, space, old = game.model, game.space, game.model.loose
    if old and game.random.random() < 0.5:
        model.loose = None
        remove = lambda: cohortcast.remove("c", space.folder / old.name, db=space.db)  # noqa: E731
        return game.attempt("removed source", before, ACCEPT, remove, listed=False)
    _, visit = game.pick()
    rows = game.rows(game.free(2, [person for person in PEOPLE if person not in model.withdrawn]))
    model.loose = game.file(rows | ({visit: {"faq": game.other_value(visit, "faq")}} if visit else {}))
    arguments = {"in_place_of": space.folder / old.name} if old else {}
    ingest = lambda: space.ingest(game.adapter, model.loose.name, **arguments)  # noqa: E731
    game.attempt("new version of a source" if old else "new source", before, ACCEPT, ingest)


EVENTS = [
    *[new_file, correcting_file, respelt_id, other_source] * 2,
    new_rows,
    files_that_disagree,
    corrected_value,
    blanked_value,
    corrected_date,
    renamed_file,
    removed_file,
    removed_rows,
    cut_file,
    respelt_header,
    renamed_header,
    withdrawal,
    moved_project,
]


def play(folder, empty_db, seed, steps=6):
    """Returns how often each event was accepted and refused. A failure says what happened until then."""
    game = Game(folder, empty_db, seed)
    try:
        return game.play(steps)
    except Exception as error:
        error.add_note("\n".join([f"Seed {seed}:", *map(str, game.log)]))
        raise
