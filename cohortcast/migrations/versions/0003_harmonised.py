"""Harmonisations, and forecasts on the training scale."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_NAME, _MEASURE = "The harmonisation's name", "The measure's name"


# fmt: off
def upgrade() -> None:
    op.create_table(
        "harmonisations",
        sa.Column("name", sa.String, primary_key=True, comment=_NAME),
        sa.Column("cohorts", sa.String, nullable=False, comment="The cohorts and selections that it covers, as a JSON list"),
        sa.Column("measures", sa.String, nullable=False, comment="The measures and families that were asked for, as a JSON list"),
        sa.Column("site_is", sa.String, nullable=False, comment="What counts as a site"),
        sa.Column("terms", sa.String, nullable=False, comment="Each kept covariate, once for each level of a category, as a JSON list"),
        sa.Column("reference", sa.String, comment="The site whose scale all take; NULL for their common one"),
        sa.Column("fitted_at", sa.DateTime, nullable=False, comment="When it was estimated, in UTC"),
        sa.CheckConstraint("site_is IN ('site', 'scanner', 'cohort')"),
        comment="One row per removal of site effects",
    )
    op.create_table(
        "harmonised_measures",
        sa.Column("name", sa.String, primary_key=True, comment=_NAME),
        sa.Column("measure", sa.String, primary_key=True, comment=_MEASURE),
        sa.Column("intercept", sa.Double, nullable=False, comment="The expected value when every term is 0"),
        sa.Column("coefficients", sa.String, nullable=False, comment="The effect of each of the harmonisation's terms, as a JSON list"),
        sa.Column("spread", sa.Double, nullable=False, comment="The standard deviation about the expected value"),
        comment="One row per harmonisation and measure: what is expected of a person, at any site",
    )
    op.create_table(
        "site_effects",
        sa.Column("name", sa.String, primary_key=True, comment=_NAME),
        sa.Column("measure", sa.String, primary_key=True, comment=_MEASURE),
        sa.Column("cohort", sa.String, primary_key=True, comment="The cohort's name"),
        sa.Column("site", sa.String, primary_key=True, comment="The site, scanner or cohort"),
        sa.Column("people", sa.Integer, nullable=False, comment="How many the estimates rest on"),
        sa.Column("shift", sa.Double, nullable=False, comment="What the site adds, in the measure's unit"),
        sa.Column("scale", sa.Double, nullable=False, comment="The factor by which it widens the differences between people"),
        comment="One row per harmonisation, measure and site of a cohort",
    )
    op.add_column(
        "standing_forecasts",
        sa.Column("factors", sa.String, comment="Under --harmonise, what each cohort's volumes are multiplied by, as JSON"),
    )
