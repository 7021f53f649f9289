"""Named participants: their history, forecast and interval. Only made when asked for."""

from cohortcast.errors import UserError, some
from cohortcast.models.paper import PAPER, wording
from cohortcast.models.task import Target
from cohortcast.reporting.page import Plot, Section
from cohortcast.reporting.plots import colours, panels
from cohortcast.schema import store
from cohortcast.schema.catalogue import RATIOS
from cohortcast.schema.store import Connection

_WHO = "cohort = $1 AND participant_id = $2"
_RISK = "probability of dementia"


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
        f"""SELECT month, measure AS target, value FROM observations WHERE {_WHO}
        UNION ALL SELECT month, '{_RISK}', (diagnosis = 'DEM')::DOUBLE FROM timepoints WHERE {_WHO}""",
        key,
    ).df()
    # The reported runs' forecasts if there are any, and for each model those of one run.
    forecasts = con.execute(
        f"""FROM (
            FROM forecast_values
            UNION ALL BY NAME
            SELECT run, model, cohort, participant_id, horizon_months, '{_RISK}' AS target, p_dem AS value
            FROM forecasts WHERE p_dem IS NOT NULL
        ) JOIN (SELECT run, model, cohort, participant_id, horizon_months, origin_month FROM forecasts)
            USING (run, model, cohort, participant_id, horizon_months)
        WHERE {_WHO}
        QUALIFY list_contains($3, run) = bool_or(list_contains($3, run)) OVER ()
            AND run = arg_max(run, (list_contains($3, run), run)) OVER (PARTITION BY model)
        ORDER BY horizon_months""",
        [*key, runs],
    ).df()
    palette = colours(sorted(set(forecasts["model"])))
    names = sorted(set(forecasts["target"]), key=lambda name: (name == _RISK, name))
    names = names or [*(target.name for target in PAPER.continuous), _RISK]
    titles = [wording(Target(name)).title + " (% of ICV)" * (name in RATIOS) for name in names]
    figure, axes = panels(titles, legend=palette)
    for name, panel in zip(names, axes, strict=True):
        found, factor = history[history["target"] == name], 100 if name in RATIOS else 1
        panel.plot(found["month"] / 12, found["value"] * factor, "o", color="black", ms=4)
        for model, line in forecasts[forecasts["target"] == name].groupby("model"):
            years = (line["origin_month"] + line["horizon_months"]) / 12
            panel.plot(years, line["value"] * factor, color=palette[model])
            for suffix in ("", "_50"):
                ends = (line[f"{side}{suffix}"] * factor for side in ("lower", "upper"))
                panel.fill_between(years, *ends, color=palette[model], alpha=0.15, lw=0)
        panel.set(xlabel="years since the first visit")
    about = (
        "bands are the 50% and 90% intervals" if len(forecasts) else "there is no forecast yet: run cohortcast forecast"
    )
    return Plot(f"Participant {who['participant_id']} of {who['cohort']}. Dots are visits; {about}.", figure)
