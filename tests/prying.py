"""A reader who tries a report's arithmetic, and checks what they find against the people themselves."""

import html
import re
from itertools import combinations

import numpy as np
import pandas as pd

from cohortcast.reporting.plots import colours

STAGES = ["CN", "MCI", "DEM"]
SCORED = {"MMSE error": "true_mmse", "diagnosis mAUC": "true_diagnosis"}


def small(count):
    return 0 < abs(count) < 5


def tables_of(page):
    """Each table of the page as text, by its caption."""
    found = {}
    for caption, body in re.findall(r"<summary>(.*?)</summary>(.*?)</table>", page, re.DOTALL):
        header, *rows = (re.findall(r"<t[hd](?: [^>]*)?>(.*?)</t", row) for row in re.findall(r"<tr>.*", body))
        found[html.unescape(caption)] = pd.DataFrame(rows, columns=header).map(html.unescape)
    return found


def exact(text):
    """The exact counts in a cell such as '12 / hidden (p = 0.5)'."""
    return [int(part) for part in text.partition(" (")[0].replace(",", "").split(" / ") if part.isdigit()]


class Reader:
    def __init__(self, space, page, figures):
        """`figures` has the page's matplotlib figures by caption: the numbers that its SVG and PDF files draw."""
        self.tables, self.figures, self.space = tables_of(page), figures, space
        self.visits = space.frame("FROM timepoints JOIN participants USING (cohort, participant_id) ORDER BY month")
        self.targets = space.frame("FROM predictions WHERE model = 'carry-forward'")

    def table(self, start):
        return next((table for caption, table in self.tables.items() if caption.startswith(start)), pd.DataFrame())

    def panels(self, start):
        return {a.get_title(): a for caption, f in self.figures.items() if caption.startswith(start) for a in f.axes}

    def leaks(self):
        """Each thing that can be learnt about one to four people, as (kind, cohort)."""
        found = set()
        for cohort in self.table("The cohorts as")["cohort"]:
            visits = self.visits[self.visits["cohort"] == cohort]
            checks = [*self._cohort(cohort, visits), *self._characteristics(cohort, visits)]
            checks += [*self._scores(cohort, visits), *self._calibration(cohort)]
            found |= {(kind, cohort) for kind, people in checks if small(people)}
        return found

    def _totals(self, cohort):
        row = self.table("The cohorts as").set_index("cohort").loc[cohort]
        return exact(row["people"]) + exact(row["with 2+ visits"])

    def _cohort(self, cohort, visits):
        totals, row = self._totals(cohort), self.table("The cohorts as").set_index("cohort").loc[cohort]
        yield from (("size", count) for count in [*totals, *(a - b for a, b in combinations(totals, 2))])
        if row["follow-up (years)"][:1].isdigit() or exact(row["timepoints"]):
            yield "follow-up", (visits.groupby("participant_id").size() > 1).sum()
        if panel := self.panels("Follow-up").get(cohort):
            bars = [bar.get_height() for bar in panel.patches]
            yield from (("bar", count) for count in [*bars, totals[0] - sum(bars)])
        shares = self.table("Missingness").set_index("")
        for measure in ("mmse", "diagnosis") if cohort in shares else ():
            if shares.loc[measure, cohort].endswith("%"):
                lacking = visits.groupby(visits[measure].isna())["participant_id"].nunique()
                yield from (("missing", count) for count in lacking)
        issues = self.table("Data issues")
        counted = [count for row in issues.itertuples() if row.cohort == cohort for count in exact(row.rows)]
        yield from (("issues", n) for n in [*counted, *(total - sum(counted) for total in exact(row["data issues"]))])

    def _characteristics(self, cohort, visits):
        if cohort not in (table := self.table("Participant characteristics")):
            return
        table = table.set_index("")
        cells, first = table[cohort], visits[visits.duplicated("participant_id", keep=False)]
        first = first.drop_duplicates("participant_id")
        rows = {name: exact(text) for name, text in cells.items() if "/" in name}
        yield from (("count", count) for counts in rows.values() for count in counts)
        sex, stages = rows.get("Sex (M / F)", []), rows.get("Baseline diagnosis (CN / MCI / DEM)", [])
        totals = self._totals(cohort) + [sum(row) for row, size in [(sex, 2), (stages, 3)] if len(row) == size]
        if len(first) in totals:
            totals = [total for total in totals if total >= len(first)]
            yield from (("margin", total - sum(row)) for total in totals for row in (sex, stages) if sum(row))
        split = [stage for stage in STAGES if exact(cells.get(f"{stage}: sex (M / F)", ""))]
        for level in ("M", "F") if split and len(sex) == 2 else ():
            yield "margin", ((first["sex"] == level) & ~first["diagnosis"].isin(split)).sum()
        yield from (("margin", first["sex"][first["diagnosis"] == stage].isna().sum()) for stage in split)
        aged = first.dropna(subset="age")
        means = [stage for stage in STAGES if cells.get(f"{stage}: baseline age (y)", "")[:1].isdigit()]
        yield from (("mean", (aged["diagnosis"] == stage).sum()) for stage in means)
        if cells.get("Baseline age (y)", "")[:1].isdigit():
            yield "mean", (~aged["diagnosis"].isin(means)).sum()
        for name, text in cells.items():
            if "p =" in text and re.search("hidden|<", text + table.iloc[:, 0][name]):
                yield "p-value", 1

    def _scores(self, cohort, visits):
        board, groups = self.table("Leaderboard"), self.table(f"Subgroups of {cohort},")
        first = visits.drop_duplicates("participant_id").set_index("participant_id")
        dots = self.panels(f"Scores on {cohort} (")
        for label, truth in SCORED.items() if len(self.targets) else ():
            own = self.targets[(self.targets["cohort"] == cohort) & self.targets[truth].notna()]
            people = first.loc[own["participant_id"].unique()]
            if len(board) and board[label][board["cohort"] == cohort].str.match(r"\d").any():
                yield "score", len(people)
                if truth == "true_diagnosis":
                    yield "score", own.groupby(truth)["participant_id"].nunique().nlargest(2).min()
            if any(line.get_marker() == "o" for title, p in dots.items() if label in title for line in p.lines):
                yield "fold", own.groupby("fold")["participant_id"].nunique().min()
            shown = groups[groups["metric"] == label] if len(groups) else pd.DataFrame(columns=["group", "people"])
            for name in ("sex", "diagnosis"):
                levels = shown["group"].str.extract(f"^{name}=(.*)")[0].dropna()
                yield from (("subgroup", (people[name] == level).sum()) for level in levels)
                # A cross-validated mAUC leaves out the folds that have one diagnosis, so it gives no exact rest.
                if len(levels) and truth == "true_mmse":
                    yield "subgroup", (~people[name].isin(levels)).sum()
            ticks = [t.get_text() for p in self.panels(f"{cohort} by").values() for t in p.get_xticklabels()]
            counts = [n for text in [*shown["people"], *ticks] for n in exact(text.split("\n")[-1])]
            yield from (("tick or subgroup size", total - n) for total in [0, *self._totals(cohort)] for n in counts)

    def _calibration(self, cohort):
        if panel := self.panels("Calibration of").get(cohort):
            own = self.targets[self.targets["cohort"] == cohort].dropna(subset="true_diagnosis")
            tenth = np.minimum(own["p_dem"] * 10 // 1, 9)
            runs = [own[tenth.between(a, b)] for a in range(10) for b in range(a, 10)]
            grey = (line for line in panel.lines if line.get_color() == colours(["carry-forward"])["carry-forward"])
            for forecast in (x for line in grey for x in line.get_xdata()):
                drawn = next(run for run in runs if np.isclose(run["p_dem"].mean(), forecast, rtol=1e-9))
                sides = drawn.groupby(drawn["true_diagnosis"] == "DEM")["participant_id"].nunique()
                yield from (("calibration", count) for count in sides)
