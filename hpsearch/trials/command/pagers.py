"""A program's output is a terminal, where a pager would wait for a key that nobody presses."""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

_VARIABLES = ("PAGER", "GIT_PAGER", "MANPAGER", "SYSTEMD_PAGER", "AWS_PAGER", "GH_PAGER", "BAT_PAGER")
_PAGERS = ("less", "more", "pager")


def without_pagers(variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    """A pager that is run by name gets a stand-in, in the folder. Into a pipe it only copies."""
    folder.mkdir()
    for name in _PAGERS:
        if real := shutil.which(name, path=variables["PATH"]):
            (folder / name).write_text(f'#!/bin/sh\n{shlex.quote(real)} "$@" | cat\n')
            (folder / name).chmod(0o700)
    named = [*_VARIABLES, *(name for name in variables if name.endswith("_PAGER"))]
    return {**variables, **dict.fromkeys(named, "cat"), "PATH": f"{folder}{os.pathsep}{variables['PATH']}"}
