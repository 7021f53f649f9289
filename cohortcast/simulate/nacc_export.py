"""A simulated cohort as NACC's investigator file, its older MRI file, and the files of SCAN."""

from pathlib import Path

import numpy as np
import pandas as pd

from cohortcast.simulate.additions import NEWER_FORMS, SCANNERS
from cohortcast.simulate.writing import Sources, labels, save, scan_delay


def write_nacc(truth: pd.DataFrame, folder: Path) -> Sources:
    who = {"NACCID": "NACC" + truth["participant_id"].str.zfill(6), "NACCADC": truth["site"]}
    _write_visits(truth, who, folder)
    _write_scans(truth, who, folder)
    return [("nacc", folder)]


def _parts(days: pd.Series, year: str, month: str, day: str) -> dict[str, pd.Series]:
    return {year: days.dt.year.fillna(8888), month: days.dt.month.fillna(88), day: days.dt.day.fillna(88)}


def _write_visits(truth: pd.DataFrame, who: dict, folder: Path) -> None:
    born, died = truth["visit_date"] - pd.to_timedelta(truth["age"] * 365.25, "D"), truth["death_date"]
    born = born.groupby(truth["participant_id"]).transform("first")
    same = {"EDUC": "education_years", "NACCNE4S": "apoe4", "CDRGLOB": "cdr_global", "CDRSUM": "cdr_sb"}
    same |= {"NACCMMSE": "mmse", "MOCATOTS": "moca", "CRAFTURS": "craft_immediate"}
    same |= {"LOGIMEM": "logmem_immediate", "MEMUNITS": "logmem_delayed"}
    visits = {
        "NACCVNUM": truth["visit"] + 1,
        **_parts(truth["visit_date"], "VISITYR", "VISITMO", "VISITDAY"),
        "BIRTHYR": born.dt.year,
        "BIRTHMO": born.dt.month,
        "NACCAGE": truth["age"] // 1,
        "SEX": truth["sex"].map({"M": 1, "F": 2}),
        "MARISTAT": truth["married"].map({True: 1, False: 2}),
        "NACCUDSD": truth["diagnosis"].map({"CN": 1, "MCI": 3, "DEM": 4}),
        "NACCETPR": truth["aetiology"].map({"AD": 1, "other": 2}),
        **{column: truth[name] for column, name in same.items()},
        "NACCMOCA": (truth["moca"] + (truth["education_years"] <= 12)).clip(upper=30),
        "NACCDIED": died.notna().astype(int),
        "NACCYOD": died.dt.year.fillna(8888),
        "NACCMOD": died.dt.month.fillna(88),
        **_parts(truth["last_contact_date"], "NACCDSYR", "NACCDSMO", "NACCDSDY"),
    }
    seen = truth[["diagnosis", "mmse", "moca", "cdr_global"]].notna().any(axis=1)
    save(folder / "investigator_ftldlbd_nacc72.csv", who | visits, seen, "-4")


def _write_scans(truth: pd.DataFrame, who: dict, folder: Path) -> None:
    day, (aseg, aparc) = truth["visit_date"] + pd.to_timedelta(scan_delay(truth), "D"), labels(truth)
    taken, newer = truth["icv"].notna(), truth["visit_date"] >= NEWER_FORMS
    whole = {"NACCICV": "icv", "NACCBRNV": "whole_brain", "HIPPOVOL": "hippocampus", "LATVENT": "ventricles"}
    sided = {"ENT": "entorhinal", "FUS": "fusiform", "MIDTEMP": "mid_temporal"}
    model = truth["scanner"].map({name: code for code, name in enumerate(SCANNERS, 1)})
    older = {
        **_parts(day, "MRIYR", "MRIMO", "MRIDY"),
        **{"MRIMANU": np.ceil(model / 2), "MRIMODL": model, "MRIFIELD": 2},
        **{column: truth[name] / 1000 for column, name in whole.items()},
        **{side + column: truth[name] / 2000 for column, name in sided.items() for side in "LR"},
    }
    save(folder / "investigator_mri_nacc72.csv", who | older, taken & ~newer)
    volumes = {name.removesuffix("Vol").replace("-Proper", ""): values for name, values in aseg.items()}
    volumes |= {name.replace("_volume", "_GVOL"): values for name, values in aparc.items()}
    scan = {"SCANDT": day, "FREESURFER_VERSION": "7.4.1", "ESTIMATEDTOTALINTRACRANIALVOL": truth["icv"]}
    scan |= {name.upper().replace("-", "_"): values for name, values in volumes.items()}
    save(folder / "investigator_scan_mrisbm_nacc72.csv", who | scan, taken & newer)
    amyloid = {"SCANDATE": day, "TRACER": 3, "CENTILOIDS": truth["centiloid"]}
    save(folder / "investigator_scan_amyloidpetgaain_nacc72.csv", who | amyloid, truth["centiloid"].notna())
