"""Times each feature beside a peer or a baseline, on a small input and on one of ten times the usual size.

    python -m benchmarks.interfaces [CASE...] [--size small] [--list]

A CASE is a name, or a pattern such as 'predict*'. Without one, all run but the long ones.
"""

import argparse
import tempfile
import warnings
from contextlib import chdir
from fnmatch import fnmatch

from benchmarks.interfaces import own_code, studies, tables
from benchmarks.interfaces.case import CASES, SIZES
from benchmarks.interfaces.inputs import Inputs
from hpsearch import DataWarning
from hpsearch.base.processes import adopt_orphans

GROUPS = (own_code, studies, tables)
"""Importing them fills `CASES`."""
COLUMNS = ("case", "input", "seconds", "processor", "MB", "beside", "seconds", "processor", "MB", "ratio")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--list", action="store_true")
    options = parser.parse_args()
    if options.list:
        for name, case in CASES.items():
            print(f"{name:<18}{case.run.__doc__}{''.join(f' (long when {size})' for size in case.long)}")
        return
    for pattern in options.cases:
        if not any(fnmatch(name, pattern) for name in CASES):
            parser.error(f"no case matches {pattern}. They are: {', '.join(CASES)}")

    def is_chosen(name: str, size: str) -> bool:
        is_named = any(fnmatch(name, each) for each in options.cases)
        return size in CASES[name].sizes and (is_named if options.cases else size not in CASES[name].long)

    warnings.simplefilter("ignore", DataWarning)  # The table has rare categories.
    adopt_orphans()
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    for size in [options.size] if options.size else SIZES:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            inputs = Inputs(is_large=size == "large")
            for name in (name for name in CASES if is_chosen(name, size)):
                given, ours, beside, theirs = CASES[name].run(inputs)
                ratio = f"{ours.seconds / theirs.seconds:.2f}"
                if theirs.processor:
                    ratio += f" ({ours.processor / theirs.processor:.2f})"
                print_row(f"`{name}`", given, *ours.cells(), beside, *theirs.cells(), ratio)


if __name__ == "__main__":
    main()
