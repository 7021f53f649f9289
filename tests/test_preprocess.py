"""Raw scans to maps, on the Colin27 head with coarse voxels. benchmarks/preprocessing.py measures the default."""

import shutil
import subprocess
import sys
from importlib.util import find_spec
from unittest.mock import Mock

import heads
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from heads import colin, region, rescanned, save, voxels
from matplotlib.image import imread
from nibabel.processing import smooth_image
from support import COMMAND, Workspace, wait_until

import cohortcast
from cohortcast.imaging.finding import describe_maps, find_images
from cohortcast.imaging.scans import jobs
from cohortcast.reporting.methods import methods_paragraph

pytestmark = pytest.mark.skipif(
    not find_spec("ants") or not (heads.TEMPLATES / "ch2.nii.gz").exists(),
    reason="needs the extra `images` and Debian's mricron-data",
)
SIZE = 0.92


class Scanned(Workspace):
    def preprocess(self, out="out", **settings):
        return cohortcast.preprocess(self.folder / "bids", self.folder / out, voxel_size=4, workers=1, **settings)

    def image(self, person, ending="label-GM_probseg"):
        (path,) = self.folder.glob(f"out/scans/sub-{person}_*/*{ending}.nii.gz")
        return nib.load(path)

    def inputs(self):
        return {path: path.stat().st_mtime_ns for path in (self.folder / "bids").rglob("*")}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    """Killed after its first scan, and resumed. Do not write to it."""
    space = Scanned(tmp_path_factory.mktemp("scanned"))
    bids, (smaller, space.lost) = space.folder / "bids", heads.hippocampal_loss(colin(), 0.6)
    save(colin(), bids, 1)
    pose = {"tilt": (22, -6, 9), "shift": (90, -200, 40), "axes": "PIL", "size": SIZE}
    save(rescanned(smaller, **pose, spacing=(2, 1.5, 1.5), shading=0.3, noise=0.05, gain=700), bids, 2)
    save(nib.Nifti1Image(voxels(colin())[::2, ::2, ::-2], np.diag([2, 2, 2, 1])), bids, "3upturned")
    save(
        heads.pet(heads.true_suvr(0.6), 2, tilt=(-15, 0, 8), shift=(0, 0, 400), axes="LPS", size=SIZE),
        bids,
        2,
        "trc-FDG_pet",
    )
    space.write("bids/sub-4/anat/sub-4_T1w.nii", "not an image")
    space.before = space.inputs()
    with subprocess.Popen(
        [*COMMAND, "preprocess", "bids", "out", "--voxel-size", "4", "--workers", "1"], cwd=space.folder
    ) as killed:
        wait_until(lambda: (space.folder / "out/scans/sub-1_T1w").exists() or killed.poll() is not None)
        killed.kill()
    with pytest.raises(cohortcast.UserError, match="has not finished"):
        find_images(space.folder / "out", "c", pd.MultiIndex.from_tuples([("c", "1")]), [])
    space.result = space.preprocess()
    space.quality = space.result.quality.set_index("scan")
    return space


@pytest.fixture
def again(done, tmp_path):
    return Scanned(shutil.copytree(done.folder, tmp_path / "moved"))


def test_it_resumes_names_what_failed_and_leaves_the_input_alone(done):
    assert done.result.processed == 4 and done.inputs() == done.before
    assert list(done.quality["status"]) == ["passed", "passed", "passed", "failed", "failed"]
    assert "sub-3upturned_T1w failed: No brain" in str(done.result) and "sub-4_T1w failed" in str(done.result)
    assert not list(done.folder.glob("out/scans/.draft*"))


def test_the_mask_agrees_with_the_published_one(done):
    assert heads.dice(voxels(done.image(1, "brain_mask")) > 0, voxels(heads.load("ch2bet")) > 0) > 0.93


def test_another_pose_and_scanner_give_the_same_map_at_the_heads_own_size(done):
    first, second = done.image(1), done.image(2)
    assert heads.agreement(first, second) > 0.95
    assert voxels(second).sum() / voxels(first).sum() == pytest.approx(SIZE**3, rel=0.03)
    assert voxels(second).sum() * 4**3 == pytest.approx(done.quality.loc["sub-2_T1w", "grey_matter"], rel=0.03)


def test_hippocampal_loss_is_found_on_its_own_side(done):
    first, second = done.image(1), done.image(2)
    lost = (voxels(first) - voxels(second) / SIZE**3) * 4**3
    left, right = (
        lost[heads.on_grid_of(first, heads.near(region(labels), 5))].sum()
        for labels in (heads.LEFT_HIPPOCAMPUS, heads.RIGHT_HIPPOCAMPUS)
    )
    # Voxels of 4 mm show only part of the loss.
    assert left - abs(right) > 0.15 * done.lost


def test_the_suvr_of_a_phantom(done):
    found, truth = done.image(2, "suvr-pons_mask-brain_map"), voxels(smooth_image(heads.true_suvr(0.6), 6))

    def means(labels):
        own = region(list(labels)) & (voxels(heads.load("ch2bet")) > 0)
        return voxels(found)[heads.on_grid_of(found, own) & (voxels(found) > 0)].mean(), truth[own].mean()

    assert np.divide(*means(range(1, 117))) == pytest.approx(1, abs=0.05)
    assert means(heads.LEFT_PARIETAL)[0] < 0.75 * means([62, 64, 66])[0]


def test_the_contact_sheet_shows_brains_and_nothing_of_what_failed(done):
    page = (done.folder / "out/quality.html").read_text()
    assert page.count("<img") == 3 and 'src="scans/sub-1_T1w/slices.png"' in page
    assert [path.name for path in done.folder.glob("out/scans/sub-3*/*")] == ["record.json"]
    lit = [imread(path)[:, :300, :3].any(2) for path in done.folder.glob("out/scans/*/slices.png")]
    # Whatever the head, only the template's brain is lit.
    assert min(heads.dice(lit[0], other) for other in lit) > 0.97 and not lit[0][-25:, 90:127].any()


def test_conversion_takes_the_folder_or_its_table(done):
    people = pd.MultiIndex.from_product([["c"], ["1", "2", "4"]])
    found = find_images(done.folder / "out", "c", people, [])
    assert found == find_images(done.folder / "out/maps.csv", "c", people, [])
    assert {name: [who for _, who in paths] for name, paths in found.items()} == {"t1": ["1", "2"], "fdg": ["2"]}
    assert found["t1"]["c", "1"].samefile(done.image(1).get_filename())


def test_a_studys_methods_say_that_the_maps_are_not_the_papers(done):
    ours = describe_maps(find_images(done.folder / "out", "c", pd.MultiIndex.from_tuples([("c", "2")]), []), 4)
    settings = {"cohort": "c", "horizons": [], "features": [], "splits": 2, "test": [], "images": ["t1"], "smooth": 4}
    run = {"kind": "conversion", "run": "r", "package_versions": "{}", "simulated": True, "seed": 0}
    for maps, said in [(ours, True), ({"t1": "space-Ixi549Space modulated-on"}, False)]:
        assert ("DARTEL" in methods_paragraph(run | {"settings": settings | {"maps": maps}})) == said


def test_a_mistaken_setting_that_is_interrupted_loses_no_map(again, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jobs, "run_tasks", Mock(side_effect=KeyboardInterrupt))
        cohortcast.preprocess(again.folder / "bids", again.folder / "out", voxel_size=3)
    assert again.preprocess().processed == 0


def test_only_what_changed_is_done_again(again):
    assert again.preprocess().processed == 0
    (again.folder / "bids/sub-1/anat/sub-1_T1w.nii.gz").unlink()
    again.write("bids/sub-2/anat/sub-2_T1w.nii.gz", "broken now")
    result = again.preprocess()
    assert result.processed == 1 and result.maps.empty and result.volumes.empty
    assert not list(again.folder.glob("out/scans/*/*.nii.gz"))


def test_a_reference_of_ones_own(again):
    nib.save(colin(cerebellum := region(list(range(91, 117)))), mask := again.folder / "mask.nii")
    assert again.preprocess(reference=mask).processed == 1
    found = again.image(2, "suvr-custom_mask-brain_map")
    assert voxels(found)[heads.on_grid_of(found, cerebellum) & (voxels(found) > 0)].mean() == pytest.approx(1, abs=0.03)
    with pytest.raises(cohortcast.UserError, match="several labels"):
        again.preprocess(reference=heads.TEMPLATES / "aal.nii.gz")


def test_folders_that_would_lose_something_are_refused(again):
    again.write("mine/maps.csv", "")
    for out, message in [("bids/derivatives/x", "never written to"), ("mine", "did not write")]:
        with pytest.raises(cohortcast.UserError, match=message):
            again.preprocess(out)
    for person in ("1", "2"):
        shutil.rmtree(again.folder / f"bids/sub-{person}")
    with pytest.raises(cohortcast.UserError, match="Most scans"):
        again.preprocess()
    assert (again.folder / "out/maps.csv").exists() and "ants" not in sys.modules
