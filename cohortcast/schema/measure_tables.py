"""The tables and views that describe measures, and that list their values."""

from cohortcast.schema.columns import cohort, column, table

_ABOUT = {
    "name": "The measure's name",
    "description": "What it measures",
    "unit": "Its unit",
    "minimum": "The lowest valid value",
    "maximum": "The highest valid value",
}
_CATEGORICAL = "True if its levels are words"
_EXPRESSION = "The SQL that works it out from other measures of the same visit"
_PLACE = {"cohort": "The cohort's name", "participant_id": "The person's id", "month": "The timepoint's month"}


def _described() -> list:
    return [column(name, "number" if name.endswith("imum") else "text", text) for name, text in _ABOUT.items()]


table(
    "declared_measures",
    "One row per source and measure of the user's own that it gives",
    "cohort source name",
    cohort(),
    column("source", "integer", "The source's number in its cohort"),
    *_described(),
    column("levels", "text", "Its valid values, as a JSON list"),
    column("categorical", "boolean", _CATEGORICAL, required=True),
)

table(
    "defined_measures",
    "One row per measure that is worked out from others",
    "name",
    *_described(),
    column("expression", "text", _EXPRESSION, required=True),
    column("checked_sql", "text", "The expression as it is run", required=True),
    column("inputs", "text", "The measures that it reads, as a JSON list", required=True),
)

MEASURE_VIEWS = {
    "measures": (
        "One row per measure, built in or the user's",
        _ABOUT
        | {
            "levels": "Its valid values, in order",
            "expression": _EXPRESSION,
            "categorical": _CATEGORICAL,
            "built_in": "False for a measure that a mapping declares, or that was defined",
        },
    ),
    "observations": (
        "One row per numeric value of any measure at a timepoint",
        _PLACE | {"measure": _ABOUT["name"], "value": "Its value"},
    ),
    "categories": (
        "One row per value of a categorical measure at a timepoint",
        _PLACE | {"measure": _ABOUT["name"], "level": "Its value"},
    ),
}
