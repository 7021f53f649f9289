"""The ADNI adapter, on files typed from the published dictionaries. Every value is made up."""

from datetime import date

import pytest

import cohortcast
from cohortcast import UserError

MERGE = """
    RID,PTID,COLPROT,VISCODE,EXAMDATE,DX_bl,AGE,PTGENDER,PTEDUCAT,PTMARRY,APOE4,ABETA,MMSE,RAVLT_forgetting,DX,Hippocampus,ICV,Years_bl
    9001,999_S_9001,ADNI1,bl,2006-01-10,LMCI,70.5,Female,16,Widowed,1,>1700,28,-4,MCI,7000,1500000,0
    9001,999_S_9001,ADNI1,m12,2007-01-10,LMCI,70.5,Female,16,Widowed,1,,24,-1,Dementia,NA,,1
    9002,999_S_9002,ADNI2,m0,2012-03-01,SMC,80,Male,12,Unknown,0,850.5,-4,2,,6000,1400000,0
    """
MMSE = """
    Phase,ID,RID,VISCODE,VISCODE2,VISDATE,MMSCORE
    ADNI2,1,9003,v01,sc,2012-01-05,29
    ADNI2,2,9003,v11,m12,-4,27
    ADNI2,3,9003,nv,nv,2013-09-09,26
    ADNI2,4,9003,nv,nv,2014-09-09,25
    ADNI1,5,9004,f,f,2006-01-01,19
    ADNI4,6,10001,4_sc,,2024-02-02,-1
    """
DXSUM = """
    PHASE,RID,VISCODE,VISCODE2,EXAMDATE,DXCURREN,DXCHANGE,DIAGNOSIS,DXDDUE
    ADNI2,9003,v01,sc,2012-01-05,,1,,-4
    ADNI2,9003,v03,bl,2012-02-01,,4,,-4
    ADNI2,9003,v11,,,,5,,2
    ADNI1,9005,bl,bl,2006-05-05,3,-4,,
    ADNI4,10001,4_bl,bl,2024-03-03,,,2,
    """
REGISTRY = """
    PHASE,RID,VISCODE,VISCODE2,EXAMDATE,VISTYPE
    ADNI2,9003,v11,m12,2013-02-02,1
    ADNI2,9003,v21,m24,2014-02-02,3
    ADNI2,9003,v31,m36,2015-02-02,1
    """


def test_adnimerge(space):
    space.export("adni", {"ADNIMERGE_05Jan2024.csv": MERGE})
    assert space.visits("participant_id, visit_code, age, diagnosis, mmse, hippocampus, csf_abeta42") == [
        ("9001", "bl", 70.5, "MCI", 28, 7000, 1700),
        ("9001", "m12", 71.5, "DEM", 24, None, None),
        ("9002", "bl", 80, None, None, 6000, 850.5),
    ]
    people = space.rows("SELECT sex, education_years, married, apoe4 FROM participants ORDER BY participant_id")
    assert people == [("F", 16, False, 1), ("M", 12, None, 0)]
    assert space.one("SELECT value, kind FROM data_issues") == (">1700", "censored")


def test_the_r_edition_renamed(space):
    space.export("adni", {"mine/data.csv": MERGE.replace("DX_bl", "DX.bl").replace("Years_bl", "Years.bl")})
    assert space.visits("age") == [(70.5,), (71.5,), (80,)]


def test_tadpole(space):
    files = {
        "TADPOLE_D1_D2.csv": """
            RID,VISCODE,D1,D2,EXAMDATE,DX_bl,DXCHANGE,AGE,Years_bl,DX,MMSE,TAU_UPENNBIOMK9_04_19_17
            9001,bl,1,1,2006-01-10,CN,1,70,0,NL,-4.0,<80
            9001,m12,1,1,2007-01-10,CN,4,70,1,NL to MCI, ,250
            9001,m24,1,1,2008-01-10,CN,7,70,2,MCI to NL,29,
            """,
        "TADPOLE_D3.csv": "RID,VISCODE,EXAMDATE,DX,AGE,MMSE\n9002,m48,2015-01-01,MCI to Dementia,60,20\n",
        "TADPOLE_D4_corr.csv": """
            RID,CognitiveAssessmentDate,Diagnosis,ADAS13,ScanDate,Ventricles,DX_bl,AGE,MMSE
            9001,2018-01-10,AD,30,2018-02-01,0.031,MCI,82,21
            """,
    }
    space.export("adni", files)
    assert space.visits("age, diagnosis, mmse, csf_tau, ventricles") == [
        (70, "CN", None, 80, None),
        (71, "MCI", None, 250, None),
        (72, "CN", 29, None, None),
        (82, "DEM", 21, None, None),
        (None, "DEM", 20, None, None),
    ]


def test_raw_tables_fold_screening_and_read_every_phases_diagnosis(space):
    files = {"a/MMSE_5Jan2026.csv": MMSE, "b/All_Subjects_DXSUM_05Jan2026.csv": DXSUM, "REGISTRY.csv": REGISTRY}
    space.export("adni", files)
    assert space.visits("participant_id, visit_date, diagnosis, aetiology, mmse") == [
        ("10001", date(2024, 3, 3), "MCI", None, None),
        ("9003", date(2012, 2, 1), "MCI", None, 29),
        ("9003", date(2013, 2, 2), "DEM", "other", 27),
        ("9003", date(2013, 9, 9), None, None, 26),
        ("9003", date(2014, 9, 9), None, None, 25),
        ("9005", date(2006, 5, 5), "DEM", None, None),
    ]
    assert space.rows("FROM data_issues") == []


def test_a_screening_in_a_later_source_does_not_move_the_baseline(space):
    space.export("adni", {"ADNIMERGE.csv": MERGE})
    space.ingest("adni", space.write("CDR.csv", "RID,VISCODE2,VISDATE,CDGLOBAL\n9001,sc,2005-12-01,0.5\n"))
    assert space.visits("visit_date, cdr_global")[0] == (date(2006, 1, 10), 0.5)


def test_people_scores_and_look_alikes(space):
    visit = "RID,VISCODE2,VISDATE,{}\n1,bl,2020-07-15,{}\n"
    files = {
        "PTDEMOG.csv": "RID,VISDATE,PTGENDER,PTEDUCAT,PTMARRY,PTDOB\n1,2020-06-01,2,18,1,07/1950\n1,2024-01-01,2,18,2,07/1950\n",
        "RMT_PTDEMOG.csv": "RID,PTGENDER\n1,1\n",
        "APOERES.csv": "RID,APGEN1,APGEN2,GENOTYPE\n1,,,3/4\n2,4,4,\n",
        "CDR.csv": visit.format(
            "CDGLOBAL,CDRSB,CDMEMORY,CDORIENT,CDJUDGE,CDCOMMUN,CDHOME,CDCARE", "0.5,,1,.5,.5,0,0,0"
        ),
        "NEUROBAT.csv": visit.format(
            "LIMMTOTAL,LDELTOTAL,AVTOT1,AVTOT2,AVTOT3,AVTOT4,AVTOT5,AVTOT6", "9,8,3,4,5,6,7,15"
        ),
        "ADASSCORES.csv": visit.format(
            "Q1,Q2,Q3,Q4,Q5,Q6,Q7,Q8,Q9,Q10,Q11,Q12,Q14,TOTALMOD", "4.5,1,1,6,0,-1,2,3,0,1,0,2,4,25"
        ),
        "FAQ.csv": "RID,VISCODE2,VISDATE,FAQTOTAL\n",
        "MMSE.csv": "PTID,VISCODE2,VISDATE,MMSCORE\n999_S_0002,bl,2020-01-01,30\n381_S_10555,bl,2024-01-01,30\n",
    }
    result = space.export("adni", files)
    assert space.rows("SELECT participant_id, sex, married, apoe4 FROM participants ORDER BY 1") == [
        ("1", "F", True, 1),
        ("2", None, None, 2),
    ]
    scores = "round(age, 2), cdr_sb, ravlt_immediate, logmem_delayed, adas_memory, adas_language, adas_praxis, adas_concentration"
    assert space.visits(scores)[0] == (70, 2, 25, 8, 15.5, 4, None, 4)
    assert "FAQ.csv has a header but no rows to use." in result.notes


def test_pet_csf_and_plasma(space):
    files = {
        "MMSE.csv": "RID,VISCODE2,VISDATE,MMSCORE\n1,bl,2020-01-01,29\n1,m24,2022-01-01,28\n",
        "UCBERKELEY_AMY_6MM.csv": """
            RID,VISCODE2,SCANDATE,TRACER,SUMMARY_SUVR,CENTILOIDS,qc_flag
            1,bl,2020-02-01,FBP,1.05,-4,2
            1,m24,2022-02-01,FBB,1.3,55,1
            1,m48,2024-02-01,FBP,1.9,150,0
            """,
        "UCBERKELEYFBB_04_26_22.csv": "RID,VISCODE2,EXAMDATE,SUMMARYSUVR_WHOLECEREBNORM\n1,m24,2022-02-01,1.3\n",
        "UCBERKELEYFDG_8mm.csv": """
            RID,VISCODE2,EXAMDATE,ROINAME,MEAN
            1,bl,2020-01-20,Top50PonsVermis,1.25
            1,bl,2020-01-20,MetaROI,1.5
            """,
        "PIBPETSUVR.csv": "RID,VISCODE,EXAMDATE,ACG,FRC,PAR,PRC\n1,m24,2022-03-01,1,1.5,2,2.5\n",
        "UPENNBIOMK_ROCHE_ELECSYS.csv": "RID,VISCODE2,EXAMDATE,ABETA42,TAU,PTAU\n1,bl,2020-01-02,2100,200,18\n",
        "UPENNBIOMK_MASTER.csv": "RID,VISCODE,DRAWDTE,BATCH,ABETA,TAU,PTAU\n1,m24,2022-01-01,MEDIAN,150,90,30\n",
        "UPENN_PLASMA.csv": "RID,VISCODE2,EXAMDATE,pT217_F\n1,bl,2020-01-01,-5\n1,m24,2022-01-01,0.4\n",
    }
    space.export("adni", files)
    assert space.visits("av45, centiloid, fdg, pib, csf_abeta42, csf_tau, plasma_ptau217") == [
        (1.05, -4, 1.2, None, 2100, 200, None),
        (None, 55, None, 1.75, None, None, 0.4),
    ]


def test_freesurfer_tables_obey_their_ratings_and_never_mix_runs(space):
    brain = [128, 17, 18, 61, 16, 53, 42, 12, 11, 65, 76, 77, 120, 75, 112, 101, 71, 70, 124, 147, 148, 150, 151]
    head = "RID,VISCODE2,EXAMDATE,RUNDATE,OVERALLQC,TEMPQC,VENTQC,LHIPQC,ST10CV,ST29SV,ST88SV,ST24CV,ST83CV,ST37SV,ST96SV,ST30SV,ST89SV,"
    tail = ",3000,3100,1500,1600,10000,11000,500,600," + ",".join(["40000"] * len(brain))
    runs = [
        "9001,scmri,2005-12-20,2012-01-01,Partial,Fail,Pass,Pass,1510000",
        "9001,m12,2007-01-20,2012-01-01,Pass,Pass,Pass,Fail,1520000",
        "9001,m12,2007-01-21,2013-01-01,Partial,Pass,Fail,Pass,1530000",
        "9009,m12,2007-01-21,2013-01-01,Fail,,,,1540000",
    ]
    table = head + ",".join(f"ST{n}SV" for n in brain) + "\n" + "".join(run + tail + "\n" for run in runs)
    space.export(
        "adni", {"ADNIMERGE.csv": MERGE, "UCSFFSX51_11_08_19_05Jan2026.csv": table, "UCSFFSL51.csv": table + "\n"}
    )
    assert space.visits("participant_id, icv, hippocampus, entorhinal, ventricles, whole_brain, mri_software") == [
        ("9001", 1510000, 6100, None, 22100, 926100, "FreeSurfer 5.1"),
        ("9001", 1520000, None, 3100, 22100, 926100, "FreeSurfer 5.1"),
        ("9002", 1400000, 6000, None, None, None, None),
        ("9009", 1540000, None, None, None, None, "FreeSurfer 5.1"),
    ]


def test_two_candidates_for_one_table_are_an_error_but_a_copy_is_not(space):
    space.export("adni", {"MMSE.csv": MMSE, "copy/MMSE.csv": MMSE, "REGISTRY.csv": REGISTRY})
    with pytest.raises(UserError, match="several candidates for the table 'MMSE'"):
        space.export("adni", {"MMSE_old.csv": MMSE.replace("29", "28")})


def test_inspect_says_what_is_missing_and_what_it_would_add(space):
    found = cohortcast.inspect(space.write("export/ADNIMERGE_05Jan2024.csv", MERGE).parent)
    assert (found.adapter, found.survey.found) == ("adni", {"ADNIMERGE": ["ADNIMERGE_05Jan2024.csv"]})
    assert "Missing CDR, which would add: cdr_global, cdr_sb" in str(found)


DIAGNOSES = "RID,VISCODE2,EXAMDATE,DIAGNOSIS\n1,bl,2020-01-20,2\n"


@pytest.mark.parametrize(
    ("ratings", "expected"),
    [
        ("Partial,Fail,Pass", (6000, 3000, None, None)),
        ("Partial,Pass,Fail", (None, None, None, 20000)),
        ("Hippocampus Only,Fail,Pass", (6000, 3000, None, None)),
        ("Fail,,", (None, None, None, None)),
    ],
)
def test_the_newer_tables_rate_the_hippocampus_apart(space, ratings, expected):
    head = (
        "RID,VISCODE2,EXAMDATE,OVERALLQC,TEMPQC,HIPPOQC,ST10CV,ST29SV,ST88SV,ST24CV,ST83CV,ST26CV,ST85CV,ST40CV,ST99CV"
    )
    scan = f"{head}\n1,sc,2020-01-05,{ratings},1500000,3000,3000,1500,1500,9000,9000,10000,10000\n"
    space.export("adni", {"DXSUM.csv": DIAGNOSES, "UCSFFSX7.csv": scan})
    assert space.visits("hippocampus, entorhinal, fusiform, mid_temporal") == [expected]
    blanked = space.one("SELECT count(*) FROM unread WHERE line = 2 AND column_name <> 'whole_brain'")
    assert blanked == expected.count(None)


def test_someone_who_was_only_screened_is_no_participant_whichever_source_comes_first(space):
    screening = "RID,VISCODE2,VISDATE,MMSCORE\n1,sc,2020-01-02,28\n2,sc,2020-01-03,17\n3,m12,2021-01-03,25\n"
    space.ingest("adni", space.write("MMSE.csv", screening), strict=True)
    space.ingest("adni", space.write("DXSUM.csv", DIAGNOSES))
    assert space.visits("participant_id, diagnosis, mmse") == [("1", "MCI", 28), ("3", None, 25)]
    assert space.one("SELECT participant_id, kind FROM data_issues") == ("2", "screening_only")


def test_tables_that_only_look_like_tadpoles_are_not_read(space):
    files = {
        "DXSUM.csv": DIAGNOSES,
        "MAYOADIRL_MRI_TBMSYN.csv": "PHASE,RID,VISCODE2,EXAMDATE,DXBL,DX\nADNI3,1,m24,2022-01-20,MCI,Dementia\n",
        "TADPOLE_LB4.csv": "RID,LB4,CognitiveAssessmentDate,Diagnosis,ADAS13,ScanDate\n1,1,2012-03-20,CN,9,2012-03-20\n",
    }
    assert "tables: MAYOADIRL_MRI_TBMSYN.csv, TADPOLE_LB4.csv." in str(space.export("adni", files))
    assert space.visits("diagnosis") == [("MCI",)]


def test_bounds_in_comments_unscheduled_samples_and_visits_that_were_not_done(space):
    files = {
        "DXSUM.csv": DIAGNOSES,
        "ELECSYS.csv": """
            RID,VISCODE2,EXAMDATE,ABETA42,TAU,PTAU,COMMENT
            1,bl,2020-01-21,,,,"Abeta42<200, Ptau<8"
            1,m12,2021-01-21,1900,,30,"Abeta42>1700, Tau>1300"
            """,
        "PLASMA.csv": "PHASE,RID,VISCODE,VISCODE2,EXAMDATE,pT217_F\nADNI4,1,4_uns,,2023-10-20,0.2\nADNI4,1,4_uns,,2023-12-20,0.5\n",
        "REGISTRY.csv": "COLPROT,RID,VISCODE2,EXAMDATE,VISTYPE\nADNI3,1,m12,2021-04-30,Not done\n",
    }
    assert space.export("adni", files, strict=True).issues == {"flagged": 3}
    assert space.visits("csf_abeta42, csf_tau, csf_ptau, plasma_ptau217") == [
        (200, None, 8, None),
        (1900, 1300, 30, None),
        (None, None, None, 0.2),
        (None, None, None, 0.5),
    ]
    assert space.visits("visit_date")[1] == (date(2021, 1, 21),)


def test_an_fdg_scan_without_its_reference_region_is_listed(space):
    space.export(
        "adni", {"DXSUM.csv": DIAGNOSES, "FDG.csv": "RID,VISCODE2,EXAMDATE,ROINAME,MEAN\n1,bl,2020-02-20,MetaROI,1.5\n"}
    )
    assert space.visits("visit_date, fdg") == [(date(2020, 1, 20), None)]
    assert space.one("SELECT participant_id, kind FROM data_issues") == ("1", "no_reference")


def test_full_width_digits_and_letters_are_the_same_id_and_code(space):
    space.export("adni", {"DXSUM.csv": DIAGNOSES, "MMSE.csv": "RID,VISCODE2,MMSCORE\n\uff11,\uff42\uff4c,27\n"})
    assert space.visits("participant_id, diagnosis, mmse") == [("1", "MCI", 27)]


def test_the_moca_is_the_raw_score_from_its_items_or_without_the_education_point(space):
    plain = "TRAILS CUBE CLOCKCON CLOCKNO CLOCKHAN LION RHINO CAMEL DIGFOR DIGBACK REPEAT1 REPEAT2 ABSTRAN ABSMEAS"
    plain = [*plain.split(), "DATE", "MONTH", "YEAR", "DAY", "PLACE", "CITY"]
    head = [*plain, *(f"{item}{n}" for item in ("SERIAL", "DELW") for n in range(1, 6)), "LETTERS", "FFLUENCY"]
    cued = ["Correct with No Cue", "Correct with Category Cue", "Incorrect", "Incorrect", "Incorrect"]
    answers = [
        "1" * 20 + "11110" + "11123" + "1",  # 20 + 3 + 3 + 1, and 1 for 11 words
        "1" * 19 + "0" + "11100" + "00000" + "2",  # 19 + 2 + 0 + 0, and 0 for 10 words
        ["Correct"] * 20 + ["Correct"] + ["Incorrect"] * 4 + cued + ["0"],  # 20 + 1 + 1 + 1 + 1
        ["-4", *"1" * 30],
    ]
    rows = (
        f"1,m{12 * n},{2011 + n}-01-20,{','.join(given)},{words}\n"
        for n, (given, words) in enumerate(zip(answers, [11, 10, 20, 20], strict=True))
    )
    merged = "".join(
        f"{rid},bl,2011-01-20,CN,0,{years},{moca}\n"
        for rid, years, moca in [(2, 12, 26), (3, 13, 26), (4, 8, 30), (5, "", 26)]
    )
    files = {
        "MOCA.csv": f"RID,VISCODE2,VISDATE,{','.join(head)}\n{''.join(rows)}",
        "ADNIMERGE.csv": f"RID,VISCODE,EXAMDATE,DX,APOE4,PTEDUCAT,MOCA\n{merged}",
    }
    said = str(space.export("adni", files, strict=True))
    assert [moca for (moca,) in space.visits("moca")] == [28, 21, 24, 25, 26, None, None]
    assert [moca for (moca,) in space.visits("moca_adjusted")] == [None, None, None, 26, 26, 30, 26]
    assert "MOCA.csv has no column" not in said


def test_sites_scanners_tau_blood_and_exits(space):
    people = [f"0{n % 2 + 1}1_S_000{n},{n}" for n in range(1, 8)]
    tau = "RID,VISCODE2,SCANDATE,{},TRACER,META_TEMPORAL_SUVR\n1,bl,2018-03-01,2,FTP,{}\n2,bl,2018-03-01,2,MK6240,2\n"
    files = {
        "DXSUM.csv": "PTID,RID,SITEID,VISCODE2,EXAMDATE,DIAGNOSIS\n"
        + "".join(f"{p},9,bl,2018-01-01,2\n" for p in people),
        "UCSFFSX7.csv": """
            RID,VISCODE2,EXAMDATE,IMAGEUID,FIELD_STRENGTH,FSVER,ST10CV
            1,bl,2018-01-09,77,3T,7.4.1,1500000
            2,bl,2018-01-09,78,1.5T,,1500000
            """,
        "MRIQC.csv": "image_id,ParticipantID,ScannerManufacturer,ScannerModel\n77,021_S_0001,Siemens,Prisma\n5,x,GE,Signa\n",
        "TAU.csv": tau.format("qc_flag", 1.3) + "3,bl,2018-03-01,0,FTP,1.4\n",
        "UCBERKELEY_TAUPVC_6MM.csv": tau.format("CEREBRAL_WHITE_MATTER_SUVR", 1.9),
        "PLASMA.csv": "RID,VISCODE2,EXAMDATE,pT217_F,NfL_Q,GFAP_Q\n1,bl,2018-01-01,0.2,21.5,-5\n2,bl,2018-01-01,-4,-4,140\n",
        "ADVERSE.csv": "RID,VISCODE2,SAEDEATH,AEHDTHDT\n1,m12,1,2020-01-01\n6,m12,0,\n",
        "RECADV.csv": "RID,VISCODE2,VISDATE,AEHDEATH,AEHDTHDT\n7,m12,2019-05-05,Yes,-4\n",
        "STUDYSUM.csv": "RID,SDSTATUS,SDDATE,SDPRIMARY\n1,2,2021-02-01,1\n2,2,2019-01-01,Death\n6,3,2017-06-01,\n",
        "TREATDIS.csv": """
            PHASE,RID,VISCODE2,EXAMDATE,WDREASON
            ADNI1,3,m12,2019-01-01,2
            ADNI2,4,m12,2019-01-01,2:11
            ADNI2,5,m12,2019-01-01,3:1
            """,
    }
    assert space.export("adni", files, strict=True).issues == {}
    assert space.visits("site, scanner, mri_software, tau_pet, plasma_nfl, plasma_gfap")[:3] == [
        ("21", "Siemens-Prisma", "FreeSurfer 7.4.1", 1.3, 21.5, None),
        ("11", "1.5T", "FreeSurfer 7", None, None, 140),
        ("21", None, None, None, None, None),
    ]
    spans = "round(death_month_earliest), round(death_month_latest), round(last_contact_month_latest)"
    assert space.rows(f"SELECT died, {spans} FROM participants ORDER BY participant_id") == [
        (True, 24, 36, 0),
        (True, 12, 12, 0),
        (True, 12, 12, 0),
        (False, None, None, 12),
        (True, 12, 12, 0),
        (False, None, None, 0),
        (True, None, None, 0),
    ]
    assert space.one("SELECT count(*) FROM timepoints") == 7
