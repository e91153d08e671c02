"""On the PYTHONPATH, it makes Python's listings lack each new file for 1 to 3 s, as on another NFS client.

A job gets its orders late. The command gets letters, and the files of trials, late. They come out of order.
"""

import os
import re
import time
import zlib
from contextlib import suppress

_FROM_ELSEWHERE = re.compile(r"/orders$" if "SLURM_JOB_ID" in os.environ else r"/inbox$|/trials/")
_listdir, _scandir = os.listdir, os.scandir


def _has_arrived(folder, name):
    path = f"{folder}/{name}"
    with suppress(OSError):
        if os.path.isfile(path):  # noqa: PTH113
            return time.time() - os.stat(path).st_mtime > 1 + zlib.crc32(path.encode()) % 2000 / 1000  # noqa: PTH116
    return True


class _Entries:
    def __init__(self, folder):
        with _scandir(folder) as entries:
            self._left = iter([each for each in entries if _has_arrived(folder, each.name)])

    def __iter__(self):
        return self

    def __next__(self):
        return next(self._left)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def listdir(folder="."):
    names = _listdir(folder)
    return (
        [each for each in names if _has_arrived(folder, each)]
        if _FROM_ELSEWHERE.search(str(folder))
        else names
    )


def scandir(folder="."):
    return _Entries(folder) if _FROM_ELSEWHERE.search(str(folder)) else _scandir(folder)


os.listdir, os.scandir = listdir, scandir
