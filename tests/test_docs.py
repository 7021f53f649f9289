"""The manual's examples run, and its generated and tabulated parts match the code."""

import re
import runpy
import shlex
from itertools import takewhile

import click
import pytest
from support import ROOT

import cohortcast
from cohortcast.cli import cli
from cohortcast.etl import mapping
from cohortcast.etl.registry import adapter_names, get_adapter

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    text = page.read_text(encoding="utf-8")
    for line in (line for block in blocks(text, "sh") for line in block.splitlines() if line.startswith("cohortcast ")):
        name, *arguments = takewhile(lambda word: word != ">", shlex.split(line)[1:])
        assert isinstance(cli.commands[name].make_context(name, arguments), click.Context)
    for target in re.findall(r"\]\(([^)#:]+)[#)]", text):
        assert (page.parent / target).exists(), target


def test_the_dictionary_is_current():
    assert runpy.run_path(str(ROOT / "docs/make_dictionary.py"))["dictionary"]() == text_of("dictionary.md")


def test_every_mapping_key_and_option_is_documented():
    models = (mapping.Rule, mapping.Table, mapping.Mapping, mapping.Option)
    keys = {field.alias or name for model in models for name, field in model.model_fields.items()}
    assert [key for key in keys if f"`{key}`" not in text_of("mappings.md")] == []
    for name, option in (item for adapter in adapter_names() for item in get_adapter(adapter)[1].options.items()):
        assert re.search(rf"`{name}`[^|]*\| `{option.default}`", text_of("cohorts.md")), name


def test_the_queries_run(benchmarked):
    cohortcast.forecast("macc", "base", months=36, db=benchmarked.db)
    cohortcast.conversion("adni", splits=2, db=benchmarked.db)
    sizes = [len(benchmarked.frame(query)) for query in blocks(text_of("queries.md"), "sql")[0].split(";")[:-1]]
    # Only the live error has nothing to show.
    assert len(sizes) == 12 and sizes.count(0) == 1


def test_the_walk_through_dlbs(space, shared):
    path = shared / "dlbs/dlbs.csv"
    draft = space.run("inspect", path).stdout
    assert draft.endswith(blocks(text_of("mappings.md"), "toml")[0])
    result = space.ingest(space.write("dlbs.toml", draft), path)
    assert (result.timepoints, result.issues["dropped"]) == (1025 - 8, 8)
    assert space.visits("round(month / 12, 2)")[:3] == [(0,), (3.93,), (9.21,)]


def test_the_example_of_rules(space):
    files = {
        "people.csv": "Pat,G\np,0\n",
        "week1.csv": "Pat,Year,Month,Day,MMS,Left,Right,QC,State,Walk\np,2020,1,2,88,3,3.5,ok,Demented,0.8\n",
    }
    space.export(space.write("ours.toml", blocks(text_of("mappings.md"), "toml")[1]), files)
    assert space.visits("visit_date::VARCHAR, mmse, hippocampus, diagnosis") == [("2020-01-02", None, 6500, "DEM")]
    assert space.one("SELECT marker, value FROM markers") == ("gait_speed", 0.8)


def install(space, monkeypatch, group, entry, source):
    space.write("plug-1.dist-info/METADATA", "Name: plug\nVersion: 1\n")
    space.write("plug-1.dist-info/entry_points.txt", f"[cohortcast.{group}]\nmine = my_{group}:{entry}\n")
    space.write(f"my_{group}.py", source)
    monkeypatch.syspath_prepend(space.folder)


def test_the_example_adapter_is_found_through_its_entry_point(space, monkeypatch):
    install(space, monkeypatch, "adapters", "JsonLines", blocks(text_of("mappings.md"), "python")[0])
    visits = "".join(
        f'{{"participant_id": "07", "month": {n}, "mmse": {score}}}\n' for n, score in enumerate([29, 45, 28])
    )
    space.ingest("mine", space.write("visits.jsonl", visits))
    assert space.visits("participant_id, mmse") == [("07", 29), ("07", None), ("07", 28)]
    cells = ['"2020-01-15T23:00:00+01:00", "mmse": [1]', '"01/02/2021"', '"2022-01-15", "mmse": 20']
    visits = "".join(f'{{"participant_id": "8", "visit_date": {cell}}}\n' for cell in cells)
    space.export("mine", {"a.jsonl": visits, "b.jsonl": "broken"}, ignore="b.jsonl")
    assert space.visits("visit_date::VARCHAR, mmse")[3:] == [("2020-01-15", None), ("2022-01-15", 20)]


def test_the_example_model_from_python_and_through_its_entry_point(simulated, monkeypatch):
    monkeypatch.setenv("COHORTCAST_DB", str(simulated.db))
    source = blocks(text_of("own-models.md"), "python")[0]
    result = runpy.run_path(str(simulated.write("example.py", source)), run_name="__main__")["result"]
    errors = result.leaderboard.set_index("model")["mmse_mae"]
    assert errors["drift"] < errors["carry-forward"]
    assert simulated.one("SELECT count(*) FROM trials WHERE model = 'drift'") == 5 * 4
    assert simulated.one("SELECT count(*) FROM comparisons WHERE analysis = 'overall'") == 1
    install(simulated, monkeypatch, "models", "Drift", source.partition("result =")[0])
    cohortcast.benchmark("adni", models="mine", run="plug", workers=1)
    cohortcast.export("plug", "mine", simulated.folder / "mine.zip")
    assert cohortcast.forecast("macc", from_=simulated.folder / "mine.zip", months=3).people == 57
