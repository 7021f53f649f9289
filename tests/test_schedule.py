"""Cron expressions, Prefect's settings files, and the tether of the local server. None of it needs a server."""

import os
import subprocess
import sys

import pytest
from support import free_port, wait_until

import cohortcast
from cohortcast import UserError
from cohortcast.flows.schedule import first_time
from cohortcast.runtime.prefect_settings import may_name_an_api

URL = "http://127.0.0.1:{port}/api"
NAMING = [
    (".env", f"A=b\nexport prefect_api_url = '{URL}'\n"),
    ("prefect.toml", f"[api]\nurl = '{URL}'\n"),
    ("pyproject.toml", f"[tool.prefect]\napi.url = '{URL}'\n"),
    ("pyproject.toml", "[tool.prefect]\nprofiles_path = 'profiles.toml'\n"),
    ("home/profiles.toml", f"active = 'lab'\n[profiles.lab]\nPREFECT_API_URL = '{URL}'\n"),
]
UNRELATED = [
    (".env", f"# PREFECT_API_URL={URL}\nMY_PREFECT_API_URL={URL}\n"),
    (".env/pyvenv.cfg", ""),
    ("pyproject.toml", "[tool.prefect]\nlogging.level = 'INFO'\n"),
    ("pyproject.toml", "[project\n"),
    ("home/profiles.toml", f"active = 'other'\n[profiles.lab]\nPREFECT_API_URL = '{URL}'\n"),
]


def test_prefects_parser_decides_what_is_a_cron_expression(space):
    assert f"{first_time('@daily', 'Asia/Tokyo'):%H:%M %z}" == "00:00 +0900"
    assert first_time("0 2 * * L5", "UTC").strftime("%A") == "Friday"
    for cron in ("0 2 * * 5L", "0 0 30 2 *", ""):
        with pytest.raises(UserError, match="not a cron expression"):
            cohortcast.schedule(cron, db=space.db)


@pytest.mark.parametrize(("name", "text"), NAMING + UNRELATED)
def test_prefect_is_asked_only_if_a_file_may_name_an_api(space, monkeypatch, name, text):
    monkeypatch.chdir(space.folder)
    monkeypatch.setenv("PREFECT_HOME", "home")
    space.write(name, text.format(port=1))
    assert may_name_an_api() == ((name, text) in NAMING)


def test_an_api_that_is_down_is_a_short_message_without_its_password(space):
    port = free_port()
    space.write("prefect.toml", f"api.url = 'http://me:hush@127.0.0.1:{port}/api'\n")
    result = space.run("refresh")
    assert result.returncode == 1 and f"Cannot use the Prefect API at http://127.0.0.1:{port}" in result.stderr
    assert "Traceback" not in result.stderr and "hush" not in result.stderr


def test_settings_that_prefect_cannot_read_are_a_short_message(space):
    space.write("prefect.toml", "[api\nurl = ")
    result = space.run("refresh")
    assert result.returncode == 1 and "prefect.toml" in result.stderr and "Traceback" not in result.stderr


@pytest.mark.skipif(os.name == "nt", reason="uses process groups")
def test_a_kill_ends_a_tethered_command_and_its_stubborn_child(tmp_path):
    command = ["sh", "-c", "(trap '' TERM; touch started; sleep 60) & wait"]
    script = f"import os; from cohortcast.runtime import tether; held = tether.start({command}, os.environ); input()"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=tmp_path, stdin=subprocess.PIPE, stderr=subprocess.PIPE
    ) as parent:
        wait_until((tmp_path / "started").exists)
        parent.kill()
        # The pipe closes only when all who share it are gone.
        assert parent.communicate(timeout=10)[1] == b""
