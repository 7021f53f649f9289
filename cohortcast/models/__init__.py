"""Forecasters. Frames go in and come out: nothing here sees a database or Prefect."""

from cohortcast.models.hazards import Origins
from cohortcast.models.panel import Panel
from cohortcast.models.paper import as_forecast
from cohortcast.models.protocol import Forecaster
from cohortcast.models.task import Target, Task

__all__ = ["Forecaster", "Origins", "Panel", "Target", "Task", "as_forecast"]
