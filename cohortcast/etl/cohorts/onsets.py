"""Cohorts that give each person's onset of dementia as an interval, and not as visits."""

import pandas as pd

from cohortcast.etl.adapter import MappingAdapter
from cohortcast.etl.files.listing import Export
from cohortcast.etl.rows import Rows
from cohortcast.schema.catalogue import DAYS_PER_MONTH

# One day, on each clock.
_DAY = {"age": 1 / 365.25, "month": 1 / DAYS_PER_MONTH}


class Onsets(MappingAdapter):
    """The helper columns `_free` and `_diagnosed` become a timepoint with each diagnosis, and nothing else.

    They are known with hindsight, so they only give the state at those two times.
    `_numbered` marks a table with no ids.
    """

    def refine(self, tables: dict[str, list[Rows]], export: Export) -> None:
        for rows in (rows for group in tables.values() for rows in group):
            frame, clock = rows.frame, "age" if "age" in rows.frame else "month"
            if "_numbered" in frame:
                frame["participant_id"] = (frame["line"] - frame["line"].min() + 1).astype(str)
            free, diagnosed = (frame[name] * (12 if clock == "month" else 1) for name in ("_free", "_diagnosed"))
            # Where only the onset is given, the person counts as free of dementia until the day before.
            free = free.clip(upper=diagnosed - _DAY[clock])
            frame["diagnosis"] = (frame[clock] > diagnosed - _DAY[clock]).map({True: "DEM", False: "CN"})
            people, added = frame.groupby("participant_id", observed=True, sort=False), []
            for times, stage in [(free, "CN"), (diagnosed, "DEM")]:
                is_visit = ((frame[clock] - times).abs() < _DAY[clock]).groupby(people.ngroup()).transform("any")
                wanted = times.notna() & ~is_visit & (people.cumcount() == 0)
                added.append(
                    frame[["file", "line", "participant_id"]].assign(**{clock: times}, diagnosis=stage)[wanted]
                )
            rows.frame = pd.concat([frame, *added], ignore_index=True)
