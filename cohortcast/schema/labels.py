"""What the dictionary says of the columns of a query's result."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from cohortcast.schema.connections import Connection, rows


class Label(NamedTuple):
    """A column's description, and its `levels` if it is a category."""

    text: str = ""
    levels: Sequence[str] = ()


def labels_for(con: Connection, query: str) -> dict[str, Label]:
    """By lower-case name: the measures, and the columns of the tables and views that the query names."""
    found = {}
    for row in rows(con, "FROM measures"):
        unit = f"({row['unit']})" if row["unit"] else None
        text = " ".join(filter(None, [row["description"], unit]))
        found[row["name"]] = Label(text, row["levels"] if row["categorical"] and row["levels"] else ())
    # A name such as `value` means something else in each table. If the query's tables disagree, it gets no label.
    comments = con.execute(
        """SELECT lower(column_name), min(comment) FROM duckdb_columns()
        WHERE database_name = current_database() AND list_contains(?, lower(table_name))
        GROUP BY ALL HAVING count(DISTINCT comment) = 1""",
        [re.findall(r"\w+", query.lower())],
    )
    for name, comment in comments.fetchall():
        found[name] = found.get(name, Label())._replace(text=comment)
    return found
