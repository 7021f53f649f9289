"""From dementia cohort exports to a validated database, compared models and forecasts."""

import lazy_loader

__version__ = "0.1.0"
# The names are in __init__.pyi. Each is imported when first used, so that reading a table does not load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
