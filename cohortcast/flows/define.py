"""A measure that is worked out from others."""

from dataclasses import dataclass

from cohortcast.dataset.harmonisation_upkeep import estimated_again
from cohortcast.dataset.selections import renew_selections, require_unread
from cohortcast.errors import UserError
from cohortcast.runtime.arguments import checked
from cohortcast.schema import definitions, store
from cohortcast.schema.measures import own_measure


@dataclass
class Defined:
    """`counts` has the timepoints and the people with a value, by cohort. It is None if the measure was deleted."""

    name: str
    counts: dict[str, tuple[int, int]] | None

    def __str__(self) -> str:
        if self.counts is None:
            return f"Deleted the measure {self.name}."
        lines = [
            f"{cohort}: {self.name} has {visits:,} value(s), of {people:,} people."
            for cohort, (visits, people) in self.counts.items()
        ]
        return "\n".join(lines) or f"{self.name} is defined, and no visit has a value for it yet."


@checked
def define(
    name: str,
    expression: str | None = None,
    *,
    description: str | None = None,
    unit: str | None = None,
    minimum: float | None = None,
    maximum: float | None = None,
    delete: bool = False,
    db: store.Database = None,
) -> Defined:
    """Work out a measure in SQL from others at the same visit, in every cohort, now and whenever visits arrive.

    Parameters
    ----------
    name
        The new measure. Defining it again replaces it, unless a run was trained with it.
    expression
        SQL over the names in `measures`, and `month`. True and false become 1 and 0.
    description, unit, minimum, maximum
        What `measures` says of it. A result outside the range is missing.
    delete
        Remove the definition and its values.
    db
        The database; by default `COHORTCAST_DB`, or `cohortcast.duckdb`.

    Examples
    --------
    >>> cohortcast.define("memory", "(ravlt_immediate / 75 + logmem_delayed / 25) / 2", minimum=0, maximum=1)
    """
    if delete == (expression is not None):
        raise UserError('Give an expression, such as "30 - faq", or --delete.')
    if minimum is not None and maximum is not None and not minimum < maximum:
        raise UserError("--minimum must be below --maximum.")
    store.require_database(db)
    with store.write(db) as con, estimated_again(con):
        if expression is None:
            definitions.undefine(con, name)
            require_unread(con, name)
            return Defined(name, None)
        definitions.define(con, own_measure(name, description, unit, minimum, maximum), expression)
        renew_selections(con)
        return Defined(name, definitions.count_values(con, name))
