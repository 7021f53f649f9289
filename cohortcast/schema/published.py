"""The experiments of Samper-González et al. (2019), Tables 2 to 8, with their published means."""

from typing import NamedTuple


class Published(NamedTuple):
    population: str
    horizon_months: int
    model: str
    features: str
    balanced_accuracy: float
    auc: float | None


_FORESTS = {
    "tables-2-3": {
        "base": (0.660, 0.726),
        "base+logmem": (0.702, 0.792),
        "base+ravlt": (0.742, 0.823),
        "base+logmem+ravlt": (0.745, 0.836),
        "base+adas": (0.754, 0.836),
        "base+ravlt+adas": (0.762, 0.852),
        "base+ravlt+apoe": (0.756, 0.838),
        "base+adas+apoe": (0.757, 0.842),
        "base+ravlt+adas+apoe": (0.765, 0.857),
        "base+t1-score": (0.717, 0.792),
        "base+fdg-score": (0.760, 0.831),
        "base+scores": (0.769, 0.855),
        "base+ravlt+scores": (0.791, 0.881),
        "base+adas+scores": (0.790, 0.873),
        "base+ravlt+adas+scores": (0.792, 0.888),
    },
    "tables-4-5": {
        "base": (0.646, 0.711),
        "base+ravlt": (0.716, 0.816),
        "base+adas": (0.769, 0.850),
        "base+ravlt+adas": (0.767, 0.860),
        "base+ravlt+volumes+fdg": (0.782, 0.869),
        "base+ravlt+adas+volumes+fdg": (0.796, 0.885),
        "base+ravlt+scores": (0.799, 0.883),
        "base+ravlt+adas+scores": (0.803, 0.896),
        "volumes": (0.699, 0.773),
        "fdg": (0.696, 0.764),
        "volumes+fdg": (0.733, 0.828),
        "t1-score": (0.661, 0.722),
        "fdg-score": (0.755, 0.805),
        "scores": (0.776, 0.814),
    },
}
_SVMS = {
    ("svm", "t1-image"): (0.670, 0.736),
    ("transfer-svm", "t1-image"): (0.679, 0.764),
    ("svm", "fdg-image"): (0.708, 0.777),
    ("transfer-svm", "fdg-image"): (0.761, 0.818),
}
# Without, then with, the amyloid status.
_AMYLOID = {
    "base": (0.667, 0.750, 0.700, 0.786),
    "base+t1-score": (0.741, 0.819, 0.747, 0.837),
    "base+fdg-score": (0.773, 0.854, 0.782, 0.862),
    "base+ravlt": (0.725, 0.828, 0.782, 0.876),
    "base+adas": (0.761, 0.855, 0.765, 0.860),
    "base+ravlt+adas": (0.744, 0.870, 0.796, 0.900),
    "base+ravlt+scores": (0.797, 0.889, 0.799, 0.906),
    "base+adas+scores": (0.803, 0.888, 0.805, 0.890),
    "base+ravlt+adas+scores": (0.798, 0.898, 0.800, 0.911),
}
_BY_HORIZON = {
    "base+adas": (0.630, 0.654, 0.707, 0.714, 0.754),
    "base+adas+scores": (0.611, 0.679, 0.724, 0.728, 0.790),
}

PUBLISHED = [
    *(
        Published(people, 36, "forest", name, *means)
        for people, sets in _FORESTS.items()
        for name, means in sets.items()
    ),
    *(Published("tables-2-3", 36, *experiment, *means) for experiment, means in _SVMS.items()),
    *(Published("tables-6-7", 36, "forest", name, *means[:2]) for name, means in _AMYLOID.items()),
    *(Published("tables-6-7", 36, "forest", f"{name}+amyloid", *means[2:]) for name, means in _AMYLOID.items()),
    *(
        Published("table-8", horizon, "forest", name, mean, None)
        for name, means in _BY_HORIZON.items()
        for horizon, mean in zip((12, 18, 24, 30, 36), means, strict=True)
    ),
]
