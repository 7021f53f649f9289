"""Users' SQL conditions and formulas, which can read nothing but the measures that they are given."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import duckdb

from cohortcast.errors import UserError, nearest, require_known
from cohortcast.schema.connections import Connection, identifier, scratch

MAX_LENGTH = 10_000
_PLAIN_NODES = (
    "BETWEEN",
    "CASE",
    "CAST",
    "COLUMN_REF",
    "COMPARISON",
    "CONJUNCTION",
    "CONSTANT",
    "FUNCTION",
    "OPERATOR",
)
FUNCTIONS = (  # noqa: SIM905
    "abs cbrt ceil ceiling contains date_diff date_part ends_with exp floor greatest least len length list_avg "
    "list_count list_max list_median list_min list_sum list_value ln log log10 log2 lower month nullif pow power "
    "regexp_matches round sign sqrt starts_with trunc upper year"
).split()


class Expression(NamedTuple):
    """`sql` is written anew from the parsed text, so it is safe to embed. `names` are the columns that it reads."""

    sql: str
    names: list[str]


def checked_sql(
    text: str,
    columns: Mapping[str, str],
    kind: Literal["condition", "number"],
    levels: Mapping[str, Sequence[object]] | None = None,
) -> Expression:
    """One expression over `columns`, which gives each name's SQL type. `levels` has each category's valid values."""
    try:
        with scratch() as con:
            tree = _parse(con, text)
            nodes = list(_nodes(tree["statements"][0]["node"]["select_list"]))
            for node in nodes:
                _require_plain(node, columns)
                _require_levels(node, levels or {})
            names = list(dict.fromkeys(name for node in nodes if (name := _column(node))))
            written = con.execute("SELECT json_deserialize_sql(?)", [json.dumps(tree)]).fetchall()[0][0]
            sql = f"({written.removeprefix('SELECT ')})"
            _require_type(con, sql, {name: columns[name] for name in names}, kind)
    except (UserError, duckdb.Error) as error:
        raise UserError(f"In {text[:200]!r}: {str(error).partition(chr(10))[0]}") from None
    return Expression(sql, names)


def _parse(con: Connection, text: str) -> dict:
    if len(text) > MAX_LENGTH or not text.strip():
        raise UserError(f"an expression has 1 to {MAX_LENGTH:,} characters.")
    # In brackets, an alias or a FROM is a syntax error, unless the text closes them.
    query = "SELECT json_serialize_sql(?), json_serialize_sql('SELECT 1')"
    tree, bare = map(json.loads, con.execute(query, [f"SELECT ({text}\n)"]).fetchall()[0])
    if tree["error"]:
        raise UserError(f"{tree['error_message']}. Write one SQL expression.")
    node, frame = tree["statements"][0]["node"], bare["statements"][0]["node"]
    items = node.get("select_list", [])
    if len(tree["statements"]) > 1 or len(items) != 1 or items[0]["alias"] or node != frame | {"select_list": items}:
        raise UserError("write one SQL expression, not a query.")
    return tree


def _nodes(part: Any) -> Iterator[dict]:
    if isinstance(part, dict) and "class" in part:
        yield part
    for child in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from _nodes(child)


def _column(node: dict) -> str | None:
    return ".".join(node["column_names"]).lower() if node["class"] == "COLUMN_REF" else None


def _require_plain(node: dict, columns: Mapping[str, str]) -> None:
    if node["class"] not in _PLAIN_NODES:
        raise UserError(f"a {node['class'].lower()} cannot stand here. Use only the measures of one visit.")
    if (name := _column(node)) and name not in columns:
        hint = nearest(name, columns) or " Text goes in single quotes."
        raise UserError(f"there is no measure '{name}'.{hint} 'FROM measures' lists them.")
    if node["class"] == "FUNCTION" and any(map(str.isalpha, function := node["function_name"].lower())):
        require_known("function", function, FUNCTIONS)


def _require_levels(node: dict, levels: Mapping[str, Sequence[object]]) -> None:
    """A comparison with a level that does not exist would quietly hold for nobody."""
    if node["class"] == "COMPARISON" or node["type"] in ("COMPARE_IN", "COMPARE_NOT_IN"):
        sides = node.get("children") or [node["left"], node["right"]]
        texts = [side["value"].get("value") for side in sides if side["class"] == "CONSTANT"]
        for name in (name for side in sides if (name := _column(side)) and levels.get(name)):
            if node["class"] == "COMPARISON" and ("LESS" in node["type"] or "GREATER" in node["type"]):
                raise UserError(
                    f"{name} is a category, and would be compared by its spelling. List its levels with IN."
                )
            for text in (text for text in texts if text is not None):
                require_known(f"level of {name}", str(text), [str(level) for level in levels[name]])


def _require_type(con: Connection, sql: str, columns: dict[str, str], kind: str) -> None:
    row = ", ".join(f"try_cast(1 AS {type_}) AS {identifier(name)}" for name, type_ in columns.items())
    query = con.sql(f"SELECT {sql} FROM (SELECT {row or 1})")
    (found,) = query.types
    is_number = found.id in ("double", "float", "decimal") or found.id.endswith(("int", "integer"))
    if found.id != "boolean" and not (kind == "number" and is_number):
        wanted = "a condition is true or false, as in age < 80" if kind == "condition" else "a measure is a number"
        raise UserError(f"this gives {found}, and {wanted}.")
    # Running it finds age = 'old'. A logarithm may object only to this row of made-up values.
    with suppress(duckdb.OutOfRangeException):
        query.fetchall()
