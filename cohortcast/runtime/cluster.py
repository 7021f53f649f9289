"""Running tasks on a Dask cluster, as Prefect tasks. Workers get arrays and never open the database."""

import os
import pickle
import time
import uuid
from collections.abc import Callable, Generator, Sequence
from typing import Any

import cloudpickle
from distributed import KilledWorker, WorkerPlugin, get_worker
from prefect.cache_policies import NO_CACHE
from prefect_dask import DaskTaskRunner

from cohortcast.errors import UserError
from cohortcast.runtime.engine import NO_TELEMETRY, StepFailedError, import_prefect
from cohortcast.runtime.workers import WorkerDiedError


class _SharedData(WorkerPlugin):
    """The scheduler hands this to each worker once, also to one that joins or restarts later."""

    def __init__(self, shared: object) -> None:
        self.name, self.shared = f"cohortcast-{uuid.uuid4().hex}", shared
        self.failures: dict[int, Exception] = {}

    def setup(self, worker: Any) -> None:
        os.environ.update(NO_TELEMETRY)


@import_prefect().task(name="fold", cache_policy=NO_CACHE, persist_result=False)
def _fold(plugin: str, number: int, job: bytes) -> bytes:
    """Jobs and results travel as bytes, so that Prefect does not walk through their frames."""
    data = get_worker().plugins[plugin]
    assert isinstance(data, _SharedData)
    try:
        work, task = _unpacked(job)
        return cloudpickle.dumps(work(data.shared, task))
    except Exception as error:
        # The message may quote data, so it stays here for the client to fetch.
        data.failures[number] = error
    raise StepFailedError("The details are in the command's own output")


def _packed(work: Callable, task: object) -> bytes:
    try:
        return cloudpickle.dumps((work, task))
    except Exception:
        raise WorkerDiedError("Your model cannot be sent to a Dask worker. Define it in an installed module.") from None


def _unpacked(job: bytes) -> tuple[Callable, object]:
    try:
        return pickle.loads(job)
    except Exception:
        raise WorkerDiedError("A Dask worker could not import your model. Install it on every worker.") from None


def run_on_cluster(
    address: str, work: Callable, shared: object, tasks: Sequence, tick: Callable[[], None]
) -> Generator[Any, None, None]:
    """Results as they finish. Dask reruns the tasks of a worker that dies."""
    data = _SharedData(shared)
    with DaskTaskRunner(address=address, client_kwargs={"timeout": 10}) as runner:
        try:
            client = runner.client
        except (OSError, ValueError) as error:
            raise UserError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
        client.register_plugin(data, name=data.name)
        pending = []
        try:
            for number, task in enumerate(tasks):
                pending.append(
                    runner.submit(_fold, {"plugin": data.name, "number": number, "job": _packed(work, task)})
                )
            while pending:
                for future in [future for future in pending if future.wrapped_future.done()]:
                    pending.remove(future)
                    yield _result(future, client, data.name)
                tick()
                time.sleep(0.1)
        finally:
            client.cancel([future.wrapped_future for future in pending])
            client.unregister_worker_plugin(data.name)


def _result(future: Any, client: Any, plugin: str) -> object:
    try:
        return pickle.loads(future.result())
    except KilledWorker:
        raise WorkerDiedError("Every Dask worker that tried it died, perhaps for want of memory.") from None
    except StepFailedError:
        failures = client.run(lambda dask_worker: list(dask_worker.plugins[plugin].failures.values()))
        raise next(
            iter(error for errors in failures.values() for error in errors), UserError("A task failed.")
        ) from None
