"""Writing a simulated cohort in the layout, and with the codes, of the cohort that it imitates."""

from pathlib import Path

import numpy as np
import pandas as pd

# The adapter and the path of each source to ingest, in order.
Sources = list[tuple[str, Path]]
_DEEP = ["Cerebellum-Cortex", "Cerebellum-White-Matter", "Thalamus-Proper", "Caudate", "Putamen", "Pallidum"]
_DEEP += ["Amygdala", "Accumbens-area", "VentralDC"]
_CORTEX = {"entorhinal": "entorhinal", "fusiform": "fusiform", "mid_temporal": "middletemporal"}
_STAGES = {"CN": 1, "MCI": 2, "DEM": 3}


def write_export(name: str, truth: pd.DataFrame, folder: Path) -> Sources:
    """Write `simulate_cohort(name)` under `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    first = truth.groupby("participant_id")["visit_date"].transform("min")
    truth = truth.assign(days=(truth["visit_date"] - first).dt.days, visit=truth.groupby("participant_id").cumcount())
    truth["code"] = np.where(truth["visit"] == 0, "bl", (truth["days"] / 30.4375).round().map("m{:02.0f}".format))
    truth["entry_age"] = truth.groupby("participant_id")["age"].transform("first")
    return {"adni": _adni, "aibl": _aibl, "macc": _macc, "oasis": _oasis3}[name](truth, folder)


def _save(path: Path, columns: dict, rows: pd.Series | None = None, missing: str = "", separator: str = ",") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame(columns)
    (frame if rows is None else frame[rows]).to_csv(
        path, sep=separator, index=False, na_rep=missing, float_format="%.10g"
    )


def _alleles(truth: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    return 3 + (truth["apoe4"] == 2), 3 + (truth["apoe4"] > 0)


def _shares(total: pd.Series, caps: dict[str, int]) -> dict[str, pd.Series]:
    """Item scores that add up to a total."""
    filled = np.cumsum([0, *caps.values()])
    return {item: (total - before).clip(0, cap) for (item, cap), before in zip(caps.items(), filled, strict=False)}


def _adni(truth: pd.DataFrame, folder: Path) -> Sources:
    rid, day = truth["participant_id"], truth["visit_date"].dt.strftime("%Y-%m-%d")
    who = {"RID": rid, "PTID": "999_S_" + rid.str.zfill(4)}
    stage = truth["diagnosis"].replace({"DEM": "Dementia"})
    same = {"MMSE": "mmse", "CDRSB": "cdr_sb", "ADAS13": "adas13", "RAVLT_immediate": "ravlt_immediate", "FAQ": "faq"}
    same |= {
        "LDELTOTAL": "logmem_delayed",
        "FDG": "fdg",
        "AV45": "av45",
        "APOE4": "apoe4",
        "PTEDUCAT": "education_years",
    }
    same |= {
        "Hippocampus": "hippocampus",
        "Entorhinal": "entorhinal",
        "Fusiform": "fusiform",
        "MidTemp": "mid_temporal",
    }
    same |= {"Ventricles": "ventricles", "WholeBrain": "whole_brain", "ICV": "icv", "AGE": "entry_age"}
    merged = {
        **who,
        "COLPROT": "ADNI2",
        "VISCODE": truth["code"],
        "EXAMDATE": day,
        "Years_bl": truth["days"] / 365.25,
        "DX_bl": stage.groupby(rid).transform("first").replace({"Dementia": "AD", "MCI": "LMCI"}),
        "DX": stage,
        "PTGENDER": truth["sex"].map({"M": "Male", "F": "Female"}),
        "PTMARRY": truth["married"].map({True: "Married", False: "Widowed"}),
    }
    _save(folder / "ADNIMERGE_05Jan2024.csv", merged | {column: truth[name] for column, name in same.items()})
    raw = {"PHASE": "ADNI2", **who, "VISCODE2": truth["code"]}
    # The CDR and Logical Memory are taken at screening, some weeks before baseline.
    screened = (truth["visit_date"] - pd.to_timedelta(21 * (truth["visit"] == 0), "D")).dt.strftime("%Y-%m-%d")
    early = raw | {"VISCODE2": truth["code"].replace({"bl": "sc"}), "VISDATE": screened}
    items = _shares(truth["adas_memory"], {"Q1SCORE": 10, "Q4SCORE": 10, "Q7SCORE": 8, "Q8SCORE": 12, "Q9SCORE": 5})
    items |= _shares(truth["adas_language"], {f"Q{n}SCORE": 5 for n in (2, 5, 10, 11, 12)})
    items |= _shares(truth["adas_praxis"], {"Q3SCORE": 5, "Q6SCORE": 5}) | {"Q13SCORE": truth["adas_concentration"]}
    cause = {"DIAGNOSIS": truth["diagnosis"].map(_STAGES), "DXDDUE": truth["aetiology"].map({"AD": 1, "other": 2})}
    tables = {
        "CDR": ("cdr_global", early | {"CDGLOBAL": truth["cdr_global"], "CDRSB": truth["cdr_sb"]}),
        "NEUROBAT": ("logmem_immediate", early | {"LIMMTOTAL": truth["logmem_immediate"]}),
        "ADAS_ADNIGO23": ("adas13", raw | {"VISDATE": day, **items, "TOTAL13": truth["adas13"]}),
        "All_Subjects_DXSUM": ("diagnosis", raw | {"EXAMDATE": day, **cause}),
        "UPENN_PLASMA_FUJIREBIO_QUANTERIX": (
            "plasma_ptau217",
            raw | {"EXAMDATE": day, "pT217_F": truth["plasma_ptau217"]},
        ),
    }
    for table, (needed, columns) in tables.items():
        _save(folder / "Study_Data" / f"{table}_05Jan2026.csv", columns, truth[needed].notna(), "-4")
    return [("adni", folder)]


def _aibl(truth: pd.DataFrame, folder: Path) -> Sources:
    visit = {"RID": truth["participant_id"], "SITEID": 1, "VISCODE": truth["code"]}
    dated = visit | {"EXAMDATE": truth["visit_date"].dt.strftime("%m/%d/%Y")}
    born = (truth["visit_date"] - pd.to_timedelta(truth["age"] * 365.25, "D")).dt.year
    first, seen = truth["visit"] == 0, truth[["diagnosis", "mmse", "cdr_global"]].notna().any(axis=1)
    flags = {"DXAD": truth["aetiology"].map({"AD": 1}), "DXOTHDEM": truth["aetiology"].map({"other": 1})}
    tables = {
        "ptdemog": (first, visit | {"PTGENDER": truth["sex"].map({"M": 1, "F": 2}), "PTDOB": "/" + born.astype(str)}),
        "apoeres": (first, visit | dict(zip(["APGEN2", "APGEN1"], _alleles(truth), strict=True))),
        "pdxconv": (seen, visit | {"DXCURREN": truth["diagnosis"].map(_STAGES), **flags}),
        "mmse": (seen, dated | {"MMSCORE": truth["mmse"]}),
        "cdr": (seen, dated | {"CDGLOBAL": truth["cdr_global"]}),
        "neurobat": (seen, dated | {"LIMMTOTAL": truth["logmem_immediate"], "LDELTOTAL": truth["logmem_delayed"]}),
    }
    for table, (rows, columns) in tables.items():
        _save(folder / "Data_extract_3.3.0" / f"aibl_{table}_01-Jun-2018.csv", columns, rows, "-4")
    return [("aibl", folder / "Data_extract_3.3.0"), _stats_tables(truth, folder / "freesurfer")]


def _macc(truth: pd.DataFrame, folder: Path) -> Sources:
    category = (
        truth["aetiology"]
        .map({"AD": "AD", "other": "VaD"})
        .fillna(truth["diagnosis"].map({"CN": "NCI", "MCI": "CIND"}))
    )
    names = ["participant_id", "visit_date", "age", "sex", "education_years", "apoe4", "mmse", "cdr_global"]
    seen = truth[["diagnosis", "mmse", "cdr_global"]].notna().any(axis=1)
    _save(folder / "visits.csv", {name: truth[name] for name in names} | {"diagnosis": category}, seen)
    return [("macc", folder / "visits.csv"), _stats_tables(truth, folder / "freesurfer")]


def _oasis3(truth: pd.DataFrame, folder: Path) -> Sources:
    person = "OAS3" + truth["participant_id"].str.zfill(4)

    def label(kind: str, days: pd.Series = truth["days"]) -> pd.Series:
        return person + f"_{kind}_d" + days.astype(str).str.zfill(4)

    def save(form: str, columns: dict, rows: pd.Series) -> None:
        _save(folder / f"OASIS3_data_files/scans/{form}/resources/csv/files/OASIS3_{form}.csv", columns, rows)

    def form(kind: str) -> dict:
        return {"OASISID": person, "OASIS_session_label": label(kind), "days_to_visit": truth["days"]}

    first, second = _alleles(truth)
    people = {
        "AgeatEntry": truth["entry_age"],
        "GENDER": truth["sex"].map({"M": 1, "F": 2}),
        "APOE": 10 * first + second,
    }
    save("demographics", {"OASISID": person, "EDUC": truth["education_years"], **people}, truth["visit"] == 0)
    text = truth["aetiology"].map({"AD": "AD Dementia", "other": "DLBD- primary"})
    text = text.fillna(truth["diagnosis"].map({"CN": "Cognitively normal", "MCI": "uncertain dementia"})).fillna(".")
    seen, mild = truth[["diagnosis", "mmse", "cdr_global"]].notna().any(axis=1), truth["diagnosis"] == "MCI"
    scores = {"MMSE": truth["mmse"], "CDRTOT": truth["cdr_global"], "CDRSUM": truth["cdr_sb"], "dx1": text}
    save("UDSb4_cdr", form("UDSb4") | scores, seen)
    save("UDSd1_diagnoses", form("UDSd1") | {"NORMCOG": 0, "DEMENTED": 0, "MCIAMEM": 1}, mild)
    memory = {"LOGIMEM": truth["logmem_immediate"], "MEMUNITS": truth["logmem_delayed"]}
    save("UDSc1_cognitive_assessments", form("psychometrics") | memory, seen)
    aseg, aparc = _labels(truth)
    volumes = {name + "_volume" * ("Vol" not in name): values for name, values in aseg.items()} | aparc
    scan = {"Subject": person, "MR_session": label("MR", truth["days"] + _scan_delay(truth)), "FS QC Status": "Passed"}
    save("Freesurfer_output", scan | {"IntraCranialVol": truth["icv"]} | volumes, truth["icv"].notna())
    return [("oasis3", folder)]


def _scan_delay(truth: pd.DataFrame) -> pd.Series:
    """Scans fall some days after their visit."""
    return (truth["days"] % 37) * truth[["diagnosis", "mmse", "cdr_global"]].notna().any(axis=1)


def _labels(truth: pd.DataFrame) -> tuple[dict[str, pd.Series], dict[str, pd.Series]]:
    """FreeSurfer's aseg and aparc labels, whose sums are the simulated volumes."""
    brain, aseg, aparc = truth["whole_brain"], dict[str, pd.Series](), dict[str, pd.Series]()
    deep = (brain / 100).round()
    rest = brain - truth["hippocampus"] - (2 * len(_DEEP) + 1) * deep
    for side, short in [("Left", "lh"), ("Right", "rh")]:
        aseg |= {f"{side}-Hippocampus": truth["hippocampus"] / 2} | {f"{side}-{name}": deep for name in _DEEP}
        aseg |= {f"{side}-Lateral-Ventricle": truth["ventricles"] / 2 - 300, f"{side}-Inf-Lat-Vent": brain * 0 + 300}
        aseg |= {f"{short}CortexVol": rest / 4, f"{short}CerebralWhiteMatterVol": rest / 4}
        aparc |= {f"{short}_{label}_volume": truth[name] / 2 for name, label in _CORTEX.items()}
    return aseg | {"WM-hypointensities": deep}, aparc


def _stats_tables(truth: pd.DataFrame, folder: Path) -> tuple[str, Path]:
    scan, taken = "sub" + truth["participant_id"] + "_" + truth["code"], truth["icv"].notna()
    day = truth["visit_date"] + pd.to_timedelta(_scan_delay(truth), "D")
    _save(folder / "scans.csv", {"scan": scan, "participant_id": truth["participant_id"], "visit_date": day}, taken)
    aseg, aparc = _labels(truth)
    _save(
        folder / "aseg.txt",
        {"Measure:volume": scan, **aseg, "EstimatedTotalIntraCranialVol": truth["icv"]},
        taken,
        "",
        "\t",
    )
    for side in ("lh", "rh"):
        own = {name: values for name, values in aparc.items() if name.startswith(side)}
        _save(folder / f"{side}.aparc.txt", {f"{side}.aparc.volume": scan, **own}, taken, "", "\t")
    return "freesurfer", folder
