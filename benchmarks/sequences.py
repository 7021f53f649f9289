"""Many random sequences of events against the plain model: python benchmarks/sequences.py [COUNT] [FIRST_SEED]"""

import sys
import traceback
from collections import Counter
from pathlib import Path

from common import ROOT, scratch_folder, show
from joblib import Parallel, delayed
from tqdm import tqdm

from cohortcast.schema import store


def play(empty_db: Path, seed: int) -> Counter | str:
    """One sequence's outcomes, or the story of its failure."""
    sys.path.append(str(ROOT / "tests"))
    from events import play

    with scratch_folder() as folder:
        try:
            return play(folder, empty_db, seed)
        except Exception:
            return traceback.format_exc()


if __name__ == "__main__":
    count, first = (int(text) for text in [*sys.argv[1:], *["2000", "0"][len(sys.argv) - 1 :]])
    outcomes, failures = Counter[tuple[str, str]](), 0
    with scratch_folder() as folder:
        with store.write(folder / "empty.duckdb"):
            pass
        jobs = (delayed(play)(folder / "empty.duckdb", seed) for seed in range(first, first + count))
        for result in tqdm(Parallel(-1, return_as="generator_unordered")(jobs), total=count, mininterval=30):
            if isinstance(result, str):
                failures += 1
                print(result, flush=True)
            else:
                outcomes += result
    events = sorted({event for event, _ in outcomes})
    show(
        f"{count:,} sequences, {outcomes.total():,} commands, {failures} failure(s)",
        [{"event": event} | {end: outcomes[event, end] for end in ("accepted", "refused")} for event in events],
    )
    sys.exit(bool(failures))
