"""The four cohorts of Zhang et al. (2024), Table 2, as targets for the simulator, and one in NACC's layout."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Profile:
    people: int
    # At baseline, for CN, MCI and dementia in turn.
    mix: tuple[float, float, float]
    age: tuple[float, float, float]
    age_sd: float
    male: tuple[float, float, float]
    # Mean and sd of the number of visits, and the mean follow-up in years.
    visits: tuple[float, float]
    years: float
    # The share of timepoints that lack the CDR, the MMSE, the MRI and the diagnosis.
    missing: tuple[float, float, float, float]
    other_dementia: float
    # Our own choices, which shift the cohorts apart.
    education: float = 16
    mmse_loss: float = 1
    icv: float = 1
    ventricles: float = 1
    hippocampus: float = 1
    pace: float = 1
    sites: int = 1
    # What is measured beyond the paper's features.
    extras: tuple[str, ...] = ()


PROFILES = {
    "adni": Profile(
        *(2111, (745, 995, 371), (73.0, 73.0, 74.6), 7.2, (0.45, 0.59, 0.57), (7.5, 4.5), 4.5),
        missing=(0.286, 0.301, 0.388, 0.302),
        other_dementia=0.04,
        extras=("education", "married", "cdr_sb", "logmem", "ravlt", "adas", "faq", "fdg", "av45", "plasma", "moca"),
        sites=20,
    ),
    "aibl": Profile(
        *(402, (319, 48, 35), (72.1, 75.2, 71.8), 6.7, (0.46, 0.61, 0.42), (3.0, 1.3), 3.3),
        missing=(0.005, 0.004, 0.230, 0.004),
        other_dementia=0.05,
        education=13,
        ventricles=0.92,
        hippocampus=1.03,
        extras=("logmem",),
        sites=2,
    ),
    "macc": Profile(
        *(650, (131, 272, 247), (68.4, 72.9, 74.7), 7.7, (0.44, 0.48, 0.40), (4.7, 1.4), 3.9),
        missing=(0.016, 0.017, 0.526, 0.012),
        other_dementia=0.21,
        education=7,
        mmse_loss=1.9,
        icv=0.92,
        ventricles=1.1,
        hippocampus=0.96,
        pace=0.7,
        extras=("education",),
        sites=2,
    ),
    "oasis": Profile(
        *(1260, (741, 27, 187), (68.3, 71.8, 74.2), 8.4, (0.43, 0.56, 0.51), (7.1, 4.7), 7.8),
        missing=(0.051, 0.166, 0.718, 0.192),
        other_dementia=0.72,
        education=15.5,
        mmse_loss=0.8,
        ventricles=1.05,
        hippocampus=1.05,
        pace=0.7,
        extras=("education", "cdr_sb", "logmem"),
    ),
    # All of these numbers are our own choices.
    "nacc": Profile(
        *(2000, (45, 22, 33), (70.0, 73.0, 73.0), 9, (0.35, 0.5, 0.48), (4.2, 2.2), 3.6),
        missing=(0.005, 0.08, 0.8, 0.005),
        other_dementia=0.25,
        education=15,
        extras=("education", "married", "cdr_sb", "logmem", "moca", "newer_forms"),
        sites=12,
    ),
}
