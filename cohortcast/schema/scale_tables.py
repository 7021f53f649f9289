"""The tables and views that put tests on one scale."""

from cohortcast.schema.columns import column, person, table

_CROSSWALK = {"from_measure": "The measure that was taken", "to_measure": "The measure that it stands in for"}
_REFERENCE = "Where it was published"

table(
    "own_crosswalks",
    "One row per crosswalk that the user added, or switched off",
    "from_measure to_measure",
    *(column(name, "text", comment) for name, comment in _CROSSWALK.items()),
    column("points", "text", "Each value with its equivalent, as a JSON list; empty if it is off", required=True),
    column("reference", "text", _REFERENCE),
)

table(
    "own_cutoffs",
    "One row per amyloid cut-off that the user changed",
    "measure",
    column("measure", "text", "The measure"),
    column("cutoff", "number", "Its cut-off", required=True),
)

table(
    "equivalents",
    "One row per timepoint and measure that it lacks, converted from one that it has. It is an input, never a truth.",
    "cohort participant_id month measure",
    *person(),
    column("month", "number", "The timepoint's month"),
    column("measure", "text", _CROSSWALK["to_measure"]),
    column("value", "number", "The equivalent", required=True),
    column("from_measure", "text", _CROSSWALK["from_measure"], required=True),
    column("from_value", "number", "Its value; a MoCA's has the point for education", required=True),
    column("education_unknown", "boolean", "True if a MoCA got no point only because education is not known"),
)

SCALE_VIEWS = {
    "crosswalks": (
        "One row per value of each crosswalk in use",
        _CROSSWALK
        | {
            "from_value": "A value of from_measure",
            "to_value": "Its equivalent",
            "reference": _REFERENCE,
            "built_in": "False for the user's own",
        },
    ),
    "amyloid_cutoffs": (
        "One row per measure that can give amyloid status",
        {
            "precedence": "A timepoint's status comes from the first that it has",
            "measure": "The measure",
            "positive": "Whether a positive value is above or below the cut-off; one that equals it is negative",
            "cutoff": "The cut-off in use",
            "reference": f"{_REFERENCE}; NULL for the user's own",
        },
    ),
}
