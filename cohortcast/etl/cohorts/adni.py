"""What ADNI needs beyond its mapping: aligned visit codes, screening as baseline, one MRI per visit, and the MoCA."""

import re

import pandas as pd

from cohortcast.etl.adapter import MappingAdapter
from cohortcast.etl.cohorts.adni_exits import settle_exits
from cohortcast.etl.cohorts.scanners import lend_scanners, name_freesurfer
from cohortcast.etl.files.listing import Export
from cohortcast.etl.rows import Issue, Rows, has_any
from cohortcast.schema.catalogue import PARTS, REGIONS, VISIT_FIELDS

_SCREENING = ("sc", "scmri", "v01", "v02", "4_sc")
_BASELINE = ("bl", "v03", "4_bl", "m0", "m00")
_UNSCHEDULED = re.compile(r"(4_)?(nv|uns\d*|tau)")
_QUALITY = {"pass": 3, "partial": 2, "hippocampus only": 1, "fail": 0}
_BASELINE_HAS_IT = "the baseline visit takes the place of the screening"
_OTHER_RUN = "the visit has a preferred FreeSurfer run"
_VISIT = ["participant_id", "visit_code"]
_MOCA_PARTS = ["_moca_plain", "_moca_recall", "_moca_letters", "_moca_fluency", "_moca_sevens"]
# The MoCA's points for each number of correct subtractions.
_SEVENS = {0: 0, 1: 1, 2: 2, 3: 2, 4: 3, 5: 3}
Tables = dict[str, list[Rows]]


class Adni(MappingAdapter):
    def refine(self, tables: Tables, export: Export) -> None:
        everything = [rows for group in tables.values() for rows in group]
        if export.options["site_381"] == "drop":
            _drop_site_381(everything)
        coded = [rows for rows in everything if "visit_code" in rows.frame]
        _align_codes(coded)
        for rows in tables["UCBERKELEYFDG"]:
            _divide_fdg(rows)
        for rows in tables["MOCA"]:
            _score_moca(rows)
        _one_mri_per_visit(tables)
        lend_scanners(tables["MRIQC"], coded)
        _choose_sites(coded)
        exits, events = tables["TREATDIS"] + tables["STUDYSUM"], tables["RECADV"] + tables["ADVERSE"]
        settle_exits(exits, events, [rows for rows in coded if rows.table != "REGISTRY"])
        for rows in coded:
            _fold_screening(rows)


def _score_moca(rows: Rows) -> None:
    """ADNIGO and ADNI2 recorded only the items."""
    frame = rows.frame
    if set(_MOCA_PARTS) <= set(frame):
        parts = frame[_MOCA_PARTS].assign(_moca_sevens=frame["_moca_sevens"].map(_SEVENS))
        total = parts.sum(axis=1, skipna=False)
        frame["moca"] = frame["moca"].fillna(total) if "moca" in frame else total
        rows.notes = [note for note in rows.notes if not note.endswith("has no column for: moca.")]


def _choose_sites(coded: list[Rows]) -> None:
    """SITEID numbers the sites otherwise than PTID and SITE do, so it serves only where no table has those."""
    name = "_site" if any(has_any(rows.frame, ["_site"]).any() for rows in coded) else "_siteid"
    for rows in (rows for rows in coded if name in rows.frame):
        rows.frame["site"] = rows.frame[name]


def _drop_site_381(everything: list[Rows]) -> None:
    named = [rows.frame for rows in everything if "_ptid" in rows.frame]
    ids = {
        i
        for f in named
        for i in f["participant_id"][f["_ptid"].astype("string").str.fullmatch(r"381_S_10\d{3}", na=False)]
    }
    for rows in everything if ids else ():
        rows.keep(~rows.frame["participant_id"].isin(ids), "ADNI withdrew the participants 381_S_10###")


def _comparable(code: str) -> str | None:
    """The code's name across phases, or None if it has a meaning only within its phase."""
    if code in _SCREENING or code == "f":
        return "f" if code == "f" else "sc"
    if code in _BASELINE:
        return "bl"
    return f"m{int(code[1:]):02d}" if re.fullmatch(r"m\d+", code) else None


def _align_codes(coded: list[Rows]) -> None:
    """Give every row the code that its visit has in all tables. An unscheduled visit is known by its date."""
    local, known = [], dict[tuple, str]()
    for rows in coded:
        frame = rows.frame
        distinct = frame["visit_code"].dropna().unique()
        aligned = frame["visit_code"].map({code: _comparable(code) for code in distinct}).astype(object)
        own = frame["visit_code"].isin([c for c in distinct if not _comparable(c) and not _UNSCHEDULED.fullmatch(c)])
        local.append(frame[own])
        rows.frame = frame.assign(visit_code=aligned)
    if any(map(len, local)):
        for rows in coded:
            known |= {
                key: code
                for key, code in zip(_phase_keys(rows.frame), rows.frame["visit_code"], strict=True)
                if isinstance(code, str)
            }
    for rows, own in zip(coded, local, strict=True):
        if len(own):
            rows.frame.loc[own.index, "visit_code"] = [known.get(key, ":".join(key[1:])) for key in _phase_keys(own)]
        if (failed := rows.frame["visit_code"] == "f").any():
            rows.keep(~failed, "the screening failed")
        screening = rows.frame["visit_code"] == "sc"
        rows.frame["screening"] = screening.astype(object).where(screening, None)
        rows.frame["visit_code"] = rows.frame["visit_code"].mask(screening, "bl")


def _phase_keys(frame: pd.DataFrame) -> list[tuple]:
    named = frame.reindex(columns=["participant_id", "_phase", "_viscode", "visit_code"]).astype(object)
    codes = named["_viscode"].where(named["_viscode"].notna(), named["visit_code"])
    rows = zip(named["participant_id"], named["_phase"], codes, strict=True)
    return [(person, str(phase).lower() if pd.notna(phase) else "", str(code).lower()) for person, phase, code in rows]


def _fold_screening(rows: Rows) -> None:
    """A screening row fills what its table's baseline row lacks, and dates the baseline only as a last resort."""
    frame, screening = rows.frame, rows.frame["screening"].notna()
    if not screening.any():
        return
    baseline = frame[~screening & (frame["visit_code"] == "bl")]
    fields = [name for name in VISIT_FIELDS if name in frame]
    for name in fields:
        superseded = screening & frame["participant_id"].isin(baseline["participant_id"][baseline[name].notna()])
        rows.blank(name, superseded, _BASELINE_HAS_IT)
    if "visit_date" in frame and (not fields or set(fields) & set(PARTS["clinical"])):
        frame["screening_date"] = frame["visit_date"].where(screening)
        frame["visit_date"] = frame["visit_date"].mask(screening)
    elif fields:
        rows.keep(~screening | frame[fields].notna().any(axis=1), _BASELINE_HAS_IT)


def _divide_fdg(rows: Rows) -> None:
    """Each scan has a row for the meta-region and one for the reference region."""
    frame = rows.frame
    scan = [frame[name] for name in (*_VISIT, "visit_date") if name in frame]
    reference = frame["_reference"].groupby(scan, dropna=False).transform("last")
    lacking = frame.loc[frame["fdg"].notna() & ~(reference > 0), ["file", "line", "fdg", "participant_id"]]
    rows.frame = frame.assign(fdg=frame["fdg"] / reference.where(reference > 0))
    rows.keep(frame["_reference"].isna(), None)
    rows.keep(~rows.frame.index.isin(lacking.index), None)
    rows.keep(rows.frame["fdg"].notna(), "it has no value for the meta-region")
    problem = "the scan has no row for the pons and vermis"
    rows.issues += [
        Issue(file, line, "MEAN", str(value), problem, "no_reference", "blanked", None, person)
        for file, line, value, person in lacking.to_numpy()
    ]


def _version(file: str) -> tuple[float, str]:
    """A FreeSurfer table's rank and version, which older tables give only in their name."""
    name = file.lower().rpartition("/")[2]
    for mark, rank, version in [
        ("adni1_3t", 1, "5.1"),
        ("fsx7", 7, "7"),
        ("fsx6", 6, "6"),
        ("fsx51", 5, "5.1"),
        ("fsx", 4, "4.3"),
    ]:
        if mark in name:
            return rank, f"FreeSurfer {version}"
    return 2, "FreeSurfer, version unknown"


def _one_mri_per_visit(tables: Tables) -> None:
    """Keep one run per visit, so that a region is never divided by the ICV of another run.

    A run with regions comes first; then the newest FreeSurfer, the best rating, 1.5 T, and the latest run.
    """
    holders = [
        (name, rows) for name, group in tables.items() for rows in group if "icv" in rows.frame and len(rows.frame)
    ]
    holders = [(name, rows) for name, rows in holders if "visit_code" in rows.frame]
    if not tables["UCSFFSX"] and len(holders) < 2:
        return
    runs = []
    for at, (name, rows) in enumerate(holders):
        rank, software = _version(rows.frame["file"].iloc[0]) if name == "UCSFFSX" else (at / 100, None)
        frame = rows.frame.reindex(columns=[*_VISIT, "visit_date", "_quality", "_tesla", "_run", "icv", *REGIONS])
        if software:
            name_freesurfer(rows, software)
        ranks = {
            "visit": frame["visit_code"].where(frame["visit_code"].notna(), frame["visit_date"].astype(str)),
            "regions": frame[REGIONS].notna().any(axis=1),
            "version": rank,
            "quality": frame["_quality"].astype("string").str.lower().map(_QUALITY).astype(float).fillna(1.5),
            "weak_field": frame["_tesla"].astype("string").str.startswith("1.5", na=False),
            "run": pd.to_datetime(frame["_run"]).astype("datetime64[s]"),
        }
        measured = ranks["regions"] | frame["icv"].notna()
        runs.append(pd.DataFrame({"table": at, "row": frame.index, "id": frame["participant_id"], **ranks})[measured])
    ordered = pd.concat(runs).sort_values(
        ["regions", "version", "quality", "weak_field", "run"], na_position="first", kind="stable"
    )
    losers = ordered[ordered.duplicated(["id", "visit"], keep="last")]
    for at, (name, rows) in enumerate(holders):
        lost = rows.frame.index.isin(losers["row"][losers["table"] == at])
        if name == "UCSFFSX":
            rows.keep(~lost, _OTHER_RUN)
        else:
            for field in (field for field in (*PARTS["mri"], "scanner") if field in rows.frame):
                rows.blank(field, lost, _OTHER_RUN)
            if "_image" in rows.frame:
                rows.frame["_image"] = rows.frame["_image"].mask(lost)
