"""Which maps a conversion study takes from a CAPS folder or a table."""

import logging

import pandas as pd
import pytest

from cohortcast import UserError
from cohortcast.imaging.finding import describe_maps, find_images

T1 = "t1/spm/dartel/group-{}/x_T1w_segm-graymatter_space-Ixi549Space_{}_probability.nii.gz"
FDG = "pet/preprocessing/group-{}/x_trc-18FFDG_pet_space-Ixi549Space_{}_pet.nii.gz"
# What Clinica writes by default.
DEFAULT = [
    *(T1.format("a", kind) for kind in ("modulated-on", "modulated-on_fwhm-8mm")),
    *(FDG.format("a", f"suvr-pons{kind}") for kind in ("", "_mask-brain", "_mask-brain_fwhm-8mm")),
]


@pytest.fixture
def find(tmp_path):
    def found(subjects, words=(), ids=("7", "8"), **arguments):
        for subject, names in subjects.items():
            for path in (tmp_path / "subjects" / subject / "ses-M000" / name for name in names):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        return find_images(tmp_path, "c", pd.MultiIndex.from_product([["c"], ids]), list(words), **arguments)

    return found


@pytest.fixture
def said(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("cohortcast"), "handlers", [caplog.handler])
    return caplog


@pytest.mark.parametrize(
    ("words", "t1", "fdg"),
    [
        ([], 0, 3),
        (["!fwhm"], 0, 3),
        (["modulated-on", "!fwhm"], 0, 3),
        (["fwhm-8mm"], 1, 4),
        (["!mask"], 0, 2),
        (["pons", "group-a"], 0, 3),
    ],
)
def test_each_modality_gets_one_of_clinicas_default_maps(find, words, t1, fdg):
    found = find({"sub-7": DEFAULT, "sub-ADNI999S0008": DEFAULT}, words)
    for modality, expected in [("t1", DEFAULT[t1]), ("fdg", DEFAULT[fdg])]:
        assert [found[modality]["c", id_].as_posix().partition("ses-M000/")[2] for id_ in "78"] == [expected] * 2


def test_the_papers_processing_is_preferred_and_named(find):
    others = [T1.format("a", "modulated-off"), *(FDG.format("a", k) for k in ("pvc-rbv_suvr-pons", "suvr-pons2"))]
    assert describe_maps(find({"sub-7": others + DEFAULT}), 4) == {
        "t1": "space-Ixi549Space modulated-on",
        "fdg": "space-Ixi549Space suvr-pons mask-brain",
    }


@pytest.mark.parametrize(
    ("more", "words", "message"),
    [
        ([T1.format("b", "modulated-on_fwhm-8mm")], [], "several t1 maps: group-a.*group-b"),
        ([T1.format("b", "modulated-on")], ["group-b"], "leaves no fdg map"),
        ([T1.format("a", "modulated-on_fwhm-4mm")], ["4mm"], "leaves no fdg map"),
        ([], ["!pet"], "leaves no fdg map"),
        ([], ["modulated-off"], "No baseline map's path holds 'modulated-off'"),
        ([DEFAULT[0].replace("x_", "x_run-02_")], [], "sub-7 has several t1 maps"),
    ],
)
def test_an_open_choice_or_a_lost_modality_is_refused(find, more, words, message):
    with pytest.raises(UserError, match=message):
        find({"sub-7": DEFAULT + more}, words)


def test_a_modality_that_is_not_wanted_needs_no_choice(find):
    assert list(find({"sub-7": [*DEFAULT, FDG.format("b", "suvr-pons")]}, wanted=["t1"])) == ["t1"]


def test_peoples_maps_are_never_of_different_kinds(find, said):
    assert list(find({"sub-7": DEFAULT[:2], "sub-8": DEFAULT[1:2]})["t1"]) == [("c", "7")]
    assert "only other t1 maps" in said.text and "sub-8" in said.text
    with pytest.raises(UserError, match="several t1 maps"):
        find({"sub-9": [T1.format("b", "modulated-on")]}, ids=["7", "9"])


def test_maps_are_not_smoothed_twice(find):
    smoothed = find({"sub-7": DEFAULT}, ["fwhm"])
    assert "fwhm-8mm" in describe_maps(smoothed, 0)["t1"]
    with pytest.raises(UserError, match="smoothed already"):
        describe_maps(smoothed, 4)


def test_a_label_is_an_id_without_its_punctuation_but_no_other_spelling(find):
    assert list(find({"sub-P017": DEFAULT}, ids=["P-017"])["t1"]) == [("c", "P-017")]
    with pytest.raises(UserError, match="'c:007', where the database has 'c:7'"):
        find({"sub-007": DEFAULT}, ids=["P-017", "7"])


def test_the_rows_of_a_table_are_all_accounted_for(tmp_path, said):
    def found(rows, words=()):
        (tmp_path / "maps.csv").write_text("participant_id,t1,fdg\n" + rows)
        return find_images(tmp_path / "maps.csv", "c", pd.MultiIndex.from_product([["c"], ["7", "P8"]]), list(words))

    assert found("7,a.nii,\n99,b.nii,\n") == {"t1": {("c", "7"): tmp_path / "a.nii"}} and "c:99" in said.text
    for rows, message in [
        ("7,a.nii,\np8,b.nii,\n", "where the database has 'c:P8'"),
        ("7.0,a.nii,\nP8,b.nii,\n", "where the database has 'c:7'"),
        ("7,a.nii,\n99,,b.nii\n", "No fdg map"),
        ("7,a.nii,\nP8,a.nii,\n", "line 3: a.nii is listed twice"),
    ]:
        with pytest.raises(UserError, match=message):
            found(rows)
    with pytest.raises(UserError, match="is a table"):
        found("7,a.nii,\n", ["!fwhm"])
