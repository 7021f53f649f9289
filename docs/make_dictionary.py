"""Write dictionary.md from the comments in a new database: python docs/make_dictionary.py"""

from pathlib import Path
from tempfile import TemporaryDirectory

from cohortcast.schema import store
from cohortcast.schema.tables import metadata
from cohortcast.schema.views import VIEWS

PATH = Path(__file__).with_name("dictionary.md")
INTRODUCTION = """# Data dictionary

Generated from the schema by `python docs/make_dictionary.py`. The same comments are in the database file, which opens
in any DuckDB client. Months are days / 30.4375, volumes are mm3, and missing is NULL. Key columns are in bold.
"""


def dictionary() -> str:
    # Sorted, since the metadata lists tables in the order of their import.
    about = {name: table.comment for name, table in sorted(metadata.tables.items())}
    about |= {name: f"A view. {comment}" for name, (comment, _) in VIEWS.items()}
    lines = [INTRODUCTION, " · ".join(f"[{name}](#{name})" for name in about)]
    with TemporaryDirectory() as folder, store.write(Path(folder, "new.duckdb")) as con:
        for name, comment in about.items():
            keys = metadata.tables[name].primary_key.columns if name in metadata.tables else ()
            lines += ["", f"## {name}", "", f"{comment}.", "", "| Column | Type | Meaning |", "|---|---|---|"]
            query = "SELECT column_name, data_type, comment FROM duckdb_columns() WHERE table_name = ?"
            for column, kind, meaning in con.execute(query, [name]).fetchall():
                lines.append(
                    f"| {f'**`{column}`**' if column in keys else f'`{column}`'} | {kind.lower()} | {meaning} |"
                )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PATH.write_text(dictionary(), encoding="utf-8")
