"""Reading the later visits that a TADPOLE submission is scored against."""

from pathlib import Path

import pandas as pd

from cohortcast.errors import UserError, some
from cohortcast.etl.adapter import read_table
from cohortcast.evaluation.tadpole import NAMES

_TRUTH = {
    "participant_id": "RID",
    "visit_date": "CognitiveAssessmentDate",
    "diagnosis": {"from": "Diagnosis", "codes": {"0": "CN", "1": "MCI", "2": "DEM"}},
    "mmse": "MMSE",
    "adas13": "ADAS13",
    "_scan_date": {"from": "ScanDate", "kind": "date"},
    "_ventricles_icv": {"from": "Ventricles", "kind": "number"},
}


def read_truth(path: Path, targets: list[str]) -> pd.DataFrame:
    columns = {name: rule for name, rule in _TRUTH.items() if name != "adas13" or name in targets}
    table = {"columns": columns, "needs": "CognitiveAssessmentDate", "lenient": True, "missing": -4}
    advice = "--truth takes the layout of TADPOLE_D4_corr.csv."
    frame = read_table(path, "truth", table, advice).rename(columns=lambda name: name.lstrip("_"))
    if "ventricles_icv" in frame and (frame["ventricles_icv"] > 1).any():
        raise UserError(f"In {path.name}, Ventricles must already be divided by ICV.")
    frame = frame.reindex(columns=["line", *(name.lstrip("_") for name in _TRUTH)])
    dated = {
        "CognitiveAssessmentDate": ["visit_date", "diagnosis", "mmse", "adas13"],
        "ScanDate": ["scan_date", "ventricles_icv"],
    }
    for title, (date, *values) in dated.items():
        if len(lines := frame["line"][frame[date].isna() & frame[values].notna().any(axis=1)]):
            raise UserError(f"{path.name}, line {lines.iloc[0]}: a value has no {title}. Add it, or blank the value.")
    if frame[["diagnosis", *NAMES]].isna().all(axis=None):
        raise UserError(f"{path.name} has no Diagnosis, MMSE or Ventricles to score against. {advice}")
    return frame


def require_forecastable(file: str, truth: pd.DataFrame, last_visits: pd.Series) -> None:
    """Scores of only some of the people, or of visits that the forecast saw, would not be the challenge's."""
    ids = truth["participant_id"].astype(object)
    if len(absent := ids[~ids.isin(last_visits.index)].unique()):
        raise UserError(
            f"{file} has {len(absent):,} people with no forecast, for which TADPOLE rejects a submission: "
            f"{some(absent)}. The cohort's ids are like {last_visits.index[0]}. Ingest their earlier visits, or take "
            "their rows out of the file."
        )
    if len(lines := truth["line"][pd.to_datetime(truth["visit_date"]) <= ids.map(last_visits)]):
        raise UserError(
            f"{file}, line {lines.iloc[0]}: the forecast would be made from this visit or a later one. "
            "Choose a --start before the file's visits."
        )
