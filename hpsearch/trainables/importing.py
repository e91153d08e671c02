"""Runs the user's files. Only workers do, and only files that the command's own settings name."""

import importlib.util
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from hpsearch.errors import HpsearchError, KeyPath, SettingError, did_you_mean
from hpsearch.spec.code import Code

_modules: dict[tuple[Path, str], ModuleType] = {}


def look_up(code: Code, key: KeyPath) -> Any:
    version = (code.file, code.digest(key))
    if version not in _modules:
        with blamed_on(code, key):
            _modules[version] = _run(*version)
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
    """With the last line of the user's own file that was running, which says more than one of Keras's."""
    frames = [
        frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(code.file)
    ]
    place = f"{code.file.name}:{frames[-1].lineno}" if frames else code.file.name
    return f"{place}: {type(error).__name__}: {' '.join(str(error).split())[:1200]}"


def _run(file: Path, digest: str) -> ModuleType:
    # Not under the file's own name, which may be that of an installed module.
    name = f"hpsearch_user_{file.stem}_{digest}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # So that it can import the files beside it.
    # From the source, since cached bytecode misses an edit made within the same second.
    exec(compile(file.read_bytes(), str(file), "exec"), vars(module))
    return module
