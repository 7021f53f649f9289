"""The shared metadata, and shorthand for declaring commented, constrained columns."""

from typing import Any

import sqlalchemy as sa

from cohortcast.schema.catalogue import CATALOGUE

metadata = sa.MetaData()

_TYPES: dict[str, Any] = {
    "number": sa.Double,
    "integer": sa.Integer,
    "text": sa.String,
    "boolean": sa.Boolean,
    "date": sa.Date,
    "timestamp": sa.DateTime,
    "bytes": sa.LargeBinary,
}


def column(
    name: str,
    kind: str,
    comment: str,
    *,
    required: bool = False,
    limits: tuple[float, float] | None = None,
    levels: tuple[object, ...] = (),
) -> sa.Column:
    check = f"{name} BETWEEN {limits[0]} AND {limits[1]}" if limits else None
    if levels:
        check = f"{name} IN ({', '.join(map(repr, levels))})"
    return sa.Column(
        name, _TYPES[kind], comment=comment, nullable=not required, autoincrement=False, info={"check": check}
    )


def measure(name: str, *, prefix: str = "") -> sa.Column:
    """The column of a catalogued measure."""
    entry = CATALOGUE[name]
    return column(prefix + name, entry.kind, entry.comment, limits=entry.limits, levels=entry.levels)


def cohort() -> sa.Column:
    return column("cohort", "text", "The cohort's name", required=True)


def person() -> list[sa.Column]:
    return [cohort(), column("participant_id", "text", CATALOGUE["participant_id"].comment, required=True)]


def table(name: str, comment: str, key: str, *columns: sa.Column) -> sa.Table:
    """Declare a table. `key` lists the primary key's columns, separated by spaces."""
    for member in columns:
        member.nullable = member.nullable and member.name not in key.split()
    constraints: list[sa.Constraint] = [sa.CheckConstraint(c.info["check"]) for c in columns if c.info["check"]]
    if key:
        constraints.append(sa.PrimaryKeyConstraint(*key.split()))
    return sa.Table(name, metadata, *columns, *constraints, comment=comment)
