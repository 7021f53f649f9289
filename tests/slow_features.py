"""The L2C transform written the plain way: pandas, one row at a time, straight from its definition."""

import numpy as np

REGIONS = ["ventricles", "fusiform", "whole_brain", "hippocampus", "mid_temporal"]
MEASURES = ["mmse", "cdr_global", *(f"{region}_icv" for region in REGIONS), "icv"]


def usable_visits(timepoints):
    visits = timepoints.assign(dx=timepoints["diagnosis"].map({"CN": 0, "MCI": 1, "DEM": 2}).astype(float))
    for region in REGIONS:
        visits[f"{region}_icv"] = visits[region] / visits["icv"]
    return visits.dropna(how="all", subset=["dx", "mmse", "cdr_global", "icv", *REGIONS]).sort_values("month")


def summarise(history, measure, target_month):
    known = history[history[measure].notna()]
    if known.empty:
        return [np.nan] * 7
    times, values = known["month"], known[measure]
    change = np.nan
    if len(known) > 1:
        change = (values.iloc[-1] - values.iloc[-2]) / (times.iloc[-1] - times.iloc[-2])
    found = [values.iloc[-1], target_month - times.iloc[-1], change]
    for extreme in (values.min(), values.max()):
        found += [extreme, target_month - times[values == extreme].max()]
    return found


def features_of(history, target):
    month, row = target["month"], {}
    last, since, _, best, since_best, worst, since_worst = summarise(history, "dx", month)
    milder = history[history["dx"] < last]
    row |= {"mr_dx": last, "time_since_mr_dx": since, "best_dx": best, "time_since_best_dx": since_best}
    row |= {"worst_dx": worst, "time_since_worst_dx": since_worst}
    row |= {"milder": float(len(milder) > 0), "time_since_milder": month - milder["month"].max()}
    for measure in MEASURES:
        names = ["mr", "time_since_mr", "mr_change", "low", "time_since_low", "high", "time_since_high"]
        row |= dict(zip((f"{name}_{measure}" for name in names), summarise(history, measure, month), strict=True))
    return row | {"history_month": history["month"].iloc[-1], "target_month": month, "target_age": target["age"]}


def pairs_of(timepoints):
    """Every (history, later visit) row of one person."""
    visits = usable_visits(timepoints)
    for size in range(1, len(visits)):
        for _, target in visits.iloc[size:].iterrows():
            answers = {"target_mmse": target["mmse"], "target_ventricles_icv": target["ventricles_icv"]}
            yield features_of(visits.iloc[:size], target) | answers
