"""The names of what `preprocess` writes."""

MAPS, VOLUMES, MAPPING, QUALITY, SHEET = "maps.csv", "volumes.csv", "volumes.toml", "quality.csv", "quality.html"
# The user writes this one.
REVIEW = "review.csv"
# The inputs' checksums, which also mark a folder as ours.
DIGESTS = ".digests.json"
# Each scan has a folder in SCANS, with its maps and these.
SCANS, RECORD, ANATOMY, SLICES = "scans", "record.json", "anatomy.npz", "slices.png"
SPACE = "space-MNI152NLin2009aSym"


def t1_map(scan: str, tissue: str = "GM") -> str:
    return f"{scan}_{SPACE}_modulated-on_label-{tissue}_probseg.nii.gz"


def fdg_map(scan: str, *, own_reference: bool) -> str:
    return f"{scan}_{SPACE}_suvr-{'custom' if own_reference else 'pons'}_mask-brain_map.nii.gz"
