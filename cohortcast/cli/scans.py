"""The command that turns raw scans into maps."""

import shlex
from typing import Any

import cohortcast
from cohortcast.cli.common import argument, command, option, show, workers
from cohortcast.errors import UserError


@command
@argument("bids_dir")
@argument("out_dir")
@option("--reference", metavar="MASK", help="A mask in MNI space to take SUVR against.  [default: the pons]")
@option("--baseline", default="", metavar="LABEL[,LABEL]", help="The sessions that a study takes, in place of entry's.")
@option("--baseline-days", default=90.0, show_default=True, metavar="N", help="How long after entry baseline lasts.")
@option("--voxel-size", default=1.5, show_default=True, metavar="MM", help="Up to 4, for a quick look.")
@option("--cluster", metavar="ADDRESS", help="A Dask scheduler whose workers see both folders.")
@workers
def preprocess(**arguments: Any) -> None:
    """Turn raw T1 and FDG scans into normalised maps, tissue volumes and a contact sheet.

    It needs the extra 'images'. Given again, the same command resumes, and does only what has changed.
    """
    result = cohortcast.preprocess(**arguments)
    study = f"cohortcast conversion --cohort NAME --images {shlex.quote(arguments['out_dir'])} --smooth 4"
    show(result, study if len(result.maps) else "")
    if (result.quality["status"] == "failed").all():
        raise UserError("No scan could be processed. The reasons are above.")
