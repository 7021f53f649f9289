"""Every field that an export can fill. Columns, checks, SQL and the dictionary follow from this list."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any, Literal

DAYS_PER_MONTH = 30.4375
DIAGNOSES = ("CN", "MCI", "DEM")
# The horizons at which risks of dementia are stored and scored.
RISK_YEARS = (1, 3, 5, 10)
FORECAST_TABLES = ("forecasts", "other_forecasts", "risk_forecasts")
# The prefix of a column that holds a measure beyond the catalogue, which keeps its name apart from ours.
MARKER = "marker_"
MARKER_NAME = re.compile(r"[a-z][a-z0-9_]{0,62}")
# The prefix of a column that is 1 where a visit's value is the equivalent of another test's.
CONVERTED = "converted_"
SCALES = tomllib.loads(Path(__file__).with_name("scales.toml").read_text("utf-8"))
DATE_ORDERS = ("dmy", "mdy", "ymd")
# The programs from whose day 0 a bare day number may count. Stata shares SAS's, and R has Unix's.
DATE_ORIGINS = {"excel": date(1899, 12, 30), "sas": date(1960, 1, 1), "unix": date(1970, 1, 1)}
# Scans and forms this many days from a visit can belong to it; two takings of one measure only if far closer.
VISIT_DAYS, RETAKE_DAYS = 183, 14


@dataclass(frozen=True)
class Measure:
    name: str
    description: str
    # What it travels with: `key`, `time`, `person`, `clinical`, a kind of scan or sample, or `mark` for what
    # only says how to merge the record.
    part: str
    unit: str = ""
    limits: tuple[float, float] | None = None
    levels: tuple[object, ...] = ()
    kind: Literal["number", "integer", "text", "boolean", "date"] = "number"
    # Everyday spellings of each level, in lower case.
    spellings: Mapping[object, tuple[str, ...]] = field(default_factory=dict)
    # An assay may report only a bound, such as `>1700`.
    censored: bool = False
    # A date that may lack its day or month, and so is kept as text: 2019-03-15, 2019-03 or 2019.
    partial_date: bool = False
    # A total over so much that a leap between two visits is suspect.
    steady: bool = False
    # Nobody has a whole table of people who all have 0 or 1.
    never_all_low: bool = False
    # For a diagnosis, the range outside which a value of the same visit is suspect.
    goes_with: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @property
    def comment(self) -> str:
        """The description with the unit and the allowed values."""
        allowed = ", ".join(map(str, self.levels))
        if self.limits:
            allowed = "{:,} to {:,}".format(*self.limits).replace("-inf to", "up to").replace("to inf", "or more")
        detail = " ".join(filter(None, [allowed, self.unit]))
        return f"{self.description} ({detail})" if detail and self.description else self.description or detail


def _score(name: str, description: str, most: int, **properties: Any) -> Measure:
    return Measure(name, description, "clinical", "points", (0, most), **properties)


def _volume(name: str, description: str, least: int, most: int) -> Measure:
    return Measure(name, description, "mri", "mm3", (least, most))


def _mark(name: str, description: str) -> Measure:
    return Measure(name, description, "mark", kind="boolean")


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


def _category(name: str, description: str, part: str, **spellings: str) -> Measure:
    words: dict[object, tuple[str, ...]] = {k: (k.lower(), *_words(v)) for k, v in spellings.items()}
    return Measure(name, description, part, levels=tuple(spellings), kind="text", spellings=words)


def _times_of(event: str, what: str) -> list[Measure]:
    return [
        Measure(
            f"{event}_date", f"Date of {what}, or only its month or year", "person", kind="text", partial_date=True
        ),
        Measure(f"{event}_month", f"Time of {what}, from the origin of month", "person", "months", (-600, 1500)),
        Measure(f"{event}_age", f"Age at {what}", "person", "years", (0, 125)),
    ]


_FIRST_FORMAT = [
    Measure("participant_id", "The person's id in the cohort, as text", "key", kind="text"),
    Measure("visit_code", "The export's own name for the visit, in lower case", "key", kind="text"),
    Measure("visit_date", "Date of the visit", "time", kind="date"),
    Measure("month", "Time since a fixed origin for this person", "time", "months", (-600, 1500)),
    Measure("age", "Age at the visit", "time", "years", (0, 120), censored=True, never_all_low=True),
    Measure("screening_date", "Date of a screening that counts as this visit, if it has no other", "mark", kind="date"),
    _mark("screening", "True at a screening; someone who was only screened is not a participant"),
    _mark("joins_visit", "True for a form that joins the nearest visit, as a scan does"),
    _mark("unstaged", "True if the person fits no stage, which overrules an earlier record's diagnosis"),
    _mark("age_is_bound", "True if the person is at least the stated age, as in 89+"),
    _category("sex", "Sex", "person", M="male, man", F="female, woman, w"),
    Measure("education_years", "Education", "person", "years", (0, 40)),
    Measure(
        "married",
        "Married or living with a partner, at the first visit that records it",
        "person",
        kind="boolean",
        spellings={
            True: _words("true, t, yes, y, 1, married, cohabiting, domestic partnership"),
            False: _words(
                "false, f, no, n, 0, widowed, divorced, separated, single, never married, unmarried, not married"
            ),
        },
    ),
    Measure("apoe4", "Number of APOE e4 alleles", "person", levels=(0, 1, 2), kind="integer"),
    Measure("birth_date", "Date of birth, used only to work out ages", "person", kind="date"),
    Measure("entry_age", "Age at month 0, or else at the first visit", "person", "years", (0, 120), censored=True),
    _category(
        "diagnosis",
        "Clinical stage: cognitively normal, mild cognitive impairment, or dementia of any cause",
        "clinical",
        CN="nl, nc, cu, normal, control, cognitively normal, cognitively unimpaired",
        MCI="emci, lmci, mild cognitive impairment",
        DEM="dementia, demented, ad, ad dementia, alzheimer s disease",
    ),
    _category(
        "aetiology",
        "Cause of the impairment",
        "clinical",
        AD="alzheimer, alzheimers, alzheimer s, alzheimer s disease",
        other="non ad, vascular, lewy body, frontotemporal",
    ),
    _score("mmse", "Mini-Mental State Examination", 30, steady=True, never_all_low=True, goes_with={"CN": (10, 30)}),
    Measure(
        "cdr_global",
        "Clinical Dementia Rating, global",
        "clinical",
        levels=(0, 0.5, 1, 2, 3),
        goes_with={"CN": (0, 1), "DEM": (0.5, 3)},
    ),
    _score("cdr_sb", "Clinical Dementia Rating, sum of boxes", 18, steady=True),
    _volume("hippocampus", "Hippocampus, left plus right", 500, 20_000),
    _volume("entorhinal", "Entorhinal cortex, left plus right", 200, 15_000),
    _volume("fusiform", "Fusiform gyrus, left plus right", 2_000, 60_000),
    _volume("mid_temporal", "Middle temporal gyrus, left plus right", 2_000, 60_000),
    _volume("ventricles", "Lateral and inferior lateral ventricles", 1_000, 400_000),
    _volume("whole_brain", "Whole brain without the brainstem", 300_000, 2_500_000),
    _volume("icv", "Intracranial volume", 600_000, 3_000_000),
    Measure("mri_software", "The program and version that measured the volumes", "mri", kind="text"),
    _score("ravlt_immediate", "Rey Auditory Verbal Learning Test, sum of five trials", 75),
    _score("logmem_immediate", "Logical Memory, immediate recall", 25),
    _score("logmem_delayed", "Logical Memory, delayed recall", 25),
    _score("adas13", "ADAS-Cog, 13 items", 85, steady=True),
    _score("adas_memory", "ADAS-Cog items 1, 4, 7, 8 and 9", 45),
    _score("adas_language", "ADAS-Cog items 2, 5, 10, 11 and 12", 25),
    _score("adas_praxis", "ADAS-Cog items 3 and 6", 10),
    _score("adas_concentration", "ADAS-Cog number cancellation", 5),
    _score("faq", "Functional Activities Questionnaire", 30, steady=True),
    _score(
        "moca", "Montreal Cognitive Assessment, without the point for education", 30, steady=True, never_all_low=True
    ),
    Measure("fdg", "FDG PET, the meta-region's uptake", "fdg", "SUVR", (0.2, 3)),
    Measure("av45", "Florbetapir PET, cortical summary", "av45", "SUVR", (0.3, 4)),
    Measure("pib", "PiB PET, cortical summary", "pib", "SUVR", (0.3, 5)),
    Measure("centiloid", "Amyloid PET of any tracer", "centiloid", "centiloids", (-100, 400)),
    Measure("plasma_ptau217", "Plasma p-tau217", "blood", "pg/mL", (0, 100), censored=True),
    Measure("csf_abeta42", "CSF amyloid beta 42, Elecsys", "csf", "pg/mL", (50, 8_000), censored=True),
    Measure("csf_tau", "CSF total tau, Elecsys", "csf", "pg/mL", (10, 3_000), censored=True),
    Measure("csf_ptau", "CSF p-tau181, Elecsys", "csf", "pg/mL", (1, 400), censored=True),
]
# A measure of the user's own may be older than one of these, so it can have the same name, and is then the one meant.
_LATER = [
    _score("moca_adjusted", "MoCA with the point for 12 or fewer years of education", 30, never_all_low=True),
    _score("craft_immediate", "Craft Story 21, immediate recall, paraphrase scoring", 25),
    Measure("tau_pet", "Tau PET, the temporal meta-region's uptake", "tau", "SUVR", (0.3, 8)),
    Measure("plasma_nfl", "Plasma neurofilament light, Quanterix", "blood", "pg/mL", (0, 2_000), censored=True),
    Measure("plasma_gfap", "Plasma GFAP, Quanterix", "blood", "pg/mL", (0, 10_000), censored=True),
    Measure("site", "The centre that saw the person", "person", kind="text"),
    Measure("scanner", "The scanner that took the scan", "person", kind="text"),
    Measure(
        "died",
        "True if the person has died, whether or not the time is known",
        "person",
        kind="boolean",
        spellings={
            True: _words("true, t, yes, y, 1, died, dead, deceased"),
            False: _words("false, f, no, n, 0, alive, living"),
        },
    ),
    *_times_of("death", "death"),
    *_times_of("last_contact", "the last contact"),
]
_ALL = _FIRST_FORMAT + _LATER
LATER_FIELDS = [measure.name for measure in _LATER]
CATALOGUE = {measure.name: measure for measure in _ALL}


def names(*parts: str) -> list[str]:
    return [measure.name for measure in _ALL if measure.part in parts]


TIMES = names("time")
# These need no time, and never change where a record is placed.
PERSON_FIELDS = names("person")
SETTINGS = ["site", "scanner"]
DEATH_FIELDS = ["died", "death_date", "death_month", "death_age"]
# Known only with hindsight, so no model, definition or selection reads them.
FATE_FIELDS = [*DEATH_FIELDS, "last_contact_date", "last_contact_month", "last_contact_age"]
COVARIATES = ["sex", "education_years", "married", "apoe4"]
# The parts of a visit, each merged on its own, with the fields that they hold.
PARTS = {m.part: names(m.part) for m in _ALL if m.part not in ("key", "time", "mark", "person")}
VISIT_FIELDS = [measure.name for measure in _ALL if measure.part in PARTS]
# What a record says, apart from whose it is and how it merges.
STORED_FIELDS = ["visit_code", *TIMES, "screening_date", *PERSON_FIELDS, *VISIT_FIELDS]
REGIONS = ["hippocampus", "entorhinal", "fusiform", "mid_temporal", "ventricles", "whole_brain"]
RATIOS = {
    f"{region}_icv": Measure(f"{region}_icv", f"{CATALOGUE[region].description}, over ICV", "mri", "", (0, 1))
    for region in REGIONS
}
# The names that a user's measure cannot have.
RESERVED = {*CATALOGUE, *RATIOS, "cohort", "clock_day"} - {*LATER_FIELDS}

# The eight measures of the L2C transform and its 70 columns, in the paper's order.
L2C_REGIONS = ["ventricles", "fusiform", "whole_brain", "hippocampus", "mid_temporal"]
# The score that nearly every cohort has.
MAIN_SCORE = "mmse"
L2C_SCORES = [MAIN_SCORE, "cdr_global"]
L2C_MEASURES = [*L2C_SCORES, *(f"{region}_icv" for region in L2C_REGIONS), "icv"]
L2C_TARGETS = {name: (CATALOGUE | RATIOS)[name] for name in (MAIN_SCORE, "ventricles_icv")}
# The metrics of the paper's targets, with the target of each error.
L2C_ERRORS = {f"{name.removesuffix('_icv')}_mae": name for name in L2C_TARGETS}
L2C_METRICS = ["mauc", *L2C_ERRORS]


def summaries_of(measure: str) -> dict[str, str]:
    """The seven L2C columns of a measure, with their descriptions."""
    return {
        f"mr_{measure}": f"Most recent {measure}",
        f"time_since_mr_{measure}": f"Months from the most recent {measure} to the target",
        f"mr_change_{measure}": f"Change per month between the last two values of {measure}",
        f"low_{measure}": f"Lowest {measure} so far",
        f"time_since_low_{measure}": f"Months from the latest lowest {measure} to the target",
        f"high_{measure}": f"Highest {measure} so far",
        f"time_since_high_{measure}": f"Months from the latest highest {measure} to the target",
    }


L2C_FEATURES = {
    "apoe4": CATALOGUE["apoe4"].description,
    "male": "1 if male, 0 if female",
    "education_years": "Years of education",
    "married": "1 if married or living with a partner, else 0",
    "target_age": "Age at the target, in years",
    "target_month": "Month of the target",
    "mr_dx": "Most recent diagnosis: 0 CN, 1 MCI, 2 DEM",
    "time_since_mr_dx": "Months from the most recent diagnosis to the target",
    "best_dx": "Mildest diagnosis so far",
    "time_since_best_dx": "Months from the latest mildest diagnosis to the target",
    "worst_dx": "Most severe diagnosis so far",
    "time_since_worst_dx": "Months from the latest most severe diagnosis to the target",
    "milder": "1 if an earlier diagnosis was milder than the most recent one, else 0",
    "time_since_milder": "Months from the latest milder diagnosis to the target; NULL if there was none",
    **{name: text for measure in L2C_MEASURES for name, text in summaries_of(measure).items()},
}
