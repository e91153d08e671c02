"""Finds a source's files, on this machine or at URLs."""

import glob
import io
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from hpsearch.base.errors import KeyPath, SettingError, did_you_mean
from hpsearch.tabular.data.readers.folders import data_files
from hpsearch.tabular.data.readers.part import natural_key
from hpsearch.tabular.data.readers.remote import RemoteFile, find_remote
from hpsearch.tabular.settings.sources import Pipe


@dataclass(frozen=True)
class LocalFile:
    """Two are equal if they lead to one file."""

    path: Path = field(compare=False)
    target: Path
    pipe: Pipe | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return shown(self.path)

    @property
    def size(self) -> int:
        return 0 if self.pipe else self.path.stat().st_size

    def open(self, *, in_order: bool) -> IO[bytes]:
        return io.BytesIO(self.pipe.content) if self.pipe else self.path.open("rb")


SourceFile = LocalFile | RemoteFile


def find_files(patterns: tuple[str, ...], key: KeyPath) -> list[SourceFile]:
    """In the order given, and within a glob or a folder in natural order: 2 before 10."""
    found: list[SourceFile] = []
    for pattern in patterns:
        found += find_remote(pattern, key) if "://" in pattern else _find_local(pattern, key)
    return list(dict.fromkeys(found))


def _find_local(pattern: str, key: KeyPath) -> list[LocalFile]:
    try:
        paths = sorted(_matches(Path(pattern)), key=lambda path: natural_key(str(path)))
        pipe = pattern if isinstance(pattern, Pipe) else None
        files = [LocalFile(path, path.resolve(), pipe) for path in paths]
    except (OSError, ValueError, RuntimeError) as error:
        raise SettingError(
            key, f"{pattern[:200]!r} cannot be read: {getattr(error, 'strerror', error)}."
        ) from None
    if not files:
        raise SettingError(key, f"{shown(Path(pattern))}: no such file.{_nearest(Path(pattern))}")
    return files


def _matches(pattern: Path) -> list[Path]:
    if not pattern.exists() and "\\" in str(pattern):
        pattern = Path(str(pattern).replace("\\", "/"))
    if pattern.is_dir():
        root, names = pattern, [path.name for path in pattern.iterdir()]
    elif pattern.exists():
        return [pattern]
    else:
        # The folders that exist are taken as they are written, even with brackets in their names.
        root = next(parent for parent in pattern.parents if parent.exists())
        names = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    return [root / name for name in data_files([name for name in names if (root / name).is_file()])]


def _nearest(path: Path) -> str:
    names = os.listdir(path.parent) if os.access(path.parent, os.R_OK) and path.parent.is_dir() else []  # noqa: PTH208
    hint = did_you_mean(path.name, names, otherwise="")
    return f" {hint}" if hint.startswith("Did") else ""


def shown(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
