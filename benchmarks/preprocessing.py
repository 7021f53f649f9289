"""How right and how fast `preprocess` is, on Colin27 and on scans made from it.

    python benchmarks/preprocessing.py [copies] [atrophy] [pet] [study] [speed] [--heads T1.nii.gz ...]

It needs the extras `images` and `benchmarks`, and Debian's mricron-data. It takes about 20 minutes on one core.
"""

import argparse
import os
import resource
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from common import COMMAND, measured, scratch_folder, show
from nibabel.processing import smooth_image
from scipy import ndimage

import cohortcast

# isort: split
import heads
from heads import colin, region, rescanned, save, voxels

COPIES = {
    "tilted 25°, shifted 17 cm, sagittal": {"tilt": (25, -8, 10), "shift": (80, -150, 40), "axes": "PIL"},
    "shaded, 5% noise, x 1000": {"shading": 0.4, "noise": 0.05, "gain": 1000, "axes": "LAS"},
    "all of those, 10% smaller, 1.2 mm": {"tilt": (-20, 10, -12), "shift": (-300, 20, 90), "axes": "LIA", "size": 0.9}
    | {"shading": 0.3, "noise": 0.08, "gain": 0.001, "spacing": (1.2, 1, 1), "seed": 1},
}
LOBES = {
    "planted (left parietal)": heads.LEFT_PARIETAL,
    "right parietal": [62, 64, 66],
    "frontal": range(3, 17),
    "temporal": range(81, 91),
    "occipital": range(43, 55),
    "precuneus, posterior cingulate": [35, 36, 67, 68],
    "basal ganglia, thalamus": range(71, 79),
    "cerebellum": range(91, 117),
}


class Study:
    """A BIDS folder that grows, and what `preprocess` makes of it."""

    def __init__(self, folder: Path) -> None:
        self.bids, self.out = folder / "bids", folder / "out"
        save(colin(), self.bids, "colin")

    def run(self, **t1s: nib.Nifti1Image) -> pd.DataFrame:
        for person, image in t1s.items():
            save(image, self.bids, person)
        quality = cohortcast.preprocess(self.bids, self.out, workers=1).quality
        return quality.set_index(["modality", quality["participant_id"].str.removeprefix("sub-")]).sort_index()

    def file(self, person: str, ending: str = "label-GM_probseg.nii.gz") -> Path:
        (path,) = self.out.glob(f"scans/sub-{person}_*/*{ending}")
        return path

    def map(self, person: str, ending: str = "label-GM_probseg.nii.gz") -> nib.Nifti1Image:
        return nib.load(self.file(person, ending))


def millilitres(image: nib.Nifti1Image, where: object = ...) -> float:
    return float(voxels(image)[where].sum(dtype=float) * np.prod(image.header.get_zooms()) / 1000)


def copies(study: Study, others: list[Path]) -> None:
    rows, published = [], voxels(heads.load("ch2bet")) > 0
    cases = [("Colin27", "colin", colin(), name, changes) for name, changes in COPIES.items()]
    for number, path in enumerate(others):
        head = nib.squeeze_image(nib.load(path))
        study.run(**{f"head{number}": head})
        name, changes = list(COPIES.items())[-1]
        cases.append((path.name, f"head{number}", head, name, changes | {"size": 0.95}))
    cases.append(("Colin27", "colin", colin(voxels(colin()) * heads.near(published, 3)), "skull stripped", {}))
    cases.append(("Colin27", "colin", heads.load("ch2bet"), "as published with no skull", {}))
    for number, (title, person, head, name, changes) in enumerate(cases):
        t1s = study.run(**{(copy := f"copy{number}"): rescanned(head, **changes)}).loc["t1"]
        original, found = study.map(person), study.map(copy)
        rows.append(
            {"head": title, "copy": name.replace("10%", f"{1 - changes.get('size', 1):.0%}")}
            | {"r": f"{heads.agreement(original, found):.3f}", "status": t1s.loc[copy, "status"]}
            | {"map / own grey matter": f"{1000 * millilitres(found) / t1s.loc[copy, 'grey_matter']:.3f}"}
            | {"map / original's": f"{millilitres(found) / millilitres(original) / changes.get('size', 1) ** 3:.3f}"}
        )
    show("Copies of one head; the original's grey matter is scaled to the copy's size", rows)
    masks = {"Colin27": (study.map("colin", "brain_mask.nii.gz"), published)}
    for number, path in enumerate(others):
        if (known := path.with_name(path.name.replace(".nii", "_mask.nii"))).exists():
            masks[path.name] = study.map(f"head{number}", "brain_mask.nii.gz"), voxels(nib.load(known)).squeeze() > 0
    show("Brain masks", [{"head": name, "Dice": heads.dice(voxels(a) > 0, b)} for name, (a, b) in masks.items()])
    for number in range(len(others)):
        agreement = heads.agreement(study.map("colin"), study.map(f"head{number}"))
        print(f"Another person's map against Colin27's: r {agreement:.2f}")


def atrophy(study: Study, _: list[Path]) -> None:
    smaller, lost = heads.hippocampal_loss(colin(), 0.3)
    wider, gained = heads.wider_ventricles(colin(), 7)
    scanner = {"tilt": (12, 4, -6), "shading": 0.2, "noise": 0.04, "axes": "LPS"}
    planted = {"before": colin(), "smaller": smaller, "wider": wider, "shrunk": heads.shrunk_brain(colin(), 0.94)}
    scans = {name: rescanned(head, **scanner, seed=seed) for seed, (name, head) in enumerate(planted.items())}
    t1s, rows = study.run(**scans).loc["t1"], []
    for name, person, tissue, place, truth in [
        ("left hippocampus", "smaller", "GM", region(heads.LEFT_HIPPOCAMPUS), -lost),
        ("left hippocampus", "smaller", "CSF", region(heads.LEFT_HIPPOCAMPUS), lost),
        ("right hippocampus", "smaller", "GM", region(heads.RIGHT_HIPPOCAMPUS), 0),
        ("lateral ventricles", "wider", "CSF", heads.lateral_ventricles(), gained),
    ]:
        before, after = (study.map(own, f"label-{tissue}_probseg.nii.gz") for own in ("before", person))
        change = nib.Nifti1Image(voxels(after) - voxels(before), after.affine)
        peak = (np.sign(truth) * voxels(smooth_image(change, 4))).argmax()
        distance = ndimage.distance_transform_edt(~heads.on_grid_of(change, place), change.header.get_zooms())
        rows.append(
            {"region": name, "map": tissue, "planted ml": truth / 1000}
            | {"found within 5 mm": millilitres(change, distance <= 5)}
            | {"mm to the map's largest change": distance.flat[peak] if truth else np.nan}
            | {"status": t1s.loc[person, "status"]}
        )
    show("Planted change", rows)
    ratios = t1s.loc["shrunk", ["whole_brain", "icv"]] / t1s.loc["before", ["whole_brain", "icv"]]
    show(
        f"A brain shrunk to {0.94**3:.3f} in the same skull",
        [ratios.to_dict() | {"status": t1s.loc["shrunk", "status"]}],
    )


def pet(study: Study, _: list[Path]) -> None:
    from cohortcast.imaging.normalising.anatomy import Anatomy
    from cohortcast.imaging.normalising.grids import Grid, Image, transformed

    uptake = heads.true_suvr(0.7)
    scan = heads.pet(uptake, frames=4, tilt=(-20, 5, 8), shift=(30, 40, -500), axes="LPS")
    save(scan, study.bids, "colin", "trc-18FFDG_pet")
    study.run()
    found, truth, rows = study.map("colin", "map.nii.gz"), voxels(smooth_image(uptake, 6)), []
    anatomy = Anatomy.read(study.file("colin", "anatomy.npz"))
    in_colin = transformed(anatomy.to_scan, anatomy.warp.points(Grid(found.shape, found.affine)))
    for name, labels in LOBES.items():
        own = region(list(labels)) & (voxels(heads.load("ch2bet")) > 0)
        places = Image(own.astype(np.float32), colin().affine).at(in_colin) > 0.5, heads.on_grid_of(found, own)
        warped, unmoved = (
            voxels(found)[place & (voxels(found) > 0)].mean() / truth[own].mean() - 1 for place in places
        )
        rows.append(
            {"region": name, "true SUVR": float(truth[own].mean())}
            | {"error, region warped with the T1": f"{warped:+.1%}", "error, region left in place": f"{unmoved:+.1%}"}
        )
    show("A PET phantom, at the scanner's resolution of 6 mm", rows)


def study(_: Study, __: list[Path], people: int = 20) -> None:
    random, visits = np.random.default_rng(0), []
    with scratch_folder() as folder:
        for number in range(people):
            converts = number % 2
            share = random.uniform(0.2, 0.45) if converts else random.uniform(0, 0.1)
            head, _lost = heads.hippocampal_loss(colin(), share)
            uptake = heads.true_suvr(random.uniform(0.7, 0.85) if converts else random.uniform(0.95, 1))
            head, uptake = heads.another_person([head, uptake], number)
            own = {"size": random.uniform(0.9, 0.95), "seed": number, "axes": random.choice(["RAS", "LPS", "PIL"])}
            poses = [own | {"tilt": random.normal(0, (10, 4, 4)), "shift": random.normal(0, 40, 3)} for _ in "tp"]
            save(rescanned(head, shading=0.2, noise=0.04, **poses[0]), folder / "bids", number, session="M000")
            save(heads.pet(uptake, **poses[1]), folder / "bids", number, "trc-18FFDG_pet", "M000")
            visits += [(number, 0, "MCI", 70), (number, 36, "DEM" if converts else "MCI", 73)]
        columns = ["participant_id", "month", "diagnosis", "age"]
        pd.DataFrame(visits, columns=columns).to_csv(folder / "v.csv", index=False)
        cohortcast.ingest("table", folder / "v.csv", "c", simulated=True, db=folder / "cohortcast.duckdb")
        command = [*COMMAND, "preprocess", "bids", "out", "--workers", "1"]
        times = [
            timed(f"{people} T1 and {people} FDG scans", command, folder),
            timed("The same again", command, folder),
        ]
        print(pd.read_csv(folder / "out/quality.csv").value_counts(["modality", "status"]).to_string())
        conversion = ["conversion", "--cohort", "c", "--features", "age", "--images", "out", "--smooth", "4"]
        measured([*COMMAND, *conversion, "--splits", "50", "--run", "r", "--workers", "1"], folder)
        summary = cohortcast.query("FROM conversion_summary WHERE model = 'svm'", db=folder / "cohortcast.duckdb")
        rows = []
        for modality, labels in [("t1", heads.LEFT_HIPPOCAMPUS), ("fdg", heads.LEFT_PARIETAL)]:
            weights = nib.load(next(folder.glob(f"r-maps/{modality}*_svm_*")))
            place, values = heads.on_grid_of(weights, heads.near(region(labels), 5)), voxels(weights).ravel()
            rows.append(
                {"maps": modality, "AUC": summary.loc[summary["features"].str.startswith(modality), "auc"].item()}
                | {"of the 200 lowest weights, within 5 mm of the region": place.flat[values.argsort()[:200]].mean()}
                | {"by chance": place.sum() / (values != 0).sum()}
            )
    show(f"A study of {people} people", rows)
    show("Its preprocessing", times)


def timed(name: str, command: list, folder: Path) -> dict:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    _, memory, _ = measured(command, folder)
    return {"work": name, "core-seconds": spent() - before, "GB": memory}


def speed(_: Study, others: list[Path]) -> None:
    rows, call = [], "import cohortcast; cohortcast.preprocess('bids', 'again', workers=1)"
    for number, path in enumerate([heads.TEMPLATES / "ch2.nii.gz", *others]):
        with scratch_folder() as folder:
            save(nib.load(path), folder / "bids", "1")
            rows.append(timed(f"{path.name}, command", [*COMMAND, "preprocess", "bids", "out"], folder))
            if not number:
                rows.append(timed(f"{path.name}, Python", [sys.executable, "-c", call], folder))
                plain = [sys.executable, Path(__file__).resolve(), "--plain", path]
                rows.append(timed(f"{path.name}, ANTs' usual steps", plain, folder))
    show("One T1, with start-up", rows)


def plain_ants(path: Path) -> None:
    """The baseline: N4, an affine brain mask, SyN, Atropos and modulation, at 1.5 mm and with ANTs' defaults."""
    import ants
    from nilearn import datasets

    def coarse(image: nib.Nifti1Image) -> ants.ANTsImage:
        nib.save(image, "image.nii")
        return ants.resample_image(ants.image_read("image.nii"), (1.5,) * 3)

    template, grey, white = (coarse(getattr(datasets, f"load_mni152_{n}template")()) for n in ("", "gm_", "wm_"))
    head, brain = ants.n4_bias_field_correction(coarse(nib.load(path))), template > 0.2
    affine = ants.registration(template, head, "Affine")["fwdtransforms"]
    mask = ants.apply_transforms(head, brain, affine, "nearestNeighbor", whichtoinvert=[True])
    warp = ants.registration(template, head * mask, "SyN")
    priors = [
        ants.apply_transforms(head, own, warp["invtransforms"])
        for own in (brain * (grey * -1 - white + 1), grey, white)
    ]
    tissue = ants.atropos(head, mask, i=priors, m="[0.2,1x1x1]", c="[5,0]")["probabilityimages"][1]
    growth = ants.create_jacobian_determinant_image(template, warp["fwdtransforms"][0])
    ants.image_write(ants.apply_transforms(template, tissue, warp["fwdtransforms"]) * growth, "grey.nii.gz")


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS="1")
    parts = {part.__name__: part for part in (copies, atrophy, pet, study, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--heads", nargs="+", type=Path, default=[], help="More T1 scans; NAME_mask.nii.gz is NAME's.")
    parser.add_argument("--plain", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.plain:
        sys.exit(plain_ants(arguments.plain))
    with scratch_folder() as scratch:
        grown = Study(scratch)
        for name in arguments.parts:
            parts[name](grown, arguments.heads)
