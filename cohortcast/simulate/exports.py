"""Writing a simulated cohort in the layout, and with the codes, of the cohort that it imitates."""

from pathlib import Path

import numpy as np
import pandas as pd

from cohortcast.simulate.adni_export import write_adni
from cohortcast.simulate.nacc_export import write_nacc
from cohortcast.simulate.writing import STAGES, Sources, alleles, labels, save, scan_delay, scanner_parts


def write_export(name: str, truth: pd.DataFrame, folder: Path) -> Sources:
    """Write `simulate_cohort(name)` under `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    first = truth.groupby("participant_id")["visit_date"].transform("min")
    truth = truth.assign(days=(truth["visit_date"] - first).dt.days, visit=truth.groupby("participant_id").cumcount())
    truth["code"] = np.where(truth["visit"] == 0, "bl", (truth["days"] / 30.4375).round().map("m{:02.0f}".format))
    truth["entry_age"] = truth.groupby("participant_id")["age"].transform("first")
    return {"adni": write_adni, "aibl": _aibl, "macc": _macc, "oasis": _oasis3, "nacc": write_nacc}[name](truth, folder)


def _aibl(truth: pd.DataFrame, folder: Path) -> Sources:
    visit = {"RID": truth["participant_id"], "SITEID": truth["site"], "VISCODE": truth["code"]}
    dated = visit | {"EXAMDATE": truth["visit_date"].dt.strftime("%m/%d/%Y")}
    born = (truth["visit_date"] - pd.to_timedelta(truth["age"] * 365.25, "D")).dt.year
    first, seen = truth["visit"] == 0, truth[["diagnosis", "mmse", "cdr_global"]].notna().any(axis=1)
    flags = {"DXAD": truth["aetiology"].map({"AD": 1}), "DXOTHDEM": truth["aetiology"].map({"other": 1})}
    tables = {
        "ptdemog": (first, visit | {"PTGENDER": truth["sex"].map({"M": 1, "F": 2}), "PTDOB": "/" + born.astype(str)}),
        "apoeres": (first, visit | dict(zip(["APGEN2", "APGEN1"], alleles(truth), strict=True))),
        "pdxconv": (seen, visit | {"DXCURREN": truth["diagnosis"].map(STAGES), **flags}),
        "mmse": (seen, dated | {"MMSCORE": truth["mmse"]}),
        "cdr": (seen, dated | {"CDGLOBAL": truth["cdr_global"]}),
        "neurobat": (seen, dated | {"LIMMTOTAL": truth["logmem_immediate"], "LDELTOTAL": truth["logmem_delayed"]}),
    }
    for table, (rows, columns) in tables.items():
        save(folder / "Data_extract_3.3.0" / f"aibl_{table}_01-Jun-2018.csv", columns, rows, "-4")
    return [("aibl", folder / "Data_extract_3.3.0"), _stats_tables(truth, folder / "freesurfer")]


def _macc(truth: pd.DataFrame, folder: Path) -> Sources:
    category = (
        truth["aetiology"]
        .map({"AD": "AD", "other": "VaD"})
        .fillna(truth["diagnosis"].map({"CN": "NCI", "MCI": "CIND"}))
    )
    names = ["participant_id", "visit_date", "age", "sex", "education_years", "apoe4", "mmse", "cdr_global"]
    names += ["site", "death_date", "last_contact_date"]
    seen = truth[["diagnosis", "mmse", "cdr_global"]].notna().any(axis=1)
    save(folder / "visits.csv", {name: truth[name] for name in names} | {"diagnosis": category}, seen)
    return [("macc", folder / "visits.csv"), _stats_tables(truth, folder / "freesurfer")]


def _oasis3(truth: pd.DataFrame, folder: Path) -> Sources:
    person = "OAS3" + truth["participant_id"].str.zfill(4)

    def label(kind: str, days: pd.Series = truth["days"]) -> pd.Series:
        return person + f"_{kind}_d" + days.astype(str).str.zfill(4)

    def save_form(form: str, columns: dict, rows: pd.Series) -> None:
        save(folder / f"OASIS3_data_files/scans/{form}/resources/csv/files/OASIS3_{form}.csv", columns, rows)

    def form(kind: str) -> dict:
        return {"OASISID": person, "OASIS_session_label": label(kind), "days_to_visit": truth["days"]}

    first, second = alleles(truth)
    people = {
        "AgeatEntry": truth["entry_age"],
        "GENDER": truth["sex"].map({"M": 1, "F": 2}),
        "AgeatDeath": truth["age"] + (truth["death_date"] - truth["visit_date"]).dt.days / 365.25,
        "APOE": 10 * first + second,
    }
    save_form("demographics", {"OASISID": person, "EDUC": truth["education_years"], **people}, truth["visit"] == 0)
    text = truth["aetiology"].map({"AD": "AD Dementia", "other": "DLBD- primary"})
    text = text.fillna(truth["diagnosis"].map({"CN": "Cognitively normal", "MCI": "uncertain dementia"})).fillna(".")
    seen, mild = truth[["diagnosis", "mmse", "cdr_global"]].notna().any(axis=1), truth["diagnosis"] == "MCI"
    scores = {"MMSE": truth["mmse"], "CDRTOT": truth["cdr_global"], "CDRSUM": truth["cdr_sb"], "dx1": text}
    save_form("UDSb4_cdr", form("UDSb4") | scores, seen)
    save_form("UDSd1_diagnoses", form("UDSd1") | {"NORMCOG": 0, "DEMENTED": 0, "MCIAMEM": 1}, mild)
    memory = {"LOGIMEM": truth["logmem_immediate"], "MEMUNITS": truth["logmem_delayed"]}
    save_form("UDSc1_cognitive_assessments", form("psychometrics") | memory, seen)
    aseg, aparc = labels(truth)
    volumes = {name + "_volume" * ("Vol" not in name): values for name, values in aseg.items()} | aparc
    scan = {"Subject": person, "MR_session": label("MR", truth["days"] + scan_delay(truth)), "FS QC Status": "Passed"}
    save_form("Freesurfer_output", scan | {"IntraCranialVol": truth["icv"]} | volumes, truth["icv"].notna())
    series = dict(zip(["Manufacturer", "ManufacturersModelName"], scanner_parts(truth), strict=True))
    save_form("MR_json", {"label": scan["MR_session"], **series}, truth["icv"].notna())
    return [("oasis3", folder)]


def _stats_tables(truth: pd.DataFrame, folder: Path) -> tuple[str, Path]:
    scan, taken = "sub" + truth["participant_id"] + "_" + truth["code"], truth["icv"].notna()
    day = truth["visit_date"] + pd.to_timedelta(scan_delay(truth), "D")
    listed = {"scan": scan, "participant_id": truth["participant_id"], "visit_date": day, "scanner": truth["scanner"]}
    save(folder / "scans.csv", listed, taken)
    aseg, aparc = labels(truth)
    save(
        folder / "aseg.txt",
        {"Measure:volume": scan, **aseg, "EstimatedTotalIntraCranialVol": truth["icv"]},
        taken,
        "",
        "\t",
    )
    for side in ("lh", "rh"):
        own = {name: values for name, values in aparc.items() if name.startswith(side)}
        save(folder / f"{side}.aparc.txt", {f"{side}.aparc.volume": scan, **own}, taken, "", "\t")
    return "freesurfer", folder
