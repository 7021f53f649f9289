"""What `preprocess` makes of a BIDS folder before and after the images are worked on. These need no ANTs."""

import json
import os
import subprocess
import sys
from contextlib import closing

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from cohortcast import UserError
from cohortcast.imaging.normalising.nifti import ScanError, read_image, read_scan
from cohortcast.imaging.scans import jobs, records, study, tables
from cohortcast.imaging.scans.bids import list_scans
from cohortcast.imaging.scans.quality import doubts
from cohortcast.imaging.scans.sessions import read_sessions
from cohortcast.runtime.workers import run_tasks

T1 = {"fit": 0.83, "cut_cm2": 1, "contrast": 4.5, "conserved": 1, "grey_share": 0.53, "whole_brain": 1.1e6}
T1 |= {"grey_matter": 6e5, "white_matter": 5e5, "csf": 3e5, "icv": 1.4e6}
FDG = {"fit": 0.85, "coverage": 1, "grey_suvr": 1.4}
FLIP, FIVE = np.diag([-1, 1, 1, 1]), np.diag([5, 5, 5, 1])


def add(space, person, session, suffix="T1w"):
    name = "_".join(folders := [f"sub-{person}", *([f"ses-{session}"] if session else [])])
    kind = "pet" if suffix.endswith("pet") else "anat"
    return space.write("/".join(["bids", *folders, kind, f"{name}_{suffix}.nii.gz"]), name + suffix)


def judged(space, poor=(), baseline=()):
    """The outcomes, had every scan been normalised well but for the `poor`."""
    scans = list_scans(space.folder / "bids")
    sessions = read_sessions(space.folder / "bids", scans, list(baseline), 90)
    decisions = study.read_review(space.folder / "review.csv", scans)
    outcomes = [
        study.Outcome(s, sessions[s.participant_id, s.session], s.path.read_text(), decisions.get(s.name))
        for s in scans
    ]
    for modality, figures in [("t1", T1), ("fdg", FDG)]:
        names = [job.scan.name for job in study.plan(outcomes, modality, jobs.Settings(space.folder, 4, None))]
        made = {
            name: records.Record("k", "", "cohortcast", figures | ({"fit": 0.5} if name in poor else {}))
            for name in names
        }
        study.judge(outcomes, modality, made)
    return outcomes


def quality(space, **settings):
    return tables.quality_table(judged(space, **settings), own_reference=False).set_index("scan")


@pytest.fixture
def nifti(tmp_path):
    def written(values=None, sform=(FIVE, 1), qform=(None, 0), unit="mm"):
        image = nib.Nifti1Image(np.arange(8000.0).reshape(20, 20, 20) if values is None else values, None)
        image.header.set_sform(*sform), image.header.set_qform(*qform), image.header.set_xyzt_units(unit)
        nib.save(image, tmp_path / "a.nii.gz")
        return tmp_path / "a.nii.gz"

    return written


def test_a_header_places_the_scan_or_it_is_refused(nifti):
    assert read_scan(nifti(sform=(FIVE, 0), qform=(FLIP @ FIVE, 1))).affine[0, 0] == -5
    assert read_scan(nifti(sform=(np.diag([0.005] * 3 + [1]), 1), unit="meter")).affine == pytest.approx(FIVE)
    for settings, message in [
        ({"sform": (FIVE, 0)}, "left and right are unknown"),
        ({"qform": (FLIP @ FIVE, 1)}, "disagree on left and right"),
        ({"sform": (np.eye(4), 1)}, "20 x 20 x 20 mm"),
        ({"values": np.full((20, 20, 20), np.nan)}, "blank"),
        ({"values": np.eye(20)}, "must be 3-D"),
    ]:
        with pytest.raises(ScanError, match=message):
            read_scan(nifti(**settings))
    (path := nifti()).write_bytes(path.read_bytes()[:-500])
    with pytest.raises(ScanError, match="cannot be read"):
        read_scan(path)


def test_frames_are_averaged_by_their_durations(nifti):
    path = nifti(np.arange(8.0).reshape(2, 2, 2, 1) * [1, 5])
    assert [read_image(path, durations).values[0, 0, 1] for durations in (None, [300, 100])] == [3, 2]
    with pytest.raises(ScanError, match="2 frames"):
        read_image(path, [1, 1, 1])


def test_only_plain_t1_and_fdg_are_taken(space):
    for suffix in (
        "T1w",
        "ce-gad_T1w",
        "trc-18FAV45_pet",
        "trc-18FFDG_pet",
        "trc-FDG_rec-nacstat_pet",
        "run-1_pet",
        "pet",
    ):
        add(space, 1, "a", suffix)
    space.write("bids/run-1_pet.json", json.dumps({"TracerName": "[18F]FDG", "FrameDuration": [60, 30]}))
    space.write("bids/sub-2/anat/sub-3_T1w.nii", "")
    found = {scan.name.removeprefix("sub-1_ses-a_"): scan for scan in list_scans(space.folder / "bids")}
    assert list(found) == ["T1w", "sub-2/anat/sub-3_T1w.nii", "run-1_pet", "trc-18FFDG_pet"]
    assert found["run-1_pet"].durations == [60, 30] and "different people" in found["sub-2/anat/sub-3_T1w.nii"].problem


@pytest.mark.parametrize(
    ("sessions", "baseline", "expected"),
    [
        ("a:M000 a:M012 b:M006", [], "a:M000"),
        ("a:10 a:2 b:10", [], "a:2"),
        ("a:bl a:fu b:fu", [], "a:bl"),
        ("a:d0030 a:d0400 b:d0700", [], "a:d0030"),
        ("a:20200105 a:20190301 b:20220101", [], "a:20190301 b:20220101"),
        ("a:bl a:v1 b:v1", [], "a:bl"),
        ("a:bl b:01 b:02 c:02 d:V1 e:M000 f: g:w2", [], "a:bl b:01 d:V1 e:M000 f:"),
        ("a:mri b:mri", [], "a:mri b:mri"),
        ("a: b:", [], "a: b:"),
        ("a:pre a:post", [], ""),
        ("a:pre a:post", ["ses-pre"], "a:pre"),
    ],
)
def test_a_study_gets_no_scan_from_after_the_baseline(space, sessions, baseline, expected):
    for own in sessions.split():
        add(space, *own.split(":"))
    chosen = quality(space, baseline=baseline).query("in_maps")
    assert [f"{row.participant_id[4:]}:{row.session}" for row in chosen.itertuples()] == expected.split()


def test_a_visit_with_no_scan_is_still_the_baseline_and_volumes_join_their_visit(space):
    for person, dates in [(1, ("2020-01-10", "2019-01-10")), (2, ("2019-01-10", "2020-01-10"))]:
        rows = "session_id\tacq_time\tMMSE\nses-x\t{}\t28\nses-y\t{}\t25\n".format(*dates)
        space.write(f"bids/sub-{person}/sub-{person}_sessions.tsv", rows)
        add(space, person, "y")
    assert list(quality(space)["in_maps"]) == [True, False]
    tables.write_tables(space.folder, {"volumes.csv": tables.volumes_table(judged(space))})
    space.ingest("bids", "bids")
    space.ingest(space.folder / "volumes.toml", "volumes.csv")
    grey = "SELECT round(month), value FROM markers WHERE marker = 'grey_matter' ORDER BY participant_id"
    assert space.rows(grey) == [(0, 6e5), (12, 6e5)] and space.one("SELECT count(icv) FROM timepoints") == 0
    space.table((space.folder / "volumes.csv").read_text())
    assert space.visits("mmse, icv, whole_brain") == [(25, 1.4e6, 1.1e6), *[(28, None, None)] * 2, (25, 1.4e6, 1.1e6)]


def test_a_pet_takes_the_nearest_good_t1_and_never_a_later_one_for_the_baseline(space):
    for person, t1s, pet in [(1, "M000 M024", "M018"), (2, "M006", "M000"), (3, "M000", "M036"), (4, "", "M000")]:
        for session in t1s.split():
            add(space, person, session)
        add(space, person, pet, "trc-FDG_pet")
    for suffix in ("run-1_T1w", "run-2_T1w", "trc-FDG_pet"):
        add(space, 5, "M000", suffix)
    found = quality(space, poor=["sub-5_ses-M000_run-1_T1w"])
    pets = found[found["modality"] == "fdg"]
    assert list(pets["status"]) == ["passed", "flagged", "flagged", "failed", "passed"]
    assert list(pets["t1"].iloc[[0, 4]]) == ["sub-1_ses-M024_T1w", "sub-5_ses-M000_run-2_T1w"]
    assert list(found.query("in_maps and participant_id == 'sub-5'").index.str[15:]) == ["run-2_T1w", "trc-FDG_pet"]


def test_a_review_overrules_and_no_later_scan_stands_in(space):
    for person, session in [(1, "M000"), (1, "M012"), (2, "M000"), (3, "M000")]:
        add(space, person, session)
    add(space, 4, "M000").write_text(add(space, 3, "M000").read_text())
    poor = ["sub-1_ses-M000_T1w"]
    assert list(quality(space, poor=poor).query("in_maps")["participant_id"]) == ["sub-2"]
    space.write("review.csv", f"scan,decision\n{poor[0]},Keep\nsub-2_ses-M000_T1w,exclude\n")
    assert list(quality(space, poor=poor).query("in_maps").index) == poor
    space.write("review.csv", "scan,decision\nsub-2_ses-M000_T1,exclude\n")
    with pytest.raises(UserError, match="Did you mean 'sub-2_ses-M000_T1w'"):
        quality(space)


@pytest.mark.parametrize(("size", "expected"), [(4, []), (30, [1, 2])])
def test_outliers_need_a_large_study_and_atrophy_is_none(size, expected):
    figures = pd.DataFrame([T1] * size)
    figures.loc[0, ["whole_brain", "fit", "grey_share"]] = 0.7e6, 0.77, 0.47
    figures.loc[1, "fit"], figures.loc[2, "grey_share"], figures.loc[3, "fit"] = 0.7, 0.68, 0.95
    assert [scan for scan, found in doubts("t1", figures).items() if found] == expected


def test_a_scan_that_kills_its_worker_fails_alone(space):
    def work(_, job):
        return os._exit(1) if "sub-2" in job.scan.name else (job.scan.name, records.Record("k"))

    for person in "123":
        add(space, person, "")
    due = [jobs.Job(scan, "k") for scan in list_scans(space.folder / "bids")]
    with closing(
        jobs._outliving_workers(lambda some: run_tasks(work, None, some, 1, isolated=True), due, 1)
    ) as results:
        assert [(name[4], "died" in record.error) for name, record in results] == [
            ("1", False),
            ("2", True),
            ("3", False),
        ]


def test_without_the_extra_it_says_what_to_install(space):
    script = "import sys; sys.modules['ants'] = sys.modules['nilearn'] = None; from cohortcast.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script, "preprocess", "a", "b"], capture_output=True, text=True)
    assert result.returncode == 1 and '".[images]"' in result.stderr and "Traceback" not in result.stderr
