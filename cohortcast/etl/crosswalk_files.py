"""Reading a user's crosswalk."""

from pathlib import Path

from cohortcast.errors import UserError
from cohortcast.etl.adapter import read_table
from cohortcast.schema.scales import Points

MOST_POINTS = 10_000


def read_crosswalk(path: Path, from_measure: str, to_measure: str) -> Points:
    """The file has a column named after each measure."""
    columns = {"_from": {"from": from_measure, "kind": "number"}, "_to": {"from": to_measure, "kind": "number"}}
    # A mapping's table needs an id for each row.
    table = {
        "columns": columns | {"participant_id": from_measure},
        "needs": [from_measure, to_measure],
        "lenient": True,
    }
    advice = f"A crosswalk has the columns {from_measure} and {to_measure}, with a row for each value."
    rows = read_table(path, "crosswalk", table, advice).drop_duplicates(["_from", "_to"])
    if len(lines := rows["line"][rows[["_from", "_to"]].isna().any(axis=1) | rows["_from"].duplicated()]):
        raise UserError(f"{path.name}, line {lines.iloc[0]}: each {from_measure} needs exactly one {to_measure}.")
    if not 2 <= len(rows) <= MOST_POINTS:
        raise UserError(f"{path.name} has {len(rows):,} row(s), and a crosswalk has 2 to {MOST_POINTS:,}.")
    return sorted(zip(rows["_from"].tolist(), rows["_to"].tolist(), strict=True))
