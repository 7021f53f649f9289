"""The Python API mirrors the command line, and the parts keep to their jobs."""

import inspect
import re
from typing import Literal, get_args, get_origin

import click
import pytest
from support import ROOT

import cohortcast
from cohortcast.cli import cli

PACKAGE = ROOT / "cohortcast"
# `mapping` only prints a file, and `sql` is `query` with a choice of how to print.
VERBS = sorted(set(cli.commands) - {"mapping", "sql"})
# The catalogue, the mappings, the simulator, the migrations, and the papers' own protocols.
MAY_NAME_THE_PAPERS_TARGETS = (
    "schema/catalogue.py",
    "schema/scales.toml",
    "etl/mappings/",
    "etl/shared.toml",
    "simulate/",
    "migrations/",
    "models/paper.py",
    "schema/sql/views/reference_scores.sql",
    "evaluation/paper_table.py",
    "evaluation/tadpole",
    "conversion_study/people.py",
)


def choices_of(hint):
    return {choice for own in (hint, *get_args(hint)) if get_origin(own) is Literal for choice in get_args(own)}


@pytest.mark.parametrize("name", VERBS)
def test_a_verb_takes_its_commands_arguments_in_order_and_has_an_example(name):
    verb, options = getattr(cohortcast, name), [own for own in cli.commands[name].params if own.name != "db"]
    signature = inspect.signature(verb)
    assert [own for own in signature.parameters if own != "db"] == [option.name for option in options]
    for option in (option for option in options if isinstance(option.type, click.Choice)):
        assert choices_of(signature.parameters[option.name].annotation) == set(option.type.choices)
    assert re.search(rf">>> .*cohortcast\.{name}\(", verb.__doc__)
    if getattr(result := signature.return_annotation, "__module__", "").startswith("cohortcast"):
        assert getattr(cohortcast, result.__name__) is result


def test_a_wrong_choice_gets_the_nearest(space):
    with space.refusing("Unknown budget 'quik'. Did you mean 'quick'"):
        cohortcast.benchmark("c", budget="quik", db=space.db)


def test_the_flows_hold_no_sql():
    running_sql = re.compile(r"\.execute\(|store\.(rows|column|insert)\(|render\(")
    assert [path.name for path in PACKAGE.glob("flows/*.py") if running_sql.search(path.read_text("utf-8"))] == []


def test_no_other_module_names_the_papers_targets():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*")}
    others = [name for name in files if name.endswith((".py", ".sql", ".toml", ".html"))]
    others = [name for name in others if not name.startswith(MAY_NAME_THE_PAPERS_TARGETS)]
    assert [name for name in others if re.search("mmse|ventricles", files[name].read_text("utf-8"), re.I)] == []
