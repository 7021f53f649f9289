"""A simulated cohort as ADNIMERGE and ADNI's raw tables."""

from pathlib import Path

import numpy as np
import pandas as pd

from cohortcast.simulate.writing import STAGES, Sources, save, scanner_parts

_MOCA_ITEMS = "TRAILS CUBE CLOCKCON CLOCKNO CLOCKHAN LION RHINO CAMEL DIGFOR DIGBACK REPEAT1 REPEAT2 ABSTRAN ABSMEAS "
_MOCA_ITEMS += "DATE MONTH YEAR DAY PLACE CITY DELW1 DELW2 DELW3 DELW4 DELW5 LETTERS FFLUENCY"


def _shares(total: pd.Series, caps: dict[str, int]) -> dict[str, pd.Series]:
    """Item scores that add up to a total."""
    filled = np.cumsum([0, *caps.values()])
    return {item: (total - before).clip(0, cap) for (item, cap), before in zip(caps.items(), filled, strict=False)}


def write_adni(truth: pd.DataFrame, folder: Path) -> Sources:
    rid, day = truth["participant_id"], truth["visit_date"].dt.strftime("%Y-%m-%d")
    who = {"RID": rid, "PTID": truth["site"].str.zfill(3) + "_S_" + rid.str.zfill(4)}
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
        "IMAGEUID": (image := pd.Series(truth.index + 1).where(truth["icv"].notna())),
        "PTGENDER": truth["sex"].map({"M": "Male", "F": "Female"}),
        "PTMARRY": truth["married"].map({True: "Married", False: "Widowed"}),
    }
    save(folder / "ADNIMERGE_05Jan2024.csv", merged | {column: truth[name] for column, name in same.items()})
    raw = {"PHASE": "ADNI2", **who, "VISCODE2": truth["code"]}
    # The CDR and Logical Memory are taken at screening, some weeks before baseline.
    screened = (truth["visit_date"] - pd.to_timedelta(21 * (truth["visit"] == 0), "D")).dt.strftime("%Y-%m-%d")
    early = raw | {"VISCODE2": truth["code"].replace({"bl": "sc"}), "VISDATE": screened}
    items = _shares(truth["adas_memory"], {"Q1SCORE": 10, "Q4SCORE": 10, "Q7SCORE": 8, "Q8SCORE": 12, "Q9SCORE": 5})
    items |= _shares(truth["adas_language"], {f"Q{n}SCORE": 5 for n in (2, 5, 10, 11, 12)})
    items |= _shares(truth["adas_praxis"], {"Q3SCORE": 5, "Q6SCORE": 5}) | {"Q13SCORE": truth["adas_concentration"]}
    cause = {"DIAGNOSIS": truth["diagnosis"].map(STAGES), "DXDDUE": truth["aetiology"].map({"AD": 1, "other": 2})}
    plasma = {"pT217_F": "plasma_ptau217", "NfL_Q": "plasma_nfl", "GFAP_Q": "plasma_gfap"}
    maker, model = scanner_parts(truth)
    tables = {
        "CDR": ("cdr_global", early | {"CDGLOBAL": truth["cdr_global"], "CDRSB": truth["cdr_sb"]}),
        "NEUROBAT": ("logmem_immediate", early | {"LIMMTOTAL": truth["logmem_immediate"]}),
        "ADAS_ADNIGO23": ("adas13", raw | {"VISDATE": day, **items, "TOTAL13": truth["adas13"]}),
        "All_Subjects_DXSUM": ("diagnosis", raw | {"EXAMDATE": day, **cause}),
        "UPENN_PLASMA_FUJIREBIO_QUANTERIX": (
            "plasma_ptau217",
            raw | {"EXAMDATE": day} | {column: truth[name] for column, name in plasma.items()},
        ),
        "UCBERKELEY_TAU_6MM": (
            "tau_pet",
            raw | {"SCANDATE": day, "qc_flag": 2, "TRACER": "FTP", "META_TEMPORAL_SUVR": truth["tau_pet"]},
        ),
        "MOCA": ("moca", raw | {"VISDATE": day, **_moca_items(truth["moca"]), "MOCA": np.nan}),
        "MRIQC": (
            "scanner",
            {"image_id": image, "ParticipantID": who["PTID"], "ScannerManufacturer": maker, "ScannerModel": model},
        ),
    }
    for table, (needed, columns) in tables.items():
        save(folder / "Study_Data" / f"{table}_05Jan2026.csv", columns, truth[needed].notna(), "-4")
    _write_exits(truth, who, folder / "Study_Data")
    return [("adni", folder)]


def _moca_items(total: pd.Series) -> dict[str, pd.Series]:
    items = _shares(total, dict.fromkeys(_MOCA_ITEMS.split(), 1) | {"SERIAL": 3})
    steps = items.pop("SERIAL").replace({3: 5})
    counted = {"LETTERS": 4 - 4 * items["LETTERS"], "FFLUENCY": 6 + 8 * items["FFLUENCY"]}
    return items | counted | _shares(steps, {f"SERIAL{step}": 1 for step in range(1, 6)})


def _write_exits(truth: pd.DataFrame, who: dict, folder: Path) -> None:
    """ADNI gives only the year of a death, and its form for leaving is filled in some weeks after."""
    first, died = truth["visit"] == 0, truth["death_date"].notna()
    left = truth["last_contact_date"].fillna(truth["death_date"] + pd.Timedelta(days=40))
    summary = {"SDSTATUS": 2, "SDDATE": left, "SDPRIMARY": np.where(died, 1, 2)}
    save(folder / "STUDYSUM_05Jan2026.csv", who | summary, first)
    save(folder / "ADVERSE_05Jan2026.csv", who | {"SAEDEATH": 1, "AEHDTHDT": truth["death_date"].dt.year}, first & died)
