"""Takes the job's folder, and each trial's, to machines that share no disk with this one."""

import fcntl
import io
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import cloudpickle

from hpsearch.base.files import replacing_file
from hpsearch.base.trial_folder import OURS
from hpsearch.config.settings import Settings
from hpsearch.trials.needs import Needs

FOLDER_VARIABLE = "HPSEARCH_ARRAYS"
_CHUNK_BYTES = 16 * 2**20
_NODE_PREFIX = "hpsearch-node-"


class File(NamedTuple):
    name: str
    """Relative to the folder."""
    size: int
    written: int
    """In nanoseconds. A copy is given the same time, which is how it is known to be current."""
    mode: int


Changes = Mapping[File, bytes | None]
"""The content of each file that is new or changed, then None for each that is gone."""


def files_in(folder: Path) -> Iterator[File]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(OURS)]
        for path in (Path(parent, name) for name in names if not name.startswith(OURS)):
            with suppress(OSError):  # A running script may have removed it.
                if stat.S_ISREG((found := path.stat()).st_mode):
                    yield File(str(path.relative_to(folder)), found.st_size, found.st_mtime_ns, found.st_mode)


def files_for(rank: int, ranks: int, folder: Path, needs: Needs) -> dict[File, Iterator[bytes]]:
    """What a rank needs of the job's folder, each with its content, which is read only if it is asked for."""
    files = {}
    for file in files_in(folder):
        if ranks > 1 and (part := needs.part_of(folder / file.name, rank, ranks)):
            name, size, content = part
            files[file._replace(name=str(Path(file.name).with_name(name)), size=size)] = content
        else:
            files[file] = _read_chunks(folder / file.name)
    return files


def _read_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as source:
        while chunk := source.read(_CHUNK_BYTES):
            yield chunk


def store(folder: Path, file: File, chunks: Iterable[bytes]) -> None:
    (path := folder / file.name).parent.mkdir(parents=True, exist_ok=True)
    with replacing_file(path) as draft:
        with draft.open("wb") as target:
            target.writelines(chunks)
        os.utime(draft, ns=(file.written, file.written))
        draft.chmod(file.mode)


def take_changes(folder: Path, known: dict[str, File]) -> Changes:
    """What differs from `known`, which is brought up to date."""
    present, changes = {file.name: file for file in files_in(folder)}, dict[File, bytes | None]()
    for file in set(present.values()) - set(known.values()):
        with suppress(OSError):
            changes[file], known[file.name] = (folder / file.name).read_bytes(), file
    return changes | {known.pop(name): None for name in known.keys() - present.keys()}


def apply_changes(folder: Path, changes: Changes) -> None:
    for file, content in changes.items():
        with suppress(OSError):  # A trial can run without what it left.
            if content is None:
                (folder / file.name).unlink()
            else:
                store(folder, file, [content])


def pack(work: object, folder: Path, needs: Needs) -> bytes:
    """Pickles it for a network: with no logins, and a path inside `folder` as that in the worker's copy."""

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, Path) and value.is_relative_to(folder):
                return _in_own_copy, (str(value.relative_to(folder)),)
            if (reduced := needs.for_ranks(value)) is not NotImplemented:
                return reduced
            if isinstance(value, Settings):
                return value.for_far_worker().__reduce_ex__(self.proto)
            return super().reducer_override(value)

    buffer = io.BytesIO()
    Pickler(buffer).dump(work)
    return buffer.getvalue()


@contextmanager
def node_folder(run: str) -> Iterator[Path]:
    """This machine's copy for one run. The last to leave removes it, and any that killed workers left."""
    folder = Path(tempfile.gettempdir(), f"{_NODE_PREFIX}{run}")
    while True:
        folder.mkdir(mode=0o700, exist_ok=True)
        with suppress(FileNotFoundError):
            held = os.open(folder, os.O_RDONLY)
            fcntl.flock(held, fcntl.LOCK_SH)
            if folder.exists() and os.path.samestat(os.fstat(held), folder.stat()):
                break
            os.close(held)  # It was removed while we waited.
    try:
        yield folder
    finally:
        os.close(held)
        for each in folder.parent.glob(f"{_NODE_PREFIX}*"):
            _remove_unless_held(each)


def _remove_unless_held(folder: Path) -> None:
    with suppress(OSError):
        probe = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(probe, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
        finally:
            os.close(probe)


def _in_own_copy(name: str) -> Path:
    return Path(os.environ[FOLDER_VARIABLE], name)
