"""A quick look in the places where Prefect reads its settings, since importing it takes over a second."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

# A profiles file in another place may name an API too.
_VARIABLES = "PREFECT_API_URL|PREFECT_PROFILES_PATH"


def may_name_an_api() -> bool:
    """False only if Prefect would find no API. Which setting wins is for Prefect to say."""
    if any(value and re.fullmatch(_VARIABLES, name, re.IGNORECASE) for name, value in os.environ.items()):
        return True
    if re.search(rf"(?im)^\s*(export\s+)?'?({_VARIABLES})\b", _text(Path(".env"))):
        return True
    own, project = _text(Path("prefect.toml")), _text(Path("pyproject.toml"))
    profiles = _text(Path(os.environ.get("PREFECT_HOME") or "~/.prefect", "profiles.toml"))
    try:
        tables = [tomllib.loads(own), _at(tomllib.loads(project), "tool", "prefect")]
        saved = tomllib.loads(profiles)
    except tomllib.TOMLDecodeError:
        # If the slip may hide an address, Prefect will point it out.
        return "url" in own or "tool.prefect" in project or "PREFECT_API_URL" in profiles
    active = os.environ.get("PREFECT_PROFILE") or str(saved.get("active"))
    in_profile = _at(saved, "profiles", active, "PREFECT_API_URL")
    return bool(in_profile) or any(_at(table, "api", "url") or _at(table, "profiles_path") for table in tables)


def _text(path: Path) -> str:
    # A virtual environment may be named .env, and a pipe of that name would block.
    try:
        path = path.expanduser()
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    except (OSError, RuntimeError):
        return ""


def _at(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table
