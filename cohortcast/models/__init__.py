"""Forecasters. Frames go in and come out: nothing here sees a database or Prefect."""

from cohortcast.models.panel import Panel, as_forecast
from cohortcast.models.protocol import Forecaster

__all__ = ["Forecaster", "Panel", "as_forecast"]
