import gzip

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, recall_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from support import Workspace, ingest_simulated

import cohortcast
from cohortcast import UserError
from cohortcast.conversion_study import classifiers
from cohortcast.conversion_study.people import feature_sets, read_features, read_labels
from cohortcast.conversion_study.risk import Cases, estimate_risks
from cohortcast.dataset.selections import read_selections
from cohortcast.evaluation.splits import stratified_splits
from cohortcast.imaging import kernels
from cohortcast.imaging.finding import find_images
from cohortcast.schema import store
from cohortcast.simulate.images import planted, write_caps

# Each course as month:diagnosis, with X for dementia of another cause, and its label or reason.
COURSES = {
    "0:MCI 12:DEM": "pMCI",
    "0:MCI 38.9:DEM": "pMCI",
    "0:MCI 12:DEM 36:MCI": "pMCI",
    "0: 6:MCI 44:DEM": "pMCI",
    "0:MCI 33.1:MCI": "sMCI",
    "0:MCI 24:CN 48:CN": "sMCI",
    "0:MCI 36:MCI 48:DEM": "sMCI",
    "0:MCI 36:MCI 48:X": "sMCI",
    "0:MCI 32.9:MCI": "followed for less",
    "0:MCI 24:MCI 48:": "followed for less",
    "0:MCI": "followed for less",
    "0:MCI 24:MCI 48:DEM": "dementia after the horizon",
    "0:MCI 24:X": "dementia of another cause",
    "0:MCI 12:DEM 24:X": "dementia of another cause",
    "0:CN 12:MCI 24:DEM": None,
}


def test_labels(space):
    rows = [
        f"{course},{month},{stage.replace('X', 'DEM')},{'other' * (stage == 'X')},25"
        for course in COURSES
        for month, stage in (visit.split(":") for visit in course.split())
    ]
    space.table("\n".join(["participant_id,month,diagnosis,aetiology,mmse", *rows, ""]))
    with store.read(space.db) as con:
        labels, early = (
            read_labels(con, read_selections(con, ["c"]), months).loc["c"].query("at_baseline") for months in (36, 12)
        )
    expected = {course: outcome for course, outcome in COURSES.items() if outcome}
    found = labels["label"].fillna(labels["reason"])
    assert {course: text[: len(expected[course])] for course, text in found.items()} == expected
    assert list(labels.index[labels["reverted"]]) == ["0:MCI 12:DEM 36:MCI", "0:MCI 24:CN 48:CN"]
    assert early["label"]["0:MCI 24:MCI 48:DEM"] == "sMCI"


def test_amyloid_groups(space):
    space.table("participant_id,month,diagnosis,av45,pib\na,0,CN,1.10,2\nb,0,DEM,,1.48\nc,0,DEM,,1.47\nd,0,CN,,\n")
    expected = [(False, "CN-negative"), (True, "AD-positive"), (False, None), (None, None)]
    assert space.rows("SELECT amyloid, amyloid_group FROM baselines ORDER BY participant_id") == expected


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("study"))
    space.truth = ingest_simulated(space, "adni", 0.25)
    ingest_simulated(space, "macc", 0.2)
    write_caps(space.truth[space.truth["participant_id"] != "1"], space.folder / "caps")
    features = "base,base+fdg,age+mmse,base+scores"
    space.result = cohortcast.conversion(
        "adni", features=features, splits=6, test="macc", images=space.folder / "caps", run="s", db=space.db
    )
    return space


def test_results_agree_with_plain_scikit_learn_on_the_same_splits(study):
    people = study.frame("""
        SELECT participant_id, label = 'pMCI' AS y, sex = 'F' AS female, education_years, mmse, cdr_sb
        FROM conversion_labels JOIN participants USING (cohort, participant_id)
        JOIN timepoints USING (cohort, participant_id) ANTI JOIN missing_images USING (cohort, participant_id)
        WHERE run = 's' AND cohort = 'adni' AND month = 0 AND label IS NOT NULL AND fdg IS NOT NULL ORDER BY 1""")
    x, y = people.iloc[:, 2:].to_numpy(float), people["y"].to_numpy(int)
    train, test = stratified_splits(y, 6, 0)[4]
    plain = {
        "forest": RandomForestClassifier(100, max_depth=5, class_weight="balanced", random_state=4),
        "logistic": make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", tol=1e-8)),
    }
    for name, model in plain.items():
        theirs, ours = (
            model.fit(x[train], y[train]).predict_proba(x[test])[:, 1],
            f"cohort = 'adni' AND model = '{name}' AND features = 'base' AND split = 4",
        )
        stored = dict(
            study.rows(f"SELECT participant_id, probability FROM conversion_predictions WHERE run = 's' AND {ours}")
        )
        assert stored == pytest.approx(dict(zip(people["participant_id"][test], theirs, strict=True)), abs=1e-3)
        scores = dict(study.rows(f"SELECT metric, value FROM conversion_scores WHERE run = 's' AND {ours}"))
        expected = (
            roc_auc_score(y[test], theirs),
            balanced_accuracy_score(y[test], theirs > 0.5),
            recall_score(y[test], theirs > 0.5),
        )
        assert (scores["auc"], scores["balanced_accuracy"], scores["sensitivity"]) == pytest.approx(expected)


def test_compared_sets_share_people_and_splits_and_losses_are_counted(study):
    groups = (
        "SELECT list((split, participant_id) ORDER BY split, participant_id) AS who FROM "
        "conversion_predictions WHERE run = 's' AND cohort = 'adni' GROUP BY model, features"
    )
    assert study.one(f"SELECT count(*), count(DISTINCT who) FROM ({groups})") == (12, 1)
    lacking = (
        "SELECT count(*) FROM conversion_labels JOIN timepoints USING (cohort, participant_id) WHERE run = "
        "'s' AND cohort = 'adni' AND month = 0 AND label IS NOT NULL AND fdg IS NULL"
    )
    assert (
        study.one("SELECT people FROM conversion_inclusion WHERE run = 's' AND cohort = 'adni' AND step = 'lacks fdg'")
        == study.one(lacking)
        > 0
    )
    assert study.rows("SELECT DISTINCT features FROM conversion_scores WHERE run = 's' AND cohort = 'macc'") == [
        ("age+mmse",)
    ]
    forests = "model_a = 'forest' AND model_b = 'forest' AND metric = 'auc' AND run = 's'"
    assert study.one(f"SELECT count(*) FROM conversion_comparisons WHERE {forests}") == 6
    assert "SIMULATED" in str(study.result)
    assert "The t1 maps are: space-Ixi549Space modulated-on." in study.result.notes


def test_the_weight_maps_find_the_planted_regions(study):
    paths = sorted(study.folder.glob("s-maps/*.nii.gz"))
    assert len(paths) == 4
    for path in paths:
        weights = nib.load(path).get_fdata().ravel()
        assert (planted(path.name.partition("-")[0]).ravel()[np.argsort(weights)[:20]] > 0.3).mean() > 0.8


def test_the_svm_agrees_with_scikit_learn_on_corrected_and_smoothed_voxels(study, tmp_path, monkeypatch):
    monkeypatch.setattr(kernels, "_SLAB_BYTES", 1 << 20)
    paths, random = sorted(study.folder.glob("caps/subjects/*/*/t1/**/*.gz"))[:70], np.random.default_rng(0)
    ages, controls, rows = random.uniform(60, 90, 70), np.arange(70) < 20, np.arange(20, 70)
    sigma = 8 / 2.3548 / np.array(nib.load(paths[0]).header.get_zooms())
    x = np.array([ndimage.gaussian_filter(nib.load(path).get_fdata(), sigma).ravel() for path in paths])
    x -= np.outer(ages - ages[controls].mean(), np.polyfit(ages[controls], x[controls], 1)[0])
    signal = x @ planted("t1").ravel()
    y = (signal < np.quantile(signal, 0.4)).astype(int)
    best = []
    for inner, held in StratifiedKFold(10, shuffle=True, random_state=0).split(rows, y[rows]):
        kernel, inner, held = x @ x.T, rows[inner], rows[held]
        fits = (
            SVC(C=c, kernel="precomputed", class_weight="balanced", tol=1e-6).fit(
                kernel[np.ix_(inner, inner)], y[inner]
            )
            for c in classifiers.COSTS
        )
        best.append(
            classifiers.COSTS[
                np.argmax([balanced_accuracy_score(y[held], fit.predict(kernel[np.ix_(held, inner)])) for fit in fits])
            ]
        )
    theirs = SVC(C=np.exp(np.log(best).mean()), kernel="linear", class_weight="balanced", tol=1e-6).fit(
        x[rows], y[rows]
    )
    with (tmp_path / "scratch").open("w+b") as scratch:
        maps = kernels.Maps(paths, 8, scratch)
        maps.correct_for_age(ages, controls)
        ours = classifiers.tuned_svm(maps.kernel, y, rows, 0)
        weights = nib.Nifti1Image.from_bytes(gzip.decompress(maps.weight_maps(ours.weights[None])[0])).get_fdata()
    np.testing.assert_allclose(ours.score(maps.kernel), theirs.decision_function(x), atol=2e-3)
    np.testing.assert_allclose(weights.ravel(), theirs.coef_[0], atol=1e-4)


def test_shuffled_labels_give_chance_for_every_feature_set(study, space):
    # Each person with MCI keeps their baseline and images, and gets another's later visits.
    truth = study.truth
    first, later = truth.drop_duplicates("participant_id"), truth[truth.duplicated("participant_id")]
    mci = first[first["diagnosis"] == "MCI"].set_index("participant_id")["visit_date"]
    partner = pd.Series(np.random.default_rng(0).permutation(mci.index), mci.index)
    later = later.loc[later["participant_id"].isin(mci.index), ["participant_id", "visit_date", "diagnosis"]]
    moved = later["participant_id"].map(partner)
    later = later.assign(
        participant_id=moved, visit_date=later["visit_date"] - later["participant_id"].map(mci) + moved.map(mci)
    )
    space.table(pd.concat([first, later]).to_csv(index=False))
    result = cohortcast.conversion(
        "c", features="base+ravlt,scores", splits=10, images=study.folder / "caps", db=space.db
    )
    assert len(result.summary) == 8 and (result.summary["auc"] - 0.5).abs().max() < 0.13


def test_bad_and_missing_images_are_reported_by_name(study, tmp_path):
    paths = sorted(study.folder.glob("caps/subjects/*/*/t1/**/*.gz"))[:3]
    nib.save(nib.Nifti1Image(np.ones((5, 5, 5)), np.eye(4)), tmp_path / "small.nii")
    (tmp_path / "cut.nii.gz").write_bytes(paths[0].read_bytes()[:9000])
    for name, message in [("small.nii", "another grid"), ("cut.nii.gz", "Cannot read"), ("absent.nii", "Cannot read")]:
        with (tmp_path / "scratch").open("w+b") as scratch, pytest.raises(UserError, match=f"{message}.*{name}"):
            kernels.Maps([*paths, tmp_path / name], 0, scratch)
    assert study.one("SELECT count(*) > 0 FROM missing_images WHERE cohort = 'macc'")


def test_finding_maps_in_caps_and_in_a_table(space):
    people, stem = (
        pd.MultiIndex.from_tuples([("c", "7"), ("c", "8")]),
        "x_T1w_segm-graymatter_space-Ixi549Space_modulated-on",
    )
    wanted = space.write(f"caps/subjects/sub-AIBL7/ses-M00/t1/spm/dartel/group-a/{stem}_probability.nii.gz", "")
    space.write(f"caps/subjects/sub-AIBL7/ses-M00/t1/spm/dartel/group-a/{stem}_fwhm-8mm_probability.nii.gz", "")
    space.write(f"caps/subjects/sub-AIBL7/ses-M00/t1/spm/segmentation/normalized_space/{stem}_probability.nii.gz", "")
    space.write(f"caps/subjects/sub-AIBL8/ses-M036/t1/spm/dartel/group-a/{stem}_probability.nii.gz", "")
    assert find_images(space.folder / "caps", "c", people, []) == {"t1": {("c", "7"): wanted}}
    table = space.write("maps.csv", "Participant ID;FDG\n8;pet/8.nii\n")
    assert find_images(table, "c", people, []) == {"fdg": {("c", "8"): space.folder / "pet/8.nii"}}


def test_risks_are_calibrated_despite_balanced_classes_and_censoring():
    random, count = np.random.default_rng(0), 1500
    x = random.normal(size=(count, 2))
    hazard = 0.006 * np.exp(x[:, 0])
    onset, dropout = 6 * np.ceil(random.exponential(1 / hazard) / 6), 6 * random.integers(0, 10, count)
    y = np.where(onset <= np.minimum(dropout, 36), 1, np.where(dropout >= 36, 0, np.nan))
    followed = np.minimum(np.minimum(onset, dropout), 36)
    risk, remaining, check = estimate_risks(Cases(x, y, followed / 36, np.full(count, np.nan), np.ones(count, bool), 0))
    truth = 1 - np.exp(-36 * hazard)
    survival = np.prod([1 - ((y == 1) & (followed == t)).sum() / (followed >= t).sum() for t in range(6, 37, 6)])
    assert check["kaplan_meier"] == pytest.approx(1 - survival)
    assert check["ci_lower"] < check["mean_risk"] < check["ci_upper"]
    assert risk.mean() == pytest.approx(truth.mean(), abs=0.025) and np.nanmean(y) > truth.mean() + 0.06
    assert np.corrcoef(risk, truth)[0, 1] > 0.85
    assert (remaining[followed > 0] < risk[followed > 0]).all()
    assert check["auc_lower"] > 0.65 and check["calibration_slope_lower"] < 1 < check["calibration_slope_upper"]


def test_the_check_of_risks_tells_noise_and_deaths_lower_them():
    random, count = np.random.default_rng(1), 400
    x, (onset, death) = random.normal(size=(count, 2)), random.exponential([[2], [1]], (2, count))
    y = np.where(onset <= np.minimum(death, 1), 1, np.where(death >= 1, 0, np.nan))
    followed = np.minimum(np.minimum(onset, death), 1)
    risk, _, check = estimate_risks(Cases(x, y, followed, death, np.ones(count, bool), 0))
    assert check["auc_lower"] < 0.5 and check["kaplan_meier"] == pytest.approx((y == 1).mean())
    # With death as censoring it would be 39%.
    assert risk.mean() == pytest.approx((1 - np.exp(-1.5)) / 3, abs=0.04)


def test_only_people_with_mci_now_and_no_outcome_get_a_risk(study):
    latest = "SELECT cohort, participant_id, arg_max(diagnosis, month) AS now FROM timepoints GROUP BY ALL"
    query = (
        f"SELECT DISTINCT now, label FROM conversion_risks JOIN ({latest}) USING (cohort, participant_id) "
        "LEFT JOIN conversion_labels USING (run, cohort, participant_id)"
    )
    assert study.rows(query) == [("MCI", None)]


def test_the_papers_tables_run_as_far_as_the_data_allow(study, new_space):
    space = new_space(study.db)
    result = space.run("conversion", "--cohort", "adni", "--paper-tables", "--splits", "2", "--run", "p")
    assert "Left out, as too few people have the features: base+t1-score" in result.stdout
    rows = space.rows(
        "SELECT population, published_auc FROM conversion_summary WHERE run = 'p' AND model = 'forest' "
        "AND features = 'base'"
    )
    assert rows == [("tables-2-3", 0.726), ("tables-4-5", 0.711), ("tables-6-7", 0.75)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": "base+ravl"}, "Did you mean 'ravlt'"),
        ({"features": "t1-score"}, "--images"),
        ({"smooth": 4}, "Pass --images too"),
        ({"features": "pib"}, "lacks pib"),
    ],
)
def test_mistakes_are_named(study, arguments, message):
    with pytest.raises(UserError, match=message):
        cohortcast.conversion("adni", **arguments, db=study.db)


def test_a_users_measure_goes_before_a_newer_built_in_one_of_its_name(space):
    mapping = '[tables.v]\ncolumns = {participant_id = "id", month = "m", diagnosis = "dx"}\nmarkers.plasma_nfl = "n"'
    space.ingest(space.write("m.toml", mapping), space.write("v.csv", "id,m,dx,n\n1,0,MCI,17\n"))
    with store.read(space.db) as con:
        assert read_features(con, ["c"])[feature_sets(con, ["plasma_nfl"])["plasma_nfl"]].squeeze() == 17


def test_the_check_that_our_trees_skip_is_still_scikit_learns():
    """Overriding a name that has gone would cost the forests half their speed in silence."""
    from sklearn.tree import DecisionTreeClassifier

    assert callable(DecisionTreeClassifier._validate_params)
