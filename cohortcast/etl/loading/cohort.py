"""What the database remembers about a cohort and its sources, which move with the database's folder."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from cohortcast.errors import require_known
from cohortcast.etl.frames import IN_MEMORY
from cohortcast.schema import store
from cohortcast.schema.store import Connection


@dataclass
class Cohort:
    name: str
    exists: bool = False
    options: dict[str, str] = field(default_factory=dict)
    ids: str | None = None
    rules: int | None = None
    sources: list[dict] = field(default_factory=list)

    @classmethod
    def lookup(cls, con: Connection, name: str, db: Path) -> "Cohort":
        for row in store.rows(con, "FROM cohorts WHERE cohort = ?", name):
            own = [source for source in stored_sources(con, db) if source["cohort"] == name]
            return cls(name, True, json.loads(row["options"]), row["ids"], row["rules"], own)
        return cls(name)

    def source_at(self, path: object) -> dict | None:
        return next((source for source in self.sources if source["path"] == str(path)), None)

    def require_source(self, path: Path) -> dict:
        paths = {source["path"]: source for source in self.sources}
        return paths[require_known(f"source of the cohort '{self.name}'", str(path), paths)]

    def date_orders(self, own: dict | None) -> set[str]:
        """The order of dates that a source had, else those of the others."""
        sources = [own] if own and own["own_date_order"] else self.sources
        return {source["own_date_order"] for source in sources if source["own_date_order"]}


def source_path(given: str | os.PathLike[str]) -> Path:
    """The path by which a source is known. A link such as latest.csv is followed anew at each reading."""
    path = Path(given).expanduser()
    if str(path).startswith(f"{IN_MEMORY}:"):
        return path
    return path.parent.resolve() / path.name if path.is_symlink() else path.resolve()


def stored_sources(con: Connection, db: Path) -> list[dict]:
    """The rows of `sources`, with each path as it is now. `moved` says that this is not what is stored."""
    return [_followed(row, db) for row in store.rows(con, "FROM sources ORDER BY cohort, source")]


def store_paths(con: Connection, db: Path) -> None:
    """Make a move final, so that a copy of a project never falls back on the original's files."""
    for row in (row for row in stored_sources(con, db) if row["moved"]):
        con.execute(
            "UPDATE sources SET path = ?, adapter = ?, settings = ?, home = ? WHERE cohort = ? AND source = ?",
            [row["path"], row["adapter"], row["settings"], str(db.parent), row["cohort"], row["source"]],
        )


def move_source(con: Connection, source: dict, path: Path) -> None:
    query = "UPDATE sources SET path = ? WHERE cohort = ? AND source = ?"
    con.execute(query, [str(path), source["cohort"], source["source"]])


def forget_source(con: Connection, path: str) -> None:
    con.execute("UPDATE sources SET watched = false WHERE path = ?", [path])


def update_cohort(con: Connection, name: str) -> None:
    """Renew what a cohort's row says about its sources."""
    sources = store.rows(con, "FROM sources WHERE cohort = ? ORDER BY source", name)
    options = {key: choice for source in sources for key, choice in json.loads(source["settings"])["options"].items()}
    orders = {source["own_date_order"] for source in sources} - {None}
    con.execute(
        "UPDATE cohorts SET simulated = ?, date_order = ?, options = ? WHERE cohort = ?",
        [
            any(s["from_simulator"] for s in sources),
            orders.pop() if len(orders) == 1 else None,
            json.dumps(options),
            name,
        ],
    )


def _followed(row: dict, db: Path) -> dict:
    def now(stored: str | None) -> str | None:
        # A built-in adapter's name is no path.
        return str(_new_place(Path(stored), row["home"], db)) if stored and Path(stored).is_absolute() else stored

    settings = json.loads(row["settings"])
    paths = {"path": now(row["path"]), "adapter": now(row["adapter"])}
    paths["settings"] = json.dumps(settings | {"scans": now(settings["scans"])})
    return row | paths | {"moved": any(row[name] != paths[name] for name in paths)}


def _new_place(path: Path, home: str | None, db: Path) -> Path:
    """The same place under the database's present folder, if the path came along; else where it was."""
    if home:
        homes = [Path(home)] if path.is_relative_to(home) else []
    elif path.is_relative_to(db.parent) and path.exists():
        homes = []
    else:
        # The first format did not store the folder. It is one that has gone, or that holds the original database.
        homes = [folder for folder in path.parents[::-1] if not path.exists() or (folder / db.name).exists()]
    places = (db.parent / path.relative_to(folder) for folder in homes)
    return next((place for place in places if place.exists()), path)
