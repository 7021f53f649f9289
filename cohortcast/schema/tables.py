"""Every table, as SQLAlchemy metadata. A change here needs a migration."""

from cohortcast.schema import (
    cohort_tables,
    conversion_tables,
    harmonised_tables,
    measure_tables,
    risk_tables,
    run_tables,
    scale_tables,
    selection_tables,
)
from cohortcast.schema.columns import metadata

__all__ = [
    "cohort_tables",
    "conversion_tables",
    "harmonised_tables",
    "measure_tables",
    "metadata",
    "risk_tables",
    "run_tables",
    "scale_tables",
    "selection_tables",
]
