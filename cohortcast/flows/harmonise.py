"""Removing site effects, and listing or deleting what was removed."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Literal

import pandas as pd

from cohortcast.console.printing import SIMULATED, frame_as_text
from cohortcast.dataset import harmonisation
from cohortcast.dataset.harmonisation import Harmonisation
from cohortcast.dataset.selections import read_selections
from cohortcast.errors import UserError, require_known, some
from cohortcast.runtime.arguments import as_list, checked
from cohortcast.schema import store


@dataclass
class Harmonised:
    """The measures that are now in `harmonised`. `sites` has each one's people, and its median shift and scale."""

    name: str
    by: str
    keep: list[str]
    measures: list[str]
    sites: pd.DataFrame
    notes: list[str]
    simulated: bool

    def __str__(self) -> str:
        title = (
            f"'{self.name}' removes the effect of {self.by} from {some(self.measures)}, and keeps that of "
            f"{some(self.keep, 20) or 'no covariate'}{': ' + SIMULATED if self.simulated else ''}."
        )
        sites = self.sites.drop(columns="site") if self.by == "cohort" else self.sites.rename(columns={"site": self.by})
        return "\n".join([title, frame_as_text(sites), *self.notes])


@checked
def harmonise(
    name: str,
    cohorts: str | Sequence[str],
    measures: str | Sequence[str],
    *,
    by: Literal["site", "scanner", "cohort"] = "site",
    keep: str | Sequence[str] = ("age", "sex"),
    reference: str | None = None,
    db: store.Database = None,
) -> Harmonised:
    """Remove site effects by ComBat. The view `harmonised` has the values, for visits that arrive later too.

    Parameters
    ----------
    name
        The harmonisation. Using the name again replaces it.
    cohorts
        Cohorts or selections, as a list or separated by commas.
    measures
        Numeric measures, or families such as "*_thickness". Their raw values stay as they are.
    by
        What counts as a site.
    keep
        The covariates and measures whose effects are to stay.
    reference
        The site whose scale the others take. Where cohorts share its name, give "COHORT/SITE". By default
        all move to a common one.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.

    Examples
    --------
    >>> cohortcast.harmonise("pooled", ["adni", "aibl"], "hippocampus,*_thickness", keep="age,sex,diagnosis")
    """
    asked = Harmonisation(name, as_list(cohorts), as_list(measures), by, as_list(keep), reference)
    if not asked.cohorts or not asked.measures:
        raise UserError("Name at least one cohort with --cohorts, and one measure with --measures.")
    with store.read_current(db) as con:
        simulated = any(selection.simulated for selection in read_selections(con, asked.cohorts))
    with store.write(db) as con:
        notes = harmonisation.estimate(con, asked)
        done, sites = harmonisation.harmonised_measures(con, name), harmonisation.site_summary(con, name)
    return Harmonised(name, by, asked.keep, done, sites, notes, simulated)


@checked
def harmonisations(*, delete: str | None = None, db: store.Database = None) -> pd.DataFrame:
    """The harmonisations, after deleting one if asked.

    Examples
    --------
    >>> cohortcast.harmonisations(delete="pooled")
    """
    with store.read_current(db) as con:
        found = harmonisation.stored_harmonisations(con)
    if delete is not None:
        del found[require_known("harmonisation", delete, found)]
        with store.write(db) as con:
            harmonisation.delete_harmonisation(con, delete)
    return pd.DataFrame(map(asdict, found.values()), columns=[field.name for field in fields(Harmonisation)])
