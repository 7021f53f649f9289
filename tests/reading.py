"""Reading a source with no database, which takes milliseconds."""

from pathlib import Path

import pandas as pd

from cohortcast.etl.source import Settings, Source


def read(path, mapping=None, memos=None, **settings):
    adapter = "table"
    if mapping:
        adapter = path.parent / "mapping.toml"
        adapter.write_text(mapping, encoding="utf-8")
    source = Source(str(adapter), path, Settings(reads_lab_files=True, **settings), Path("unused.duckdb"))
    source.inherit({})
    source.read(set(), memos)
    return source


def values(source, name):
    """A field's value in each row."""
    cells = pd.concat(table.records.astype(object) for table in source.tables)[name]
    return [None if pd.isna(cell) else str(cell)[:10] if name.endswith("_date") else cell for cell in cells]


def issues(source):
    return [tuple(row) for table in source.tables for row in table.issues[["line", "column_name", "value"]].to_numpy()]
