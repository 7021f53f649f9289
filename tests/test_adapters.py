"""The other adapters: on the open real cohorts, and on made-up files typed from the dictionaries."""

import shutil
from datetime import date
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest

import cohortcast
from cohortcast import UserError
from cohortcast.schema.catalogue import COVARIATES, VISIT_FIELDS
from cohortcast.simulate import PROFILES, simulate_cohort, write_export


def test_paquid(space, shared):
    result = space.ingest("paquid", shared / "paquid/paquid.csv")
    assert (result.participants, result.timepoints, result.issues) == (500, 2250, {"flagged": 7})
    # Four scores of 0 are out of line: two with the visits around them, and two with being free of dementia.
    assert space.rows("SELECT kind, count(*) FROM data_issues GROUP BY 1 ORDER BY 1") == [
        ("score_jump", 2),
        ("scores_disagree", 2),
        ("visit_after_last_contact", 3),
    ]
    counts = (
        "SELECT count(*) FILTER (diagnosis = 'DEM'), count(*) FILTER (diagnosis = 'CN'), count(mmse) FROM timepoints"
    )
    assert space.one(counts) == (231, 2019, 2214)
    assert space.one("SELECT count(education_years) FROM participants") == 0


def test_oasis2_from_csv_and_workbook(new_space, shared):
    space, other, path = new_space(), new_space(), shared / "oasis2/oasis_longitudinal.csv"
    result = space.ingest("oasis2", path)
    assert (result.participants, result.timepoints) == (150, 373)
    second = space.visits("month, age, diagnosis, mmse, icv, whole_brain")[1]
    assert second == (pytest.approx(457 / 30.4375), 88, "CN", 30, 2_004_000, pytest.approx(0.681 * 2_004_000))
    pd.read_csv(path).to_excel(other.folder / "oasis_longitudinal_demographics-8d83e569fa2e2d30.xlsx", index=False)
    other.ingest("oasis2", ".")
    assert other.derived() == space.derived()


@pytest.mark.parametrize(
    ("adapter", "path"), [("oasis2", "oasis2/oasis_longitudinal.csv"), ("paquid", "paquid/paquid.csv")]
)
def test_hindsight_columns_reach_nothing(new_space, shared, adapter, path):
    table, spaces = pd.read_csv(shared / path), (new_space(), new_space())
    if adapter == "oasis2":
        changed = table.assign(Group="Demented")
    else:
        # Who will get dementia, and when, changes for every visit before it.
        before = (table["dem"] == 0) | (table["age"] < table["agedem"])
        changed = table.assign(dem=table["dem"].mask(before, 1), agedem=table["agedem"].mask(before, 119))
    for space, version in zip(spaces, (table, changed), strict=True):
        space.ingest(adapter, space.write("export.csv", version.to_csv(index=False)))
    # They may give the last contact, which is no feature.
    queries = ["SELECT * EXCLUDE (last_contact_month_earliest, last_contact_month_latest) FROM participants"]
    for query in [*queries, "FROM timepoints", "FROM l2c_features"]:
        assert spaces[0].rows(f"{query} ORDER BY ALL") == spaces[1].rows(f"{query} ORDER BY ALL")


def test_a_judgement_call_is_stored_with_the_cohort(space, shared):
    path = shared / "oasis2/oasis_longitudinal.csv"
    space.ingest("oasis2", path, options={"cdr_half": "DEM"})
    assert not space.ingest("oasis2", path).changed
    assert space.one("SELECT options FROM cohorts") == '{"cdr_half": "DEM"}'
    assert space.rows("SELECT DISTINCT diagnosis FROM timepoints WHERE cdr_global = 0.5") == [("DEM",)]
    with pytest.raises(UserError, match="Did you mean 'cdr_half'"):
        space.ingest("oasis2", path, options={"cdr_halve": "DEM"})
    with pytest.raises(UserError, match="cannot mix"):
        space.ingest("oasis2", shutil.copy(path, space.folder), options={"cdr_half": "MCI"})


def test_aibl(space):
    files = {
        "pdxconv": "RID,VISCODE,DXCURREN\n3,bl,1\n3,m18,2\n3,m36,3\n3,m54,7\n4,bl,-4\n",
        "mmse": "RID,VISCODE,EXAMDATE,MMSCORE\n3,bl,01/02/2007,29\n3,m18,07/08/2008,-4\n3,m36,-4,22\n",
        "neurobat": "RID,VISCODE,EXAMDATE,LIMMTOTAL,LDELTOTAL\n3,bl,01/03/2007,12,11\n",
        "flutemeta": "RID,VISCODE,EXAMDATE,NOTE\n3,m36,02/01/2010,measured, AUSTIN\n",
        "ptdemog": "RID,VISCODE,PTGENDER,PTDOB\n3,bl,2,/1940\n",
        "apoeres": "RID,VISCODE,APGEN1,APGEN2\n3,bl,4,-4\n",
    }
    space.export("aibl", {f"Data_extract_3.3.0/aibl_{name}_01-Jun-2018.csv": text for name, text in files.items()})
    assert space.visits("visit_date, round(age, 1), diagnosis, mmse, logmem_delayed") == [
        (date(2007, 1, 3), 66.5, "CN", 29, 11),
        (date(2008, 7, 8), 68.0, "MCI", None, None),
        (date(2010, 2, 1), 69.6, "DEM", 22, None),
    ]
    assert space.one("SELECT sex, apoe4 FROM participants") == ("F", None)
    assert space.one("SELECT column_name, value FROM data_issues") == ("DXCURREN", "7")
    assert cohortcast.inspect(space.folder / "export").adapter == "aibl"


OASIS3 = {
    "OASIS3_demographics.csv": "OASISID,AgeatEntry,GENDER,EDUC,APOE\nOAS39001,70,1,16,34\nOAS39002,65,2,12,\n",
    "scans/b4/OASIS3_UDSb4_cdr.csv": """
        OASISID,OASIS_session_label,days_to_visit,MMSE,CDRTOT,CDRSUM,dx1
        OAS39001,OAS39001_UDSb4_d0000,0000,29,0,0,No dementia
        OAS39001,OAS39001_UDSb4_d0412,0412,.,0.5,1.5,uncertain dementia
        OAS39001,OAS39001_UDSb4_d0800,,26,0.5,2,Unc: ques. Impairment
        OAS39001,OAS39001_UDSb4_d1200,1200,22,1,5,"AD dem w/depresss, not contribut"
        OAS39002,OAS39002_UDSb4_d0000,0,20,1,6,Non AD dem- Other primary
        OAS39002,OAS39002_UDSb4_d10100,10100,20,1,6,AD dem cannot be primary
        OAS39002,OAS39002_UDSb4_d-39520,-39520,20,1,6,DAT
        """,
    "scans/d1/OASIS3_UDSd1_diagnoses.csv": "OASISID,days_to_visit,NORMCOG,DEMENTED,MCIAMEM\nOAS39001,412,0,0,1\n",
    "OASIS3_UDSa1_participant_demo.csv": "OASISID,days_to_visit,MARISTAT\nOAS39001,3,1\nOAS39001,800,2\n",
    "OASIS3_Freesurfer_output.csv": """
        Subject,MR_session,FS QC Status,IntraCranialVol,TOTAL_HIPPOCAMPUS_VOLUME,lh_fusiform_volume,rh_fusiform_volume
        OAS39001,OAS39001_MR_d0500,Passed with edits,1500000,7000,9000,8000
        OAS39001,OAS39001_MR_d1200,Quarantined,1500000,7000,9000,8000
        """,
    "OASIS3_amyloid_centiloid.csv": """
        subject_id,oasis_session_id,tracer,Centiloid_fSUVR_TOT_CORTMEAN,Centiloid_fSUVR_rsf_TOT_CORTMEAN
        OAS39001,OAS39001_PIB_d0030,PIB,-4,9
        """,
}


def test_oasis3(space):
    result = space.export("oasis3", OASIS3)
    assert space.visits(
        "round(month * 30.4375), round(age, 1), diagnosis, aetiology, hippocampus, fusiform, centiloid"
    ) == [
        (0, 70, "CN", None, None, None, -4),
        (412, 71.1, "MCI", None, 7000, 17000, None),
        (800, 72.2, None, None, None, None, None),
        (1200, 73.3, "DEM", "AD", None, None, None),
        (0, 65, "DEM", "other", None, None, None),
        (10100, 92.7, "DEM", None, None, None, None),
    ]
    assert space.rows("SELECT sex, apoe4, married FROM participants ORDER BY participant_id") == [
        ("M", 1, True),
        ("F", None, None),
    ]
    assert space.one("SELECT value, action FROM data_issues") == ("-39520", "dropped")
    assert any(note.startswith("Unconfirmed") and "MARISTAT" in note for note in result.notes)
    space.ingest("oasis3", "export", options={"uncertain": "MCI"})
    assert space.visits("diagnosis")[2] == ("MCI",)


def test_oasis3s_forms_join_the_nearest_visit_and_its_flags_overrule_dx1(space):
    forms = {
        "d1.csv": """
            OASISID,days_to_visit,NORMCOG,DEMENTED,IMPNOMCI,POSSAD,POSSADIF,alzdis,alzdisif
            OAS39001,3,0,0,1,,,,
            OAS39001,390,0,1,,1,2,,
            OAS39001,800,0,1,,,,1,1
            """,
        "c1.csv": "OASISID,days_to_visit,LOGIMEM\nOAS39001,20,12\nOAS39001,1400,4\n",
        "fs.csv": "Subject,MR_session,IntraCranialVol\nOAS39001,OAS39001_MR_d0040,1500000\n",
        "a1.csv": "OASISID,days_to_visit,MARISTAT\nOAS39001,0,8\n",
        "b4.csv": "OASISID,days_to_visit,CDRTOT,dx1\nOAS39001,0,0.5,DAT\nOAS39001,400,1,DAT\nOAS39001,800,1,DAT\n",
    }
    space.export("oasis3", forms, strict=True)
    assert space.visits("round(month * 30.4375), diagnosis, aetiology, logmem_immediate, icv") == [
        (0, None, None, 12, 1.5e6),
        (400, "DEM", "other", None, None),
        (800, "DEM", "AD", None, None),
        (1400, None, None, 4, None),
    ]
    assert space.rows("SELECT line, value FROM data_issues ORDER BY 1") == [(2, "DEM"), (3, "AD")]


def test_oasis3_from_xnat(space):
    files = {
        "ADRC Clinical Data.csv": """
            ADRC_ADRCCLINICALDATA ID,Subject,Date,Age,mmse,ageAtEntry,cdr,dx1,sumbox,apoe
            OAS39001_ClinicalData_d0000,OAS39001,,,29,70,0,Cognitively normal,0,44
            OAS39001_ClinicalData_d1461,OAS39001,,,21,70,1,Vascular Demt  primary,5,44
            """,
        "subjects.csv": "Subject,M/F,Education\nOAS39001,F,14\n",
        "fs.csv": "FS_FSDATA ID,Session,Subject,IntraCranialVol\nOAS39001_Freesurfer53_d0100,OAS39001_MR_d0100,OAS39001,1400000\n",
    }
    space.export("oasis3", files)
    assert space.visits("month, age, diagnosis, aetiology, icv") == [
        (0, 70, "CN", None, 1.4e6),
        (48, 74, "DEM", "other", None),
    ]
    assert space.one("SELECT sex, education_years, apoe4 FROM participants") == ("F", 14, 2)


def test_nacc(space):
    faq = "BILLS,TAXES,SHOPPING,GAMES,STOVE,MEALPREP,EVENTS,PAYATTN,REMDATES,TRAVEL"
    files = {
        "investigator_ftldlbd_nacc72.csv": f"""
            NACCID,NACCVNUM,VISITYR,VISITMO,VISITDAY,NACCAGE,NACCSEX,EDUC,MARISTAT,NACCNE4S,NACCUDSD,NACCETPR,CDRGLOB,NACCMMSE,{faq}
            NACC900001,1,2010,1,2,88,2,8,6,9,2,1,0.5,28,1,1,1,1,1,1,1,1,1,3
            NACC900001,2,2011,3,4,89,2,8,2,9,4,8,99,88,1,8,1,1,1,1,1,1,1,3
            NACC900002,1,2015,5,6,99,1,99,9,2,1,88,0,-4,0,0,0,0,0,0,0,0,0,0
            """,
        "investigator_mri_nacc72.csv": """
            NACCID,MRIYR,MRIMO,MRIDY,NACCMVOL,NACCICV,NACCBRNV,HIPPOVOL,LATVENT,LENT,RENT
            NACC900001,2010,2,2,1,1400.5,1000,8.8888,88.8888,2.1,2.2
            NACC900001,2011,3,1,1,1401.25,9999.999,6.123,35.5,8.8888,2.2
            NACC900002,2015,5,1,0,8888.888,8888.888,88.8888,888.8888,8.8888,8.8888
            """,
    }
    space.export("nacc", files)
    assert space.visits("visit_date, age, diagnosis, aetiology, cdr_global, mmse, faq") == [
        (date(2010, 1, 2), 88, None, "AD", 0.5, 28, 12),
        (date(2011, 3, 4), 89, "DEM", "other", None, None, None),
        (date(2015, 5, 6), 99, "CN", None, 0, None, 0),
    ]
    assert space.visits("icv, whole_brain, hippocampus, ventricles, entorhinal")[:2] == [
        (1_400_500, 1e6, None, None, 4300),
        (1_401_250, None, 6123, 35500, None),
    ]
    people = space.rows("SELECT education_years, married, apoe4 FROM participants ORDER BY participant_id")
    assert people == [(8, True, None), (None, None, 2)]
    assert space.rows("FROM data_issues") == []


def test_naccs_ages_get_their_fraction_and_its_newer_codes_are_valid(space):
    text = """
        NACCID,NACCVNUM,VISITYR,VISITMO,VISITDAY,BIRTHMO,BIRTHYR,NACCAGE,NACCSEX,NACCUDSD,NACCETPR
        NACC900001,1,2020,11,15,2,1945,75,8,4,33
        NACC900002,1,2020,2,3,2,1945,75,9,4,1
        NACC900003,1,2020,11,15,99,9999,75,1,4,31
        """
    space.export("nacc", {"investigator.csv": text}, strict=True)
    assert space.visits("round(age, 2), aetiology") == [(75.75, "other"), (75, "AD"), (75, "other")]


def test_naccs_moca_scan_files_csf_and_deaths(space):
    files = {
        "investigator.csv": """
            NACCID,NACCADC,VISITDATE,NACCUDSD,EDUC,MOCATOTS,NACCMOCA,CRAFTURS,NACCDIED,NACCYOD,NACCMOD,NACCDSYR,NACCDSMO,NACCDSDY
            NACC1,12,2020-01-01,1,12,30,30,14,1,2022,99,8888,88,88
            NACC2,12,2020-01-01,1,10,-4,21,96,1,2021,3,8888,88,88
            NACC3,34,2020-01-01,1,16,88,21,-4,0,8888,88,2021,1,1
            """,
        "mri.csv": """
            NACCID,MRIYR,MRIMO,MRIDY,MRIMANU,MRIMODL,MRIFIELD,NACCICV,NACCBRNV
            NACC1,2020,1,9,2,4,2,1300,1000
            NACC2,2020,1,9,2,4,2,1300,1000
            """,
        "scan_mrisbm.csv": """
            NACCID,SCANDT,FREESURFERVERSION,ESTIMATEDTOTALINTRACRANIALVOL,HIPPOCAMPUS,LEFTHIPPOCAMPUS,RIGHTHIPPOCAMPUS
            NACC1,2020-01-09,7.4.1,1500000,6.5,3500,3600
            """,
        "gaain.csv": "NACCID,SCANDATE,CENTILOIDS\nNACC1,2020-02-01,-4\nNACC1,2021-06-01,\n",
        "fcsf.csv": """
            NACCID,CSFLPYR,CSFLPMO,CSFLPDY,CSFABETA,CSFABMD,CSFABMDX
            NACC1,2020,2,2,900,8,Roche Elecsys
            NACC2,2020,2,2,180,2,
            NACC3,2021,9,9,700,8,Lumipulse
            """,
    }
    assert "not on one scale" in str(space.export("nacc", files, strict=True))
    assert space.visits("site, moca, moca_adjusted, craft_immediate, centiloid, csf_abeta42") == [
        ("12", 30, 30, 14, -4, 900),
        ("12", 20, 21, None, None, None),
        ("34", 21, 21, None, None, None),
    ]
    assert space.visits("icv, hippocampus, whole_brain, mri_software[:16], scanner")[:2] == [
        (1.5e6, 7100, None, "FreeSurfer 7.4.1", None),
        (1.3e6, None, 1e6, "NACC's own pipel", "2-4-2"),
    ]
    assert space.one("SELECT participant_id, month, marker, value FROM markers") == (
        "NACC2",
        0,
        "csf_abeta42_luminex",
        180,
    )
    spans = "round(death_month_earliest), round(death_month_latest), round(last_contact_month_latest)"
    assert space.rows(f"SELECT {spans} FROM participants ORDER BY participant_id") == [
        (24, 36, 0),
        (14, 15, 0),
        (None, None, 12),
    ]


def test_macc_needs_the_users_column_names(space):
    path = space.write("macc.csv", "subid,when,dx\nm1,2020-01-01,VCIND\nm1,2021-01-01,VaD\n")
    with pytest.raises(UserError, match="cohortcast mapping macc"):
        space.ingest("macc", path)
    text = space.run("mapping", "macc").stdout
    for placeholder, ours in [("participant_id", "subid"), ("visit_date", "when"), ("diagnosis", "dx")]:
        text = text.replace(f'= "{placeholder}"', f'= "{ours}"')
    space.ingest(space.write("mine.toml", text), path)
    assert space.visits("diagnosis, aetiology") == [("MCI", None), ("DEM", "other")]


def test_bids(space):
    head = "session_id\texamination_date\tage\tdiagnosis\tMMSE\tadni_abeta\tadni_ventricles_vol\n"
    files = {
        "participants.tsv": "participant_id\tsex\teducation_level\tapoe4\tdiagnosis_sc\nsub-ADNI999S9001\tF\t16\tn/a\tAD\n",
        "sub-ADNI999S9001/sub-ADNI999S9001_sessions.tsv": head
        + "ses-M000\t2006-01-10\t70\tMCI\t28\t>1700\t30000\nses-M48\t2010-01-10\t74\tAD\tn/a\tn/a\tn/a\n"
        + "ses-M048\t2010-01-10\t74\tn/a\t20\tn/a\tn/a\nses-M060\t2011-01-10\t75\tAD\t45\tn/a\tn/a\n",
        "sub-AIBL9001/sub-AIBL9001_sessions.tsv": "session_id\texamination_date\tMMS\nses-M00\t01/02/2007\t27\n",
        "sub-OAS39001/sub-OAS39001_sessions.tsv": "session_id\tsource_session_id\tmmse\tdx1\nses-M000\td0000\t29\tDAT\nses-M012\td0487\t26\tn/a\n",
    }
    space.export("bids", files)
    assert space.visits("participant_id, visit_code, round(month, 1), diagnosis, mmse, ventricles") == [
        ("sub-ADNI999S9001", "0", 0, "MCI", 28, 30000),
        ("sub-ADNI999S9001", "48", 48, "DEM", 20, None),
        ("sub-ADNI999S9001", "60", 60, "DEM", None, None),
        ("sub-AIBL9001", "0", 0, None, 27, None),
        ("sub-OAS39001", "0", 0, "DEM", 29, None),
        ("sub-OAS39001", "12", 16, None, 26, None),
    ]
    assert space.visits("visit_date")[3] == (date(2007, 1, 2),)
    blanked = space.one("SELECT file, line, value FROM data_issues WHERE action = 'blanked'")
    assert blanked == ("sub-ADNI999S9001/sub-ADNI999S9001_sessions.tsv", 5, "45")
    assert cohortcast.inspect(space.folder / "export").adapter == "bids"


def test_standard_bids_times_and_codes(space):
    files = {
        "participants.tsv": "participant_id\tsex\tage\nsub-1\tO\t89+\nsub-2\tF\tn/a\n",
        "sub-1/sub-1_sessions.tsv": "session_id\tacq_time\tMMSE\nses-a\t2010-01-15T09:00:00\t29\nses-b\t2010-07-16T09:00:00\t24\n",
        "sub-2/sub-2_sessions.tsv": "session_id\tage_at_session\tMMSE\nses-a\t70.5\t28\n",
        "sub-3/sub-3_sessions.tsv": "session_id\tage\n",
        "phenotype/moca.tsv": "participant_id\tMOCA\nsub-1\t20\n",
    }
    said = str(space.export("bids", files, strict=True))
    assert space.visits("round(month), round(age, 1), mmse") == [(0, 89, 29), (6, 89.5, 24), (0, 70.5, 28)]
    assert "phenotype/moca.tsv" in said and "no rows: sub-3/sub-3_sessions.tsv" in said


def test_bids_phenotypes_find_their_sessions_and_scans_their_scanners(space):
    files = {
        "participants.tsv": """
            participant_id education_level site death_age
            sub-1 10 Lund 81
            sub-ADNI1 12 11 n/a
            sub-ADNI2 16 11 n/a
            """,
        "sub-1/sub-1_sessions.tsv": "session_id age\nses-a 70.5\nses-b 72\n",
        "sub-1/ses-b/anat/sub-1_ses-b_T1w.json": '{"Manufacturer":"GE","ManufacturersModelName":"Signa"}',
        "sub-1/ses-a/anat/sub-1_ses-a_T1w.json": "{",
        "sub-2/sub-2_sessions.tsv": "session_id age\nses-a 60\n",
        **{f"sub-3/ses-{n}/sub-3_ses-{n}_scans.tsv": f"filename acq_time\nx 202{n}-01-01T10:00:00\n" for n in (1, 2)},
        **{f"sub-ADNI{n}/sub-ADNI{n}_sessions.tsv": "session_id age moca\nses-M000 70 26\n" for n in (1, 2)},
        "phenotype/mmse.tsv": """
            participant_id session_id acq_time MMSE_total
            sub-1 ses-b 2015-01-01 24
            sub-3 ses-2 n/a 25
            sub-3 ses-1 n/a 27
            """,
        "phenotype/moca.tsv": "participant_id MoCA apoe4\nsub-1 19 2\nsub-2 20 0\nsub-3 22 0\nsub-4 21 1\n",
        "phenotype/mood.tsv": "participant_id session_id GDS\nsub-1 ses-z 3\n",
        "derivatives/phenotype/mmse.tsv": "participant_id session_id MMSE\nsub-1 ses-a 1\n",
    }
    said = str(
        space.export("bids", {name: dedent(text).replace(" ", "\t") for name, text in files.items()}, strict=True)
    )
    assert space.visits("participant_id, round(month), mmse, moca, site, scanner") == [
        ("sub-1", 0, None, None, "Lund", None),
        ("sub-1", 18, 24, None, "Lund", "GE-Signa"),
        ("sub-2", 0, None, 20, None, None),
        ("sub-3", 0, 27, None, None, None),
        ("sub-3", 12, 25, None, None, None),
        ("sub-4", 0, None, 21, None, None),
        ("sub-ADNI1", 0, None, 25, "11", None),
        ("sub-ADNI2", 0, None, 26, "11", None),
    ]
    assert space.visits("moca_adjusted")[5:] == [(None,), (26,), (26,)]
    assert space.one("SELECT participant_id, apoe4 FROM participants WHERE died") == ("sub-1", 2)
    assert all(words in said for words in ("names none of the sessions", "mood.tsv", "ses-a_T1w.json", "derivatives/*"))


def by_hand(folder):
    """The volumes, read from the stats files with pandas and ADNIMERGE's sums."""
    aseg = pd.read_csv(folder / "aseg.stats", sep=r"\s+", comment="#", header=None, index_col=4)[3]
    aparc = sum(
        pd.read_csv(folder / f"{side}.aparc.stats", sep=r"\s+", comment="#", header=None, index_col=0)[3]
        for side in ("lh", "rh")
    )
    text = (folder / "aseg.stats").read_text().splitlines()
    measure = {line.split(", ")[1]: float(line.split(", ")[3]) for line in text if line.startswith("# Measure")}
    deep = (
        "(Left|Right)-(Cerebellum|Thalamus|Caudate|Putamen|Pallidum|Hippocampus|Amygdala|Accumbens|VentralDC)|WM-hypo"
    )
    brain = aseg[aseg.index.str.match(deep)].sum() + measure["CortexVol"] + measure["CerebralWhiteMatterVol"]
    pairs = [aseg[aseg.index.str.contains(words)].sum() for words in ("Hippocampus", "Lateral-Ventricle|Inf-Lat-Vent")]
    return pytest.approx((measure["eTIV"], brain, *pairs, *aparc[["entorhinal", "fusiform", "middletemporal"]]))


def test_freesurfer_stats_folders_add_scans_to_a_cohort(space, shared):
    scans = space.write(
        "scans.csv", "scan,participant_id,visit_date\nv6.0,a,2020-02-01\nv7.0.0,b,2020-02-01\nv8,b,2021-01-01\n"
    )
    with pytest.raises(UserError, match="Ingest that first"):
        space.ingest("freesurfer", shared / "freesurfer", scans=scans)
    space.table("participant_id,visit_date,mmse\na,2020-01-01,29\n")
    with pytest.raises(UserError, match="--scans"):
        space.ingest("freesurfer", shared / "freesurfer")
    space.ingest("freesurfer", shared / "freesurfer", scans=scans)
    volumes = space.visits("icv, whole_brain, hippocampus, ventricles, entorhinal, fusiform, mid_temporal")
    assert volumes == [by_hand(shared / "freesurfer" / version / "stats") for version in ("v6.0", "v7.0.0")]
    assert space.visits("mmse, mri_software")[1] == (None, "FreeSurfer 7.0.0")
    assert space.one("SELECT value FROM data_issues") == "v8"
    file, line = space.one("SELECT file, line FROM provenance WHERE participant_id = 'a' AND column_name = 'fusiform'")
    assert (shared / "freesurfer" / file).read_text().splitlines()[line - 1].startswith("fusiform")


def test_freesurfer_tables(space):
    space.table("participant_id,month,mmse\na,0,29\n")
    files = {
        "list.csv": "folder,participant_id,days\ns1,a,20\n",
        "aseg.csv": "Measure:volume\tLeft-Hippocampus\tRight-Hippocampus\tLeft-Lateral-Ventricle\tRight-Lateral-Ventricle\t"
        "Left-Inf-Lat-Vent\tRight-Inf-Lat-Vent\tEstimatedTotalIntraCranialVol\nsubjects/s1/\t3000\t3200\t9000\t9000\t0\t400\t1.5e6\n",
        "lh.txt": "lh.aparc.thickness,lh_fusiform_thickness\ns1,2.5\n",
    }
    with pytest.raises(UserError, match=r"lh\.txt: not volumes"):
        space.export("freesurfer", {name: files[name] for name in ("list.csv", "lh.txt")})
    files["wmparc.txt"] = "Measure:volume wm-lh-insula eTIV\ns1 9000 1.3e6\n"
    assert "atlas: lh.txt, wmparc.txt." in str(space.export("freesurfer", files))
    space.export(
        "freesurfer", {f"{s}.txt": f"{s}.aparc.volume,{s}_fusiform_volume,eTIV\ns1,9000,1.4e6\n" for s in ("lh", "rh")}
    )
    assert space.visits("mmse, hippocampus, ventricles, fusiform, icv") == [(29, 6200, None, 18000, 1.5e6)]


@pytest.mark.parametrize("name", PROFILES)
def test_a_round_trip_through_the_native_layout_returns_the_simulated_truth(space, name):
    truth = simulate_cohort(name, scale=0.08, seed=3)
    for adapter, path in write_export(name, truth, space.folder / "export"):
        assert set(space.ingest(adapter, path).issues) <= {"flagged"}
    order = "ORDER BY regexp_extract(participant_id, '\\d{1,4}$')::INTEGER, month"
    found = space.frame(f"FROM timepoints JOIN participants USING (cohort, participant_id) {order}")
    days = (truth["visit_date"] - truth.groupby("participant_id")["visit_date"].transform("min")).dt.days
    np.testing.assert_allclose(found["month"] * 30.4375, days, atol=1e-4)
    np.testing.assert_allclose(found["age"], truth["age"], atol={"aibl": 0.51, "nacc": 0.05}.get(name, 1e-6))
    for column in (column for column in (*COVARIATES, *VISIT_FIELDS) if column in truth):
        assert [None if pd.isna(v) else v for v in found[column]] == [
            None if pd.isna(v) else v for v in truth[column]
        ], column
    # A layout may spell a site or a scanner in its own way. NACC's newer scans name no scanner.
    assert found["site"].notna().all() and found["scanner"].count() >= truth["scanner"].count() * (name != "nacc")
    for column in ("site", "scanner"):
        pairs = pd.concat([found[column], truth[column]], axis=1).dropna().drop_duplicates()
        assert set(pairs.nunique()) == {len(pairs)} != {0}, column
    if name != "aibl":
        start = truth["visit_date"] - pd.to_timedelta(days, "D")
        assert found["died"].equals(truth["death_date"].notna()) and found["died"].any()
        for event in ["death"] + ["last_contact"] * (name != "oasis"):
            month = ((truth[f"{event}_date"] - start).dt.days / 30.4375).dropna()
            span = found.loc[month.index, [f"{event}_month_earliest", f"{event}_month_latest"]].to_numpy().T
            assert month.between(span[0] - 1e-3, span[1] + 1e-3).all()
