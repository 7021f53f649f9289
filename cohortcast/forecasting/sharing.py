"""The exported model file: a zip of a model card and each fold's weights. Opening one runs no code."""

import hashlib
import io
import json
import os
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from cohortcast.console.printing import replacing
from cohortcast.errors import UserError
from cohortcast.evaluation.leaderboard import read_leaderboard, read_risk_scores
from cohortcast.forecasting.stored_model import StoredModel
from cohortcast.models.privacy.pooling import FEWEST
from cohortcast.models.registry import STARTER_FILE
from cohortcast.schema import store
from cohortcast.schema.store import Connection

# Format 2 adds the task, which release 0.1.0 would take for the paper's.
FORMAT_VERSION = 2
CARD = "model-card.json"
MAX_UNPACKED_BYTES = 4 << 30
_NOT_SETTINGS = ("accuracy", "risk_scores", "models", "requested")
_DATA_ONLY = (".npz", ".json", ".ubj", ".safetensors")


def write_model(con: Connection, model: StoredModel, path: Path) -> dict:
    """Write a model that has been found shareable, and return its card."""
    try:
        _check_archives(model.archives)
    except ValueError as error:
        raise UserError(f"The model {model.name} cannot be exported: {error}") from None
    card = {
        "format_version": FORMAT_VERSION,
        "model": model.name,
        "targets": _targets(model),
        "intended_use": "Research only. This is not a medical device.",
        "about": model.about,
        "simulated": model.record["simulated"],
        "training_cohorts": model.settings["train"],
        "training_data": model.profile,
        "accuracy": model.settings["accuracy"] if model.record["kind"] == "import" else _accuracy(con, model),
        "risk_scores": model.settings.get("risk_scores") or _risk_scores(con, model),
        "settings": {key: value for key, value in model.settings.items() if key not in _NOT_SETTINGS},
        "package_versions": json.loads(model.record["package_versions"]),
        "folds": [hashlib.sha256(archive).hexdigest() for archive in model.archives],
    }
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as zip_:
        zip_.writestr(CARD, json.dumps(card, indent=2))
        for fold, archive in enumerate(model.archives):
            zip_.writestr(f"fold-{fold}.zip", archive)
    return card


def _targets(model: StoredModel) -> list[str]:
    """Those of the run's targets that this model forecasts."""
    names = model.settings.get("targets") or [target.name for target in model.task.targets]
    courses = {target.name for target in model.task.targets}
    # A plug-in can be exported where it is not installed.
    with suppress(UserError):
        return [name for name in names if (model.gives_courses if name in courses else model.gives_risks)]
    return names


def _accuracy(con: Connection, model: StoredModel) -> list[dict]:
    """The model's rows of the leaderboard, without the scores that rest on too few people."""
    # A training cohort's folds test different people, and a test cohort's the same ones.
    query = """SELECT cohort, metric FROM scores WHERE run = ? AND model = ? AND analysis = 'overall' GROUP BY ALL
        HAVING CASE WHEN list_contains(?, cohort) THEN sum(people) ELSE min(people) END >= ?"""
    enough = set(con.execute(query, [model.run, model.name, model.settings["train"], FEWEST]).fetchall())
    board = read_leaderboard(con, [model.run], model.task)
    return [
        {key: value if key == "cohort" or (row["cohort"], key) in enough else None for key, value in row.items()}
        for row in board.loc[board["model"] == model.name, ["cohort", *model.task.metrics]].to_dict("records")
        if any((row["cohort"], key) in enough for key in row)
    ]


def _risk_scores(con: Connection, model: StoredModel) -> list[dict]:
    """A horizon is scored only with ten cases or more."""
    scores = read_risk_scores(con, [model.run])
    return json.loads(scores[scores["model"] == model.name].drop(columns=["run", "model"]).to_json(orient="records"))


def read_model(file: str | os.PathLike[str]) -> StoredModel:
    """The file's model, as a run named after the file and its content. "starter" is the one in the package."""
    path = STARTER_FILE if file == STARTER_FILE.stem else Path(file).expanduser()
    if not path.is_file():
        raise UserError(f"{path} does not exist. Check the path.")
    try:
        with zipfile.ZipFile(path) as zip_:
            _check_size(zip_.infolist())
            text = zip_.read(CARD)
            card = json.loads(text)
            if card["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{path.name} was exported by a newer cohortcast (format {card['format_version']}; this release "
                    f"reads formats up to {FORMAT_VERSION}). Upgrade cohortcast to use it."
                )
            archives = [zip_.read(f"fold-{fold}.zip") for fold in range(len(card["folds"]))]
        if not archives or [hashlib.sha256(archive).hexdigest() for archive in archives] != card["folds"]:
            raise ValueError("its weights do not match its card.")
        _check_archives(archives)
        digest = hashlib.sha256(text).hexdigest()
        scores = {"accuracy": card["accuracy"], "risk_scores": card.get("risk_scores")}
        record = {
            "kind": "import",
            "settings": json.dumps(card["settings"] | scores | {"models": [card["model"]]}),
            "seed": int(card["settings"]["seed"]),
            "data_fingerprint": digest,
            "package_versions": json.dumps(card["package_versions"]),
            "simulated": bool(card["simulated"]),
            "training_profile": json.dumps(card["training_data"]),
        }
        model = StoredModel(f"{path.name}@{digest[:8]}", str(card["model"]), record, archives)
        assert model.members and model.profile["ranges"] is not None and (model.task.targets or model.task.dementia)
    except UserError:
        raise
    # Any library may object to a damaged file, each in its own way.
    except Exception as error:
        raise UserError(f"{path.name} is damaged, or is not an exported cohortcast model: {error}") from None
    return model


def keep_model(con: Connection, model: StoredModel) -> None:
    """Store a model from a file as a run, so that `refresh` needs no file."""
    if not store.column(con, "SELECT 1 FROM runs WHERE run = ?", model.run):
        times = {"status": "finished", "started_at": store.now(), "finished_at": store.now()}
        store.insert(
            con, "runs", pd.DataFrame([model.record | times | {"run": model.run, "notes": json.dumps(model.about)}])
        )
        parameters = [json.dumps(member.params) for member in model.members]
        folds = {"fold": range(len(parameters)), "parameters": parameters, "archive": model.archives}
        store.insert(con, "fitted_models", pd.DataFrame(folds).assign(run=model.run, model=model.name))


def _check_size(members: list[zipfile.ZipInfo]) -> None:
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GB.")


def _check_archives(archives: list[bytes]) -> None:
    """Only formats that hold plain data may travel."""
    zips = [zipfile.ZipFile(io.BytesIO(archive)) for archive in archives]
    _check_size([member for zip_ in zips for member in zip_.infolist()])
    for zip_ in zips:
        for name in (name for name in zip_.namelist() if not name.endswith("/")):
            if not name.endswith(_DATA_ONLY):
                raise ValueError(f"it saves '{name}', and only {', '.join(_DATA_ONLY)} files cannot hold code.")
            if name.endswith(".npz"):
                with np.load(io.BytesIO(zip_.read(name)), allow_pickle=False) as arrays:
                    _check_size(arrays.zip.infolist())
                    dict(arrays)
