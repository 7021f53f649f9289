"""A conversion study's sections."""

import gzip
from collections.abc import Callable, Iterator

import nibabel as nib
import numpy as np
import pandas as pd

from cohortcast.reporting.disclosure import FEWEST, HIDDEN, few, near, pooled, rounded, sides_sql
from cohortcast.reporting.page import Block, Plot, Section, Table
from cohortcast.reporting.plots import colours, panels
from cohortcast.reporting.selections import by_selection
from cohortcast.schema import store
from cohortcast.schema.store import Connection

_MOST_CURVES = 8
_LABELLED = f"""{by_selection("conversion_predictions")}
    JOIN {by_selection("conversion_labels")} USING (run, cohort, participant_id, horizon_months)"""
_GROUP = ["population", "horizon_months"]


def conversion_section(con: Connection, record: dict, counts: dict[str, list[int]]) -> Section:
    """`counts` has the exact counts of each cohort's people that are on the page, and gains this section's."""

    def frame(query: str) -> pd.DataFrame:
        return con.execute(query, [record["run"]]).df()

    cohort = record["settings"]["cohort"]
    # The smaller class counts, and of it only those whom some split tested.
    large = frame(
        f"""SELECT cohort, population, horizon_months FROM (
            SELECT cohort, population, horizon_months, people FROM conversion_inclusion
            WHERE run = $1 AND step IN ('included sMCI', 'included pMCI')
            UNION ALL
            SELECT cohort, population, horizon_months, count(DISTINCT participant_id)
            FROM {_LABELLED}
            WHERE run = $1 GROUP BY cohort, population, horizon_months, label
        ) GROUP BY ALL HAVING min(people) >= {FEWEST}"""
    )
    stored = frame(
        """SELECT own.* EXCLUDE (run), auc_sd, ci_lower AS auc_lower_95, ci_upper AS auc_upper_95
        FROM conversion_summary AS own JOIN (
            SELECT run, cohort, population, horizon_months, model, features, stddev(value) AS auc_sd
            FROM conversion_scores WHERE run = $1 AND metric = 'auc' GROUP BY ALL
        ) USING (run, cohort, population, horizon_months, model, features)
        LEFT JOIN (FROM score_intervals WHERE metric = 'auc') AS ends
            ON (ends.run, ends.model, ends.cohort) = (own.run, own.model, own.cohort)
            AND stratum = format('{}, {} months, {}', population, horizon_months, features)
        ORDER BY own.cohort, population, horizon_months, auc DESC"""
    )
    summary = stored.merge(large)
    tests = frame(
        "SELECT * EXCLUDE (run, test, family, people, statistic) FROM conversion_comparisons WHERE run = ? ORDER BY ALL"
    ).merge(large)
    included = frame(
        """SELECT cohort, population, horizon_months, step, people FROM conversion_inclusion WHERE run = ?
        ORDER BY cohort, population, horizon_months, position"""
    )
    calibration = frame("SELECT * EXCLUDE (run) FROM conversion_calibration WHERE run = ? ORDER BY ALL")
    included, calibration = _with_safe_counts(included, _without_near_estimates(calibration), cohort, counts)
    own = summary[summary["cohort"] == cohort]
    hidden = f"Scores are left out where fewer than {FEWEST} stable or {FEWEST} progressive people were tested."
    blocks: list[Block] = [
        *(_answer(rows, tests, cohort) for _, rows in own.groupby(_GROUP)),
        *[hidden] * (len(summary) < len(stored)),
        Table("Feature sets. Means over the splits.", _tidy(summary.dropna(axis=1, how="all"))),
        Table("Who was included. A person can lack several features.", _tidy(included), len(included) > 15),
        *_roc(frame, own),
        Table("Corrected resampled t-tests between experiments; the sign is a minus b.", _tidy(tests), True),
        Table("Held-out risks against what followed, for everyone with MCI at baseline.", _tidy(calibration)),
        *_weight_maps(con, record["run"]),
    ]
    return Section(f"Conversion from MCI: {record['run']}", blocks, record["simulated"])


def _with_safe_counts(
    included: pd.DataFrame, calibration: pd.DataFrame, trained_on: str, counts: dict[str, list[int]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The steps overlap, so a cohort's counts are all rounded if any two of its groups differ by a few people."""
    sizes: dict[str, list[int]] = {trained_on: list(calibration["people"])}
    for (cohort, *_), rows in included.groupby(["cohort", *_GROUP]):
        steps = rows.set_index("step")["people"]
        everyone, kept = steps["MCI at baseline"], steps["included sMCI"] + steps["included pMCI"]
        labelled = everyone - steps.filter(regex="^no label").sum()
        sizes.setdefault(cohort, []).extend([*steps, kept, labelled, labelled - kept])
        if few(everyone):
            # Which steps there are would itself describe these people.
            included = included.drop(rows.index[1:])
    exact = [name for name, own in sizes.items() if not any(near(size, [0, *own, *counts[name]]) for size in own)]
    for cohort in exact:
        counts[cohort] += sizes[cohort]
    people = included["people"].astype(object)
    return (
        included.assign(people=people.where(included["cohort"].isin(exact), people.map(rounded))),
        calibration if trained_on in exact else calibration.assign(people=calibration["people"].map(rounded)),
    )


def _without_near_estimates(calibration: pd.DataFrame) -> pd.DataFrame:
    """Two Kaplan-Meier estimates that differ by a few people, or a few conversions, give those people's outcomes."""
    estimate = ["kaplan_meier", "ci_lower", "ci_upper"]
    masked, people, conversions = calibration.astype(dict.fromkeys(estimate, object)), list[int](), list[int]()
    for row in calibration.itertuples():
        converted = round(row.kaplan_meier * row.people)
        if near(row.people, people) or near(converted, [row.people, *conversions]):
            masked.loc[row.Index, estimate] = HIDDEN
        else:
            people.append(row.people)
            conversions.append(converted)
    return masked


def _tidy(frame: pd.DataFrame) -> pd.DataFrame:
    """Without the labels that are the same on every row."""
    same = [name for name in ("cohort", *_GROUP) if name in frame and frame[name].nunique() == 1]
    return frame.drop(columns=same).rename(columns=lambda name: name.replace("_", " "))


def _answer(rows: pd.DataFrame, tests: pd.DataFrame, cohort: str) -> str:
    best = rows.iloc[0]
    where = f"In {cohort}" + f" ({best['population']})" * (best["population"] != "main")
    text = (
        f"{where}, conversion within {best['horizon_months']} months is best predicted by {best['model']} on "
        f"{best['features']}: AUC {best['auc']:.3f}, balanced accuracy {best['balanced_accuracy']:.3f}."
    )
    if len(rivals := rows[rows["model"] == best["model"]]) > 1:
        pair = [best["features"], rivals.iloc[1]["features"]]
        found = tests[
            (tests[_GROUP] == best[_GROUP]).all(axis=1)
            & (tests[["model_a", "model_b"]] == best["model"]).all(axis=1)
            & tests[["features_a", "features_b"]].isin(pair).all(axis=1)
            & (tests["metric"] == "auc")
        ]
        for q_value in found["q_value"]:
            text += f" Its lead over {pair[1]} is {'' if q_value < 0.05 else 'not '}significant (q = {q_value:.2g})."
    return text


def _roc(frame: Callable[[str], pd.DataFrame], summary: pd.DataFrame) -> Iterator[Plot]:
    counts = frame(
        f"""SELECT cohort, population, horizon_months, model, features, cut
            , count(*) FILTER (label = 'pMCI') AS converted, count(*) FILTER (label = 'sMCI') AS stable
            , {sides_sql("label = 'pMCI'", "label = 'sMCI'")} AS people
        FROM (
            SELECT *, ceil(100 * cume_dist() OVER (
                PARTITION BY cohort, population, horizon_months, model, features ORDER BY probability
            )) AS cut
            FROM {_LABELLED}
            WHERE run = ? AND model <> 'logistic'
        )
        GROUP BY ALL ORDER BY cut DESC"""
    )
    shown = (
        summary[summary["model"] != "logistic"]
        .groupby(_GROUP)
        .head(_MOST_CURVES)[["cohort", *_GROUP, "model", "features"]]
    )
    counts = counts.merge(shown).assign(
        name=lambda rows: rows["features"] + (", " + rows["model"]).where(rows["model"] != "forest", "")
    )
    if not (groups := list(counts.groupby(_GROUP))):
        return
    titles = [f"{months} months" + f", {population}" * (population != "main") for (population, months), _ in groups]
    figure, axes = panels(titles, height=3.8, width=4.6 if len(titles) < 3 else 3.3)
    for (_, rows), panel in zip(groups, axes, strict=True):
        palette = colours(sorted(set(rows["name"])))
        for name, cuts in rows.groupby("name"):
            line = cuts[["stable", "converted"]].groupby(np.array(pooled(cuts["people"]))).sum()
            rates = [np.concatenate([[0], line[side].cumsum() / line[side].sum()]) for side in line]
            panel.plot(*rates, color=palette[name], lw=1.3, label=name)
        panel.plot([0, 1], [0, 1], ":", color="black", lw=1)
        panel.set(xlabel="1 - specificity", ylabel="sensitivity")
        panel.legend(fontsize=7, loc="lower right")
    caption = f"ROC curves of the forests and SVMs. All splits pooled; at most the best {_MOST_CURVES}. "
    yield Plot(caption + "Steps with too few people are joined.", figure)


def _weight_maps(con: Connection, run: str) -> Iterator[Plot]:
    for row in store.rows(con, "FROM weight_maps WHERE run = ? ORDER BY horizon_months, features, model", run):
        image = nib.as_closest_canonical(nib.Nifti1Image.from_bytes(gzip.decompress(row["nifti"])))
        weights, sizes = image.get_fdata(), image.header.get_zooms()
        peak, limit = np.unravel_index(np.abs(weights).argmax(), weights.shape), np.abs(weights).max() or 1
        figure, axes = panels(["sagittal", "coronal", "axial"], height=2.7, left=0.2)
        for axis, panel in enumerate(axes):
            across, up = (size for other, size in enumerate(sizes) if other != axis)
            plane = np.ma.masked_equal(weights.take(peak[axis], axis).T, 0)
            panel.imshow(
                plane, "RdBu_r", vmin=-limit, vmax=limit, origin="lower", aspect=up / across, interpolation="none"
            )
            panel.set_axis_off()
        caption = f"Weights of the {row['model']} on the {row['features']}, {row['horizon_months']} months. "
        yield Plot(
            caption + "Slices through the largest weight; blue where a lower value speaks for conversion.", figure
        )
