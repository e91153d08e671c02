"""Takes the user's code to workers, and runs it there: only what the run's own settings name."""

import importlib.util
import os
import shutil
import sys
import traceback
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, TypeVar

import cloudpickle

from hpsearch.base.errors import HpsearchError, KeyPath, SettingError, did_you_mean
from hpsearch.config.code import Code
from hpsearch.config.program import Program
from hpsearch.config.settings import Settings
from hpsearch.trials.base import JobContext
from hpsearch.trials.needs import SETUP_PATH_VARIABLE
from hpsearch.trials.own_code import siblings
from hpsearch.trials.own_code.main_program import is_worker, unpickled, with_arguments

Variables = TypeVar("Variables", bound=MutableMapping[str, str])

_LARGEST_FILE, _LARGEST_FOLDER = 20 * 2**20, 200 * 2**20

_modules: dict[tuple[Path, str], ModuleType] = {}


def travelling_folder(folder: Path, settings: Settings, job: JobContext) -> Path:
    """For a Ray cluster, a copy to go with the job: no hidden or large files, runs or environments."""
    if not job.is_remote:
        return folder
    copy, total = job.folder / "code" / folder.relative_to(folder.anchor), 0

    def left_out(parent: str, names: list[str]) -> list[str]:
        nonlocal total
        skipped = []
        for path in (Path(parent, name) for name in names):
            size = path.stat().st_size if path.is_file() else 0
            is_not_code = path.name.startswith((".", "__pycache__")) or (path / "pyvenv.cfg").exists()
            if is_not_code or path in (settings.output, job.folder) or (path / "study.db").exists():
                skipped.append(path.name)
            elif size > _LARGEST_FILE:
                job.notice(
                    f"{path} is too large to travel to Ray with the code. Read it from shared storage."
                )
                skipped.append(path.name)
            elif (total := total + size) > _LARGEST_FOLDER:
                problem = f"{folder} goes to the cluster, but holds over {_LARGEST_FOLDER >> 20} MB."
                raise SettingError(("ray",), f"{problem} Give the code a folder of its own.")
        return skipped

    return Path(
        shutil.copytree(folder, copy, ignore=left_out, ignore_dangling_symlinks=True, dirs_exist_ok=True)
    )


def pinned(code: Code) -> Code:
    """So that a worker that starts after an edit still runs what the others do."""
    return replace(code, pinned={path: path.read_bytes() for path in Program.of_code(code).scripts})


def travelling_code(code: Code, settings: Settings, job: JobContext) -> Code:
    """With the files beside it."""
    if code.pickled or not job.is_remote:
        return pinned(code)
    return replace(code, file=travelling_folder(code.file.parent, settings, job) / code.file.name)


def users_variables() -> dict[str, str | None]:
    """Those that a worker is started with other values of, for hpsearch's own sake."""
    return {"PYTHONPATH": os.environ.get("PYTHONPATH")}


def with_variables(environment: Variables, changes: Mapping[str, str | None]) -> Variables:
    for name, value in changes.items():
        environment.pop(name, None)
        environment.update({} if value is None else {name: value})
    if path := environment.pop(SETUP_PATH_VARIABLE, None):
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [path, environment.get("PYTHONPATH")]))
    return environment


def look_up(code: Code, key: KeyPath) -> Any:
    """A file is imported once, as under `python file.py` but for its name, which is not `__main__`."""
    if code.pickled:
        with blamed_on(code, key):
            return unpickled(code)
    version = (code.file, code.digest(key))
    if is_new := version not in _modules:
        # Not first on the run's own path, which the workers that it starts would inherit.
        siblings.add_folder(code.file.parent, first=is_worker())
    siblings.claim(code.file.parent, _module_name(code.file), is_new=is_new)
    if is_new:
        with blamed_on(code, key), with_arguments([str(code.file)]):
            _pin(code.pinned)
            _modules[version] = _run(code, version[1])
    names = vars(_modules[version])
    if code.name not in names:
        public = [name for name, value in names.items() if name[0] != "_" and type(value) is not ModuleType]
        hint = did_you_mean(code.name, public, otherwise="It defines") if public else ""
        raise SettingError(key, f'{code.file.name} has no "{code.name}". {hint}'.strip())
    return names[code.name]


@contextmanager
def blamed_on(code: Code, key: KeyPath) -> Iterator[None]:
    """Turns a failure in the user's code into an error of the setting that names it."""
    try:
        yield
    except HpsearchError:
        raise
    except (Exception, SystemExit) as error:
        raise SettingError(key, describe(error, code)) from error


def describe(error: BaseException, code: Code) -> str:
    """With the last lines of the user's own files that were running, which say more than a library's."""
    frames = [
        f"{file.name}:{frame.lineno}"
        for frame in traceback.extract_tb(error.__traceback__)
        if (file := Path(frame.filename)) == code.file
        or (file.parent == code.file.parent and file.is_absolute())
    ]
    place = " > ".join(frames[-4:]) or code.file.name
    return f"{place}: {type(error).__name__}: {' '.join(str(error).split())[:1200]}"


def _pin(sources: Mapping[Path, bytes]) -> None:
    """Imports get these, where the disk now has something else."""
    edited = {
        str(path): text for path, text in sources.items() if path.is_file() and path.read_bytes() != text
    }

    class Loader(SourceFileLoader):
        def get_code(self, fullname: str) -> CodeType:
            return self.source_to_code(edited[self.path], self.path)

    class Finder:
        def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
            if (spec := PathFinder.find_spec(name, path)) is None or spec.origin not in edited:
                return None
            spec.loader = Loader(name, spec.origin)
            return spec

    if edited:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder())


def _run(code: Code, digest: str) -> ModuleType:
    name = _module_name(file := code.file)
    module = sys.modules.get(name)
    is_edited = any(known == file for known, _ in _modules)
    # Another of the user's files may have imported it already.
    if module is None or getattr(module, "__file__", None) != str(file) or is_edited:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            # From the source, since cached bytecode misses an edit made within the same second.
            exec(compile(code.text(), str(file), "exec"), vars(module))
        except BaseException:
            if sys.modules.get(name) is module:
                del sys.modules[name]
            raise
    if is_worker() and sys.modules.get(name) is module:
        # As with a main module, joblib's processes then get the globals as they are now, with no import.
        cloudpickle.register_pickle_by_value(module)
    # Pickles that a trial saved under release 357a2f5 name it so.
    sys.modules[f"hpsearch_user_{file.stem}_{digest}"] = module
    return module


def _module_name(file: Path) -> str:
    name = file.stem.replace(".", "_")
    return f"{name}_" if siblings.is_reserved(name) else name
