"""200 kills at random moments, and 50 rounds of concurrent readers and writers. A loss stops the script."""

from common import scratch_folder, show
from faults import kill_at_random, read_and_write_together

if __name__ == "__main__":
    with scratch_folder() as folder:
        outcomes, litter = kill_at_random(folder, 200, seed=1)
    with scratch_folder() as folder:
        reads = read_and_write_together(folder, 50)
    row = {
        "kills leaving the old state": outcomes["old"],
        "the new state": outcomes["new"],
        "most files left over": litter,
    }
    show("Nothing was lost", [row | {"rounds": 50, "consistent reads": reads}])
