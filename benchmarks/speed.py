"""The timings of docs/performance.md. With no argument, all of them (about half an hour on two cores):

python benchmarks/speed.py [verbs [clinic|adni|10x|nacc|report|prefect ...]]
python benchmarks/speed.py [ingesting | training | significance | conversion]
"""

import sys
from importlib import import_module

import common  # noqa: F401 (puts the plain implementations on the path)

if __name__ == "__main__":
    for part in sys.argv[1:2] or ["verbs", "ingesting", "training", "significance", "conversion"]:
        import_module(part).main(*sys.argv[2:])
