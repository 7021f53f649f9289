"""What the writers of the layouts share."""

from pathlib import Path

import pandas as pd

# The adapter and the path of each source to ingest, in order.
Sources = list[tuple[str, Path]]
_DEEP = ["Cerebellum-Cortex", "Cerebellum-White-Matter", "Thalamus-Proper", "Caudate", "Putamen", "Pallidum"]
_DEEP += ["Amygdala", "Accumbens-area", "VentralDC"]
_CORTEX = {"entorhinal": "entorhinal", "fusiform": "fusiform", "mid_temporal": "middletemporal"}
STAGES = {"CN": 1, "MCI": 2, "DEM": 3}


def save(path: Path, columns: dict, rows: pd.Series | None = None, missing: str = "", separator: str = ",") -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    frame = pd.DataFrame(columns)
    (frame if rows is None else frame[rows]).to_csv(
        path, sep=separator, index=False, na_rep=missing, float_format="%.10g"
    )


def alleles(truth: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    return 3 + (truth["apoe4"] == 2), 3 + (truth["apoe4"] > 0)


def scanner_parts(truth: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The maker and the model."""
    parts = truth["scanner"].str.partition("-")
    return parts[0], parts[2]


def scan_delay(truth: pd.DataFrame) -> pd.Series:
    """Scans fall some days after their visit."""
    return (truth["days"] % 37) * truth.filter(["diagnosis", "mmse", "moca", "cdr_global"]).notna().any(axis=1)


def labels(truth: pd.DataFrame) -> tuple[dict[str, pd.Series], dict[str, pd.Series]]:
    """FreeSurfer's aseg and aparc labels, whose sums are the simulated volumes."""
    brain, aseg, aparc = truth["whole_brain"], dict[str, pd.Series](), dict[str, pd.Series]()
    deep = (brain / 100).round()
    rest = brain - truth["hippocampus"] - (2 * len(_DEEP) + 1) * deep
    for side, short in [("Left", "lh"), ("Right", "rh")]:
        aseg |= {f"{side}-Hippocampus": truth["hippocampus"] / 2} | {f"{side}-{name}": deep for name in _DEEP}
        aseg |= {f"{side}-Lateral-Ventricle": truth["ventricles"] / 2 - 300, f"{side}-Inf-Lat-Vent": brain * 0 + 300}
        aseg |= {f"{short}CortexVol": rest / 4, f"{short}CerebralWhiteMatterVol": rest / 4}
        aparc |= {f"{short}_{label}_volume": truth[name] / 2 for name, label in _CORTEX.items()}
    return aseg | {"WM-hypointensities": deep}, aparc
