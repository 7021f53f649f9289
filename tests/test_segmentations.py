"""FastSurfer, SynthSeg, the longitudinal stream and regions on request, on made-up files and FreeSurfer's real ones."""

import pandas as pd
import pytest

import cohortcast
from cohortcast.etl.registry import MAPPINGS


def aseg(left, program="cvs_version 7.4.1", icv=1.5e6, more=""):
    measure = f"# Measure EstimatedTotalIntraCranialVol, eTIV, Estimated, {icv}, mm^3\n" * bool(icv)
    head = f"# {program}\n{measure}# ColHeaders Index SegId NVoxels Volume_mm3 StructName\n"
    return f"{head}1 17 9 {left} Left-Hippocampus\n2 53 9 3000 Right-Hippocampus\n{more}"


def cortex(fusiform, regions=31):
    others = "".join(f"region{n} 1 1 1 2\n" for n in range(regions - 1))
    return f"# ColHeaders StructName NumVert SurfArea GrayVol ThickAvg\nfusiform 1 2 {fusiform} 2.5\n{others}"


def listing(*scans):
    return "scan,participant_id,month,scanner\n" + "".join(f"{s},a,{24 * n},M{n}\n" for n, s in enumerate(scans))


DEEP = "thalamus,caudate,putamen,pallidum,amygdala,accumbens area,ventral DC,cerebellum cortex,cerebellum white matter"
PAIRED = {"hippocampus": 3300, "lateral ventricle": 9000, "inferior lateral ventricle": 500}
PAIRED |= {"cerebral cortex": 250_000, "cerebral white matter": 200_000} | dict.fromkeys(DEEP.split(","), 1000)
SYNTHSEG = {"total intracranial": 1.6e6} | {f"{s} {name}": v for s in ("left", "right") for name, v in PAIRED.items()}
FAST = "FastSurfer_version 2.3.0"


def synthseg(*scans):
    return pd.DataFrame(SYNTHSEG, pd.Index(scans, name="subject")).reset_index().iloc[:, ::-1].to_csv(index=False)


def test_each_scan_has_one_programs_volumes_and_names_it(space):
    space.table("participant_id,month,mmse\na,0,29\n")
    labelled = "3 1007 9 7000 ctx-lh-fusiform\n4 2007 9 7100 ctx-rh-fusiform\n"
    files = {
        "scans.csv": listing("full", "old", "seg", "syn", "both", "long", "clinical"),
        "full/stats/aseg.stats": aseg(3100, FAST),
        "full/stats/aseg+DKT.stats": aseg(9999, FAST, more=labelled),
        "old/stats/aseg.stats": aseg(3200),
        **{f"{s}/stats/{h}h.aparc.DKTatlas.mapped.stats": cortex(9000) for s in ("full", "old") for h in "lr"},
        "seg/stats/aseg+DKT.VINN.stats": aseg(3250, FAST, icv=None, more=labelled),
        "seg/stats/aseg+DKT.stats": "",
        "volumes.csv": synthseg("in/syn.nii.gz", "seg"),
        "both/stats/aseg.stats": aseg(3400),
        "both.long.base/stats/aseg.stats": aseg(3500),
        "long.long.base/stats/aseg.stats": aseg(3600),
        "base/stats/aseg.stats": aseg(9999),
        "clinical/stats/synthseg.vol.csv": synthseg("native.mgz"),
    }
    said = str(space.export("freesurfer", files, strict=True))
    assert space.visits("hippocampus, fusiform, icv, mri_software, scanner") == [
        (6100, 18000, 1.5e6, "FastSurfer 2.3.0", "M0"),
        (6200, 18000, 1.5e6, "FastSurfer, version unknown", "M1"),
        (6250, 14100, None, "FastSurfer 2.3.0, segmentation only", "M2"),
        (6600, None, 1.6e6, "SynthSeg", "M3"),
        (6400, None, 1.5e6, "FreeSurfer 7.4.1", "M4"),
        (6600, None, 1.5e6, "FreeSurfer 7.4.1, longitudinal", "M5"),
        (6600, None, 1.6e6, "SynthSeg", "M6"),
    ]
    assert space.visits("ventricles, whole_brain")[3] == (19_000, 2 * (3300 + 450_000 + 9000))
    assert "not on one scale" in said and "1 scan(s) have no ICV" in said
    assert cohortcast.inspect(space.folder / "export").adapter == "freesurfer"
    space.ingest("freesurfer", "export", options={"stream": "longitudinal"})
    assert space.visits("hippocampus, mri_software")[4] == (6500, "FreeSurfer 7.4.1, longitudinal")
    with space.refusing("List one by its whole name"):
        space.export("freesurfer", {"long.long.other/stats/aseg.stats": aseg(3700)}, ignore="volumes.csv")
    with space.refusing("incomplete: it has 20 of 31"):
        space.export("freesurfer", {"old/stats/lh.aparc.DKTatlas.mapped.stats": cortex(1, 20)}, ignore="*.other")


def test_a_later_source_of_another_program_leaves_none_of_the_earlier_ones_volumes(space):
    earlier = "a,0,29,1400000,17000,FreeSurfer 6\na,24,28,1400000,17000,FreeSurfer 6\n"
    space.table(f"participant_id,month,mmse,icv,fusiform,mri_software\n{earlier}")
    files = {"s/stats/aseg+DKT.stats": aseg(3000, FAST, icv=None), "t.txt": "Measure:volume eTIV\nt 1.5e6\n"}
    space.export("freesurfer", files | {"scans.csv": listing("s", "t")}, strict=True)
    assert space.visits("hippocampus, fusiform, icv") == [(6000, None, None), (None, 17000, 1.5e6)]
    lost = "SELECT column_name, file, line FROM data_issues WHERE problem LIKE 'this is from FreeSurfer 6%' ORDER BY 1"
    assert space.rows(lost) == [("fusiform", "visits.csv", 2), ("icv", "visits.csv", 2)]
    assert space.one("SELECT count(*) FROM provenance WHERE month = 0 AND column_name IN ('icv', 'fusiform')") == 0


def test_any_region_has_one_name_in_every_version_and_leads_to_its_line(space, shared):
    space.table("participant_id,month,mmse\na,1,29\na,25,28\n")
    scans = space.write("scans.csv", listing("v6.0", "v7.0.0"))
    space.ingest("freesurfer", shared / "freesurfer", scans=scans, options={"regions": "all"}, strict=True)
    found = space.frame("FROM observations").pivot(index="month", columns="measure", values="value")
    assert found["mmse"].tolist() == [29, 28]
    for (_, row), version in zip(found.iterrows(), ("v6.0", "v7.0.0"), strict=True):
        stats, how = shared / "freesurfer" / version / "stats", {"sep": r"\s+", "comment": "#", "header": None}
        deep = pd.read_csv(stats / "aseg.stats", index_col=4, **how)[3]
        surface = pd.read_csv(stats / "rh.aparc.stats", index_col=0, **how)
        assert row[["left_thalamus_volume", "third_ventricle_volume", "left_hippocampus_volume"]].tolist() == [
            deep.filter(like="Left-Thalamus").item(),
            *deep[["3rd-Ventricle", "Left-Hippocampus"]],
        ]
        for quantity, column in [("area", 2), ("volume", 3), ("thickness", 4)]:
            assert row[[f"rh_{region}_{quantity}" for region in surface.index]].tolist() == surface[column].tolist()
    assert found["lh_meanthickness_thickness"].iloc[1] == pytest.approx(2.39891)
    for file, line in space.rows("SELECT file, line FROM provenance WHERE column_name = 'lh_insula_thickness'"):
        assert (shared / "freesurfer" / file).read_text().splitlines()[line - 1].startswith("insula") and "lh." in file


def test_a_table_of_thickness_alone_is_read_on_request(space):
    space.table("participant_id,month,mmse\na,1,29\n")
    table = (
        "lh.aparc.thickness\tlh_insula_thickness\tlh_cuneus_thickness\tlh_lingual_thickness\teTIV\ns\t3.1\t0\t25\t1e6\n"
    )
    with space.refusing("regions=thickness"):
        space.export("freesurfer", {"lh.txt": table, "scans.csv": listing("s")})
    space.ingest("freesurfer", "export", options={"regions": "thickness"})
    assert space.rows("SELECT month, marker, value FROM markers") == [(0, "lh_insula_thickness", 3.1)]
    assert space.one("SELECT participant_id, file, line, value FROM data_issues") == ("a", "lh.txt", 2, "25")


def test_a_copy_of_the_mapping_keeps_its_logic_and_adds_a_chosen_region(space):
    space.table("participant_id,month,mmse\na,1,29\n")
    text = MAPPINGS["freesurfer"].read_text()
    example = text.partition("#     ")[2].partition("\n")[0]
    mine = space.write("mine.toml", text.replace("[tables.volumes]\n", f"[tables.volumes]\n{example}\n"))
    space.export(mine, {"volumes.csv": synthseg("s"), "scans.csv": listing("s")})
    assert space.visits("mmse, hippocampus") == [(29, 6600)]
    assert space.rows("SELECT month, marker, value FROM markers") == [(0, "amygdala", 2000)]
    with space.refusing("lacks regions, which the adapter"):
        space.ingest(space.write("less.toml", text.partition("# The same rows")[0]), "export")
