"""The demo, and its report in real Chromium."""

import base64
import re
import shutil
from contextlib import contextmanager

import pytest
from support import Workspace

import cohortcast
from cohortcast import UserError
from cohortcast.simulate import simulate_cohort

CHROMIUM = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
needs_browser = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")


@contextmanager
def opened(path, width=1200):
    """The page, which must load nothing and log nothing."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page, events = (
            playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": width, "height": 900}),
            [],
        )
        for event in ("console", "pageerror", "dialog", "request"):
            page.on(event, events.append)
        page.goto(path.as_uri())
        yield page
        assert [e for e in events if not getattr(e, "url", "").startswith(("data:", path.as_uri()))] == []


def all_text(path):
    """The page and the figures in it."""
    page = path.read_text(encoding="utf-8")
    return page + "".join(base64.b64decode(svg).decode() for svg in re.findall(r"base64,([^\"]+)", page))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    space = Workspace(tmp_path_factory.mktemp("demo"))
    space.result = space.run("demo")
    return space


def test_the_demo_runs_everything_and_says_that_it_is_simulated(demo):
    assert demo.result.returncode == 0, demo.result.stderr
    assert demo.result.stdout.count("SIMULATED") == 2
    assert demo.rows("SELECT DISTINCT simulated FROM cohorts UNION SELECT simulated FROM runs") == [(True,)]
    assert {name for (name,) in demo.rows("SELECT adapter FROM sources")} == {
        "adni",
        "aibl",
        "macc",
        "oasis3",
        "freesurfer",
    }


@needs_browser
@pytest.mark.parametrize("width", [1200, 375])
def test_the_page_leads_with_the_answer_and_fits_the_screen(demo, width):
    best = demo.one("SELECT arg_max(model, mauc) FROM leaderboard WHERE cohort = 'simulated-adni'")
    with opened(demo.folder / "cohortcast-demo/report.html", width) as page:
        assert "SIMULATED" in page.inner_text(".notice")
        assert page.locator("section").first.locator("td").nth(2).inner_text() == best
        assert page.evaluate(
            "document.images.length > 15 && [...document.images].every(image => image.naturalWidth > 0)"
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert "split into 5 groups" in page.locator("section").last.inner_text()


@needs_browser
def test_users_text_stays_text_and_ids_appear_only_when_asked_for(space):
    cohort, truth = "=<img src=x onerror=alert(1)> $x^$", simulate_cohort("aibl", scale=0.15)
    truth["participant_id"], truth.loc[0, "mmse"] = "WHO" + truth["participant_id"], 77.125
    space.table(truth.to_csv(index=False), cohort=cohort)
    page = cohortcast.report(space.folder / "report.html", db=space.db)
    assert (
        "data-quality report" in all_text(page)
        and "out of range" in all_text(page)
        and "SIMULATED" not in all_text(page)
    )
    cohortcast.benchmark(
        [cohort],
        models="carry-forward,l2c-xgbnw",
        folds=3,
        trials=2,
        importance=True,
        run="<b>r",
        workers=1,
        db=space.db,
    )
    cohortcast.forecast(cohort, "<b>r", db=space.db)
    assert space.run("report", "-o", page, "--files", "files").returncode == 0
    assert "WHO" not in all_text(page) and "77.125" not in all_text(page) and "Tuning history" in all_text(page)
    with opened(page) as browser:
        assert cohort in browser.inner_text("table") and browser.locator("b").count() == 0
    files = list((space.folder / "files").iterdir())
    assert {path.suffix for path in files} == {".svg", ".pdf", ".csv"}
    tables = "".join(path.read_text(encoding="utf-8-sig") for path in files if path.suffix == ".csv")
    assert "'=<img" in tables and not re.search(r'(^|,)"?=', tables, re.MULTILINE)
    cohortcast.report(page, participants="WHO3", db=space.db)
    assert set(re.findall(r"WHO\d+ of", all_text(page))) == {"WHO3 of"}
    with pytest.raises(UserError, match="no participant 'WHO999'"):
        cohortcast.report(page, participants="WHO999", db=space.db)
