"""The flow that `schedule` serves. Prefect imports it by name in each run's process."""

from cohortcast.flows.refresh import refresh
from cohortcast.runtime.engine import StepFailedError, import_prefect
from cohortcast.schema import access, store


@import_prefect().flow(name="cohortcast-scheduled-refresh", persist_result=False)
def scheduled_refresh(db: str) -> None:
    """Refresh, leaving the outcome beside the database: it may quote cells, so Prefect does not get it."""
    failed = False
    try:
        outcome = str(refresh(db=db))
    except Exception as error:
        failed, outcome = True, f"{type(error).__name__}: {error}"
    record = store.beside(store.locate(db), "refresh.log")
    access.write_text(record, f"{store.now():%Y-%m-%d %H:%M:%S} UTC\n{outcome}\n", store.locate(db))
    if failed:
        raise StepFailedError(f"The refresh failed; see {record}")
