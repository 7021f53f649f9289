"""The tables that hold each harmonisation's estimates, and the view that applies them."""

import sqlalchemy as sa

from cohortcast.schema.columns import cohort, column, table

_NAME, _MEASURE = "The harmonisation's name", "The measure's name"


def _key() -> list[sa.Column]:
    return [column("name", "text", _NAME), column("measure", "text", _MEASURE)]


table(
    "harmonisations",
    "One row per removal of site effects",
    "name",
    column("name", "text", _NAME),
    column("cohorts", "text", "The cohorts and selections that it covers, as a JSON list", required=True),
    column("measures", "text", "The measures and families that were asked for, as a JSON list", required=True),
    column("site_is", "text", "What counts as a site", required=True, levels=("site", "scanner", "cohort")),
    column("terms", "text", "Each kept covariate, once for each level of a category, as a JSON list", required=True),
    column("reference", "text", "The site whose scale all take; NULL for their common one"),
    column("fitted_at", "timestamp", "When it was estimated, in UTC", required=True),
)

table(
    "harmonised_measures",
    "One row per harmonisation and measure: what is expected of a person, at any site",
    "name measure",
    *_key(),
    column("intercept", "number", "The expected value when every term is 0", required=True),
    column("coefficients", "text", "The effect of each of the harmonisation's terms, as a JSON list", required=True),
    column("spread", "number", "The standard deviation about the expected value", required=True),
)

table(
    "site_effects",
    "One row per harmonisation, measure and site of a cohort",
    "name measure cohort site",
    *_key(),
    cohort(),
    column("site", "text", "The site, scanner or cohort"),
    column("people", "integer", "How many the estimates rest on", required=True),
    column("shift", "number", "What the site adds, in the measure's unit", required=True),
    column("scale", "number", "The factor by which it widens the differences between people", required=True),
)

HARMONISED_VIEWS = {
    "harmonised": (
        "One row per harmonisation and adjusted value. The raw ones are in observations",
        {
            "name": _NAME,
            "cohort": "The cohort's name",
            "participant_id": "The person's id",
            "month": "The timepoint's month",
            "measure": _MEASURE,
            "value": "Its value without the site's effect",
        },
    ),
}
