"""The ranges from which each cohort of the prior draws its settings. None is fitted to data.

A range with a source brackets that source's figure; the others are our own choices. docs/starter.md has the sources.
"""

import numpy as np
import pandas as pd

# Each setting is drawn evenly between its ends.
RANGES = {
    # Who takes part.
    "age": (60, 86),
    "age_sd": (4, 10),
    "education": (6, 17),
    "male_share": (0.3, 0.6),
    "e4_share": (0.08, 0.2),
    # Incidence doubles about every five years, to 13% a year at 90 to 94 (Corrada 2010).
    "incidence_at_73": (0.005, 0.016),
    "incidence_doubling": (5, 7.5),
    # For each allele: 1.4 in the very old (Qiu 2004), and an odds ratio of 3.2 in clinics (Farrer 1997).
    "e4_ratio": (1.4, 3.2),
    # The factor on incidence for each year of schooling, and for those who volunteer as healthy.
    "schooling_ratio": (0.92, 1),
    "volunteer_ratio": (0.5, 1),
    "other_dementia": (0.1, 0.5),
    # The years from the bend in a person's decline to dementia, and over how many the bend is spread.
    "lead": (4.5, 9),
    "bend": (1.2, 3),
    "pace_sd": (0.35, 0.6),
    "drift": (0.03, 0.13),
    # Most MCI does not progress, and 5% to 10% converts each year (Mitchell 2009).
    "stable_mci": (0.03, 0.18),
    "stable_among_referred": (0.25, 0.55),
    "deaths_at_78": (0.015, 0.05),
    "deaths_doubling": (6.5, 8.5),
    "male_death_ratio": (1.3, 1.8),
    # The log of the factor by which each unit of severity raises the rate of death, and of dropping out.
    "ill_deaths": (0.35, 0.7),
    "ill_dropout": (0, 1),
    "dropout": (0.02, 0.12),
    "follow_up": (3, 22),
    # How raters differ: their noise at a visit, and where they put MCI and dementia.
    "rater_noise": (0.06, 0.22),
    "mci_from": (-0.2, 0.2),
    "dementia_from": (0.85, 1.15),
    # The logit of a right answer in the MMSE. Its median is 29 with nine years of schooling, 26 with five to eight and
    # 22 with less, and falls with age (Crum 1993). In dementia it loses 3.4 points a year, with a noise of 2.8
    # (Clark 1999).
    "mmse_ease": (3, 4.2),
    "mmse_schooling": (0.4, 1.3),
    "mmse_ageing": (0.005, 0.035),
    "mmse_illness": (0.9, 1.5),
    "mmse_trait": (0.25, 0.7),
    "mmse_practice": (0, 0.6),
    "mmse_noise": (0.7, 1.1),
    # How closely the other scores and the volumes follow severity. The hippocampus loses 4.7% a year in dementia, and
    # 1.4% in controls (Barnes 2009).
    "score_gain": (0.7, 1.3),
    "score_shift": (-0.4, 0.4),
    "atrophy_gain": (0.6, 1.6),
    "scan_noise": (0, 0.025),
    # The shares of visits that lack a test, and a scan.
    "missed_tests": (0, 0.2),
    "missed_scans": (0, 0.6),
}
# The share of cohorts that have each trait, or that record each measure.
SHARES = {
    "clinic": 0.4,
    "all_ages": 0.15,
    "volunteers": 0.3,
    "mci_label": 0.5,
    "stage_from_cdr": 0.15,
    "moca_only": 0.08,
    "has_dx": 0.85,
    "has_mmse": 0.88,
    "has_cdr_global": 0.5,
    "has_scans": 0.4,
    "has_age": 0.96,
    "has_male": 0.95,
    "has_education_years": 0.7,
    "has_apoe4": 0.5,
    "has_married": 0.4,
}
YEARS_BETWEEN_VISITS = (0.3, 0.5, 0.5, 1, 1, 1, 1.5, 2, 2, 3, 3, 5)


def draw_settings(cohorts: int, random: np.random.Generator) -> pd.DataFrame:
    """A row for each cohort."""
    settings = pd.DataFrame({name: random.uniform(*ends, cohorts) for name, ends in RANGES.items()})
    settings = settings.assign(**{name: random.random(cohorts) < share for name, share in SHARES.items()})
    return settings.assign(
        # It is the population studies that go without.
        mci_label=settings["mci_label"] | settings["clinic"],
        gap=random.choice(YEARS_BETWEEN_VISITS, cohorts),
        # The share who come because of symptoms.
        referred=np.where(settings["clinic"], random.uniform(0.2, 0.95, cohorts), random.uniform(0, 0.08, cohorts)),
    )
