"""The finished runs of a database."""

import json
from collections.abc import Collection

from cohortcast.errors import UserError, require_known
from cohortcast.schema import store
from cohortcast.schema.store import Connection
from cohortcast.schema.tables import metadata


def read_runs(con: Connection, kinds: Collection[str] = ("benchmark", "conversion", "import")) -> dict[str, dict]:
    """Each one's row of `runs` under its name, the earliest first, with its settings and notes parsed."""
    return {
        row["run"]: row | {"settings": json.loads(row["settings"]), "notes": json.loads(row["notes"] or "[]")}
        for row in store.rows(con, "FROM runs WHERE list_contains(?, kind) ORDER BY finished_at", list(kinds))
    }


def read_benchmark(con: Connection, name: str) -> dict:
    found = read_runs(con, ["benchmark"])
    return found[require_known("finished benchmark", name, found)]


def require_same_data(record: dict, fingerprint: str) -> None:
    if fingerprint != record["data_fingerprint"]:
        raise UserError(
            f"The data has changed since the run '{record['run']}' was made, or an earlier release made it, so another "
            "model would not learn from what its models did. Make a new run, under another --run name."
        )


def delete_run(con: Connection, name: str) -> None:
    for table in (table for table in metadata.tables.values() if "run" in table.columns):
        con.execute(f"DELETE FROM {table.name} WHERE run = ?", [name])
