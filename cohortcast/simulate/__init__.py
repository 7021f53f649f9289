"""Simulated cohorts. They imitate published sizes and mixes, and are no evidence about any real cohort."""

from cohortcast.simulate.cohort import simulate_cohort
from cohortcast.simulate.exports import write_export
from cohortcast.simulate.profiles import PROFILES

__all__ = ["PROFILES", "simulate_cohort", "write_export"]
