"""Named participants: their history, forecast and interval. Only made when asked for."""

from cohortcast.errors import UserError, some
from cohortcast.reporting.page import Plot, Section
from cohortcast.reporting.plots import colours, panels
from cohortcast.schema import store
from cohortcast.schema.catalogue import DIAGNOSES
from cohortcast.schema.store import Connection

_WHO = "cohort = $1 AND participant_id = $2"


def participant_section(con: Connection, names: list[str], runs: list[str]) -> Section:
    people = [_find(con, name) for name in names]
    blocks = ["This section shows individual participants. Take care with whom you share the page."] if people else []
    return Section(
        "Participants", [*blocks, *(_plot(con, who, runs) for who in people)], any(who["simulated"] for who in people)
    )


def _find(con: Connection, name: str) -> dict:
    query = """SELECT cohort, participant_id, simulated OR cohort IN (
            SELECT DISTINCT cohort FROM forecasts JOIN runs USING (run) WHERE runs.simulated
        ) AS simulated
        FROM participants JOIN cohorts USING (cohort) WHERE $1 IN (participant_id, cohort || ':' || participant_id)"""
    found = store.rows(con, query, name)
    if len(found) != 1:
        choices = some(f"{row['cohort']}:{name}" for row in found)
        raise UserError(
            f"Several cohorts have '{name}'. Name one of: {choices}." if found else f"There is no participant '{name}'."
        )
    return found[0]


def _plot(con: Connection, who: dict, runs: list[str]) -> Plot:
    key = [who["cohort"], who["participant_id"]]
    history = con.execute(
        f"SELECT month, mmse, diagnosis, ventricles / icv AS ventricles_icv FROM timepoints WHERE {_WHO}", key
    ).df()
    # The reported runs' forecasts if there are any, and for each model those of one run.
    forecasts = con.execute(
        f"""FROM forecasts WHERE {_WHO}
        QUALIFY list_contains($3, run) = bool_or(list_contains($3, run)) OVER ()
            AND run = arg_max(run, (list_contains($3, run), run)) OVER (PARTITION BY model)
        ORDER BY horizon_months""",
        [*key, runs],
    ).df()
    palette = colours(sorted(set(forecasts["model"])))
    figure, axes = panels(["MMSE", "ventricles (% of ICV)", "probability of dementia"], legend=palette)
    for name, factor, panel in zip(["mmse", "ventricles_icv", "p_dem"], [1, 100, 1], axes, strict=True):
        found = (
            history[name] if name in history else history["diagnosis"].map({d: float(d == "DEM") for d in DIAGNOSES})
        )
        panel.plot(history["month"] / 12, found.astype(float) * factor, "o", color="black", ms=4)
        for model, line in forecasts.groupby("model"):
            years = (line["origin_month"] + line["horizon_months"]) / 12
            panel.plot(years, line[name] * factor, color=palette[model])
            for suffix in ("", "_50") if name != "p_dem" else ():
                ends = (line[f"{name}_{side}{suffix}"] * factor for side in ("lower", "upper"))
                panel.fill_between(years, *ends, color=palette[model], alpha=0.15, lw=0)
        panel.set(xlabel="years since the first visit")
    about = (
        "bands are the 50% and 90% intervals" if len(forecasts) else "there is no forecast yet: run cohortcast forecast"
    )
    return Plot(f"Participant {who['participant_id']} of {who['cohort']}. Dots are visits; {about}.", figure)
