"""The SQL files in each part's `sql` folder. They are Jinja templates, so that they can loop over the catalogue."""

from functools import cache
from pathlib import Path

import jinja2

from cohortcast.schema import catalogue

_PACKAGE = Path(__file__).parents[1]


@cache
def _templates() -> jinja2.Environment:
    folders = [*_PACKAGE.glob("*/sql"), *_PACKAGE.glob("*/*/sql")]
    loader = jinja2.FileSystemLoader(folders)
    # A running schedule must keep the SQL that matches its code, even if the package is upgraded under it.
    templates = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, auto_reload=False)
    templates.globals.update({name: value for name, value in vars(catalogue).items() if name.isupper()})
    return templates


def render(name: str, **identifiers: object) -> str:
    """The SQL of `name`.sql. Pass only our own names here; users' values go in as bound parameters."""
    return _templates().get_template(f"{name}.sql").render(identifiers)
