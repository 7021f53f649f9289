"""Death and last contact, from the forms that ADNI fills in when someone leaves."""

import pandas as pd

from cohortcast.etl.rows import CELL, Rows


def settle_exits(forms: list[Rows], adverse_events: list[Rows], visits: list[Rows]) -> None:
    """A form's date is the last contact, or for a death the latest that it can have been."""
    if not (forms := [rows for rows in forms if "last_contact_date" in rows.frame]):
        return
    events = [rows.frame for rows in adverse_events if "death_date" in rows.frame]
    has_year = {person for frame in events for person in frame["participant_id"][frame["death_date"].notna()]}
    last_visits = _last_visits(visits)
    for rows in forms:
        frame = rows.frame
        died = frame.reindex(columns=["died"])["died"].notna()
        known = died & frame["participant_id"].isin(has_year)
        rows.blank("last_contact_date", known, "an adverse event gives the year of the death")
        for prefix in (prefix for prefix in ("", CELL) if f"{prefix}last_contact_date" in frame):
            frame[f"{prefix}death_date"] = frame[f"{prefix}last_contact_date"].where(died, None)
            frame[f"{prefix}last_contact_date"] = frame[f"{prefix}last_contact_date"].where(~died, None)
        # People leave one phase and join the next, or leave only a part of the study.
        dates = zip(frame["participant_id"], frame["last_contact_date"].astype("string").fillna(""), strict=True)
        left = pd.Series([day > last_visits.get(person, "") for person, day in dates], frame.index, bool)
        is_doubtful = frame["line"].isin([issue.line for issue in rows.issues])
        rows.keep(died | left | is_doubtful, "it gives no death, and no contact after the last visit")


def _last_visits(visits: list[Rows]) -> dict[str, str]:
    dated = [rows.frame[["participant_id", "visit_date"]].dropna() for rows in visits if "visit_date" in rows.frame]
    if not (dated := [frame for frame in dated if len(frame)]):
        return {}
    return dict(pd.concat(dated).groupby("participant_id")["visit_date"].max().dt.strftime("%Y-%m-%d"))
