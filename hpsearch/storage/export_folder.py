"""A model folder on disk: replaced whole or not at all, and read with its format version checked."""

import ctypes
import hashlib
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from hpsearch.base.errors import InputError, RunError
from hpsearch.base.trial import LOG_FILE
from hpsearch.base.trial_folder import copy_files, place_among_earlier

FORMAT_VERSION = 2
INFO_FILE = "info.json"
_SIZES_FILE = ".sizes.json"


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Gives an empty draft folder, which takes the place of `folder` if the block ends without an error."""
    if (folder / INFO_FILE).is_file():
        folder = folder.resolve()  # It may be a link to another disk.
    draft, previous = beside(folder, "draft"), beside(folder, "previous")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(beside(folder, "lock")):
            if previous.exists() and not folder.exists():
                previous.rename(folder)
            try:
                shutil.rmtree(draft, ignore_errors=True)
                draft.mkdir()
                yield draft
                _flush(draft)
                _swap_in(draft, folder, previous)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise RunError(f"{folder}: cannot be written: {error.strerror or error}.") from error


def read_info(folder: Path) -> tuple[Path, dict[str, Any]]:
    """The model's folder and its info.json. A run's output folder stands for its `best/`."""
    places = (folder, folder / "best", beside(folder, "previous"), beside(folder / "best", "previous"))
    found = next((place for place in places if (place / INFO_FILE).is_file()), None)
    if found is None:
        raise InputError(f"{folder}: not a model folder, since it has no {INFO_FILE}. Try <output>/best.")
    with damage_in(found / INFO_FILE):
        info = json.loads((found / INFO_FILE).read_text("utf-8"))
        if info["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{found}: written in format {info['format_version']} by a newer hpsearch; "
                f"this one reads up to format {FORMAT_VERSION}. Upgrade hpsearch."
            )
    return found, info


def export_of(study: str | None, output: Path) -> dict[str, Any]:
    """The info.json in `best/`, or nothing unless that is of this study. A model from `train` is of None."""
    with suppress(InputError):
        if (info := read_info(output / "best")[1]).get("study") == study:
            return info
    return {}


@contextmanager
def damage_in(file: Path) -> Iterator[None]:
    remedy = "Restore it from a copy, or export the model again."
    try:
        yield
    except OSError as error:
        raise InputError(f"{file}: cannot be read: {error.strerror}. {remedy}") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{file} is damaged. {remedy}") from None


def keep_copy(folder: Path, info: dict[str, Any]) -> Path:
    """Copies a model into `earlier/` beside it."""
    digest = hashlib.sha256((folder / INFO_FILE).read_bytes()).hexdigest()[:6]
    source = f"{info['study'][:100]}-trial-{info['trial']}" if "study" in info else "trained"
    place = place_among_earlier(folder.parent, re.sub(r"[^\w-]+", "-", f"{source}-{digest}"))
    return copy_files(folder, place, shares_disk=True)


def is_linked(folder: Path) -> bool:
    """Whether each file that was exported has a hard link elsewhere."""
    paths = (folder / name for name in _listed_sizes(folder) or () if name != LOG_FILE)
    return all(path.is_symlink() or not path.exists() or path.stat().st_nlink > 1 for path in paths)


def is_changed(folder: Path) -> bool:
    """Whether a file that was exported is gone, or has another size."""
    try:
        return any(_size(folder / name) != size for name, size in (_listed_sizes(folder) or {}).items())
    except OSError:
        return True


def pass_on_additions(old: Path, new: Path) -> bool:
    """Copies the files and links that were added to an export. False if a change could not be passed on."""
    sizes, is_all = _listed_sizes(old), True
    for path in _files_and_links(old):
        name = path.relative_to(old)
        if str(name) in (INFO_FILE, _SIZES_FILE) or (sizes is None and (new / name.parts[0]).exists()):
            continue
        if sizes and str(name) in sizes:
            is_all &= _size(path) == sizes[str(name)]
            continue
        try:
            (new / name).parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink():
                (new / name).symlink_to(path.readlink())
            else:
                (new / name).hardlink_to(path)
        except OSError:
            is_all &= path.exists() and (new / name).exists() and path.samefile(new / name)
    return is_all


def _files_and_links(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.rglob("*")) if path.is_file() or path.is_symlink()]


def _size(path: Path) -> int:
    """A link to a folder counts as itself, since the size of a folder says nothing."""
    return path.stat(follow_symlinks=path.is_file()).st_size


def _listed_sizes(folder: Path) -> dict[str, int] | None:
    """The first release listed none."""
    with suppress(OSError, ValueError):
        return dict(json.loads((folder / _SIZES_FILE).read_bytes()))
    return None


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8")


def beside(folder: Path, role: str) -> Path:
    return folder.absolute().parent / f".{folder.name}.{role}"


def list_sizes(folder: Path) -> None:
    """Of a finished export, so that damage and additions can be told later."""
    (folder / _SIZES_FILE).unlink(missing_ok=True)  # It may be a link to an earlier export's.
    files = (path for path in _files_and_links(folder) if path != folder / INFO_FILE)
    write_json(folder / _SIZES_FILE, {str(path.relative_to(folder)): _size(path) for path in files})


def _flush(folder: Path) -> None:
    """Without this, a power cut could leave the new name on empty files."""
    for path in folder.rglob("*"):
        if path.is_file() and not path.is_symlink():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def _swap_in(draft: Path, folder: Path, previous: Path) -> None:
    if not folder.exists():
        draft.rename(folder)
    elif not _exchange(draft, folder):
        # Two steps. If we die between them, `previous` is found by readers and put back by the next export.
        shutil.rmtree(previous, ignore_errors=True)
        folder.rename(previous)
        draft.rename(folder)
    shutil.rmtree(previous, ignore_errors=True)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step, where the system can. Python has no call for it."""
    at_working_directory, exchange = -100, 2
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    arguments = (at_working_directory, bytes(first), at_working_directory, bytes(second), exchange)
    return rename is not None and rename(*arguments) == 0


def is_whole(folder: Path, info: dict[str, Any]) -> bool:
    """Whether every format was written, and every file is still there at its size."""
    return _listed_sizes(folder) is not None and not info.get("failed_formats") and not is_changed(folder)
