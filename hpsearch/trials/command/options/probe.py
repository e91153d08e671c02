"""Runs a script up to the point where it reads its options, and writes them down as JSON.

This file runs under the script's own interpreter. So it imports only the standard library, and keeps to
Python 3.8. It watches calls, and so needs to import none of the parsers that it knows.

    python probe.py ANSWER (SCRIPT | -m MODULE) ARGUMENT...
"""

from __future__ import annotations

import argparse
import builtins
import contextlib
import dataclasses
import enum
import inspect
import io
import json
import math
import os
import pathlib
import runpy
import sys
import traceback
from pathlib import Path, PurePath
from types import FrameType
from typing import Any, Iterator, NoReturn  # noqa: UP035

_TRAINING = {"backward", "fit", "apply_gradients", "value_and_grad", "train_step", "training_step", "learn"}
_CHANGES_A_FILE = {"os.mkdir", "os.remove", "os.rmdir", "os.rename", "os.truncate", "shutil.rmtree"}
_MAKES_A_LINK = {"os.link", "os.symlink"}
_STARTS_A_PROGRAM = {"subprocess.Popen", "os.system", "os.fork", "os.exec", "os.posix_spawn"}
_USES_THE_NETWORK = {"socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"}
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_REFUSAL = "hpsearch init only reads the options, so the script may not {} yet"


class Probe:
    def __init__(self, answer: Path) -> None:
        self._answer, self._scratch = answer, os.path.realpath(answer.parent)
        self._helpless: argparse.ArgumentParser | None = None

    def run(self, words: list[str]) -> NoReturn:
        self._guard()
        watched = frozenset([*_TRAINING, *_READERS])
        # Importing a framework makes millions of calls, so the usual one must cost little.
        sys.settrace(lambda frame, _, __: self._on_call(frame) if frame.f_code.co_name in watched else None)
        try:
            if words[0] == "-m":
                sys.argv, sys.path[0] = words[1:], str(Path.cwd())
                runpy.run_module(words[1], run_name="__main__", alter_sys=True)
            else:
                sys.argv, sys.path[0] = words, str(Path(words[0]).resolve().parent)
                runpy.run_path(str(Path(words[0]).absolute()), run_name="__main__")
        except SystemExit as stop:
            self._give_up(f"it exited ({stop.code}) before it read any options")
        except BaseException as error:
            said = traceback.format_exception_only(type(error), error)[-1].strip().rstrip(".")
            is_refused = type(error).__module__ == "hydra.errors"
            self._end({"refusal": said} if is_refused else {"problem": f"it failed with {said}"})
        self._give_up("it ended without reading any options")

    def _on_call(self, frame: FrameType) -> None:
        name = frame.f_code.co_name
        if name in _TRAINING:
            if frame.f_globals.get("__name__") != "__main__":  # Its own `fit` may be where it starts.
                self._give_up("it was about to train, and had read no options")
            return
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package == "argparse" and any(_is_in("hydra", each) for each in _callers(frame)):
            return
        if (package, name) == ("argparse", "parse_known_args") and not frame.f_locals["self"].add_help:
            self._helpless = frame.f_locals["self"]  # It mostly looks for --config, ahead of the real one.
        elif reader := _READERS[name].get(package):
            try:
                found = reader(frame)
            except Exception as error:
                found = {"problem": f"{package} could not be asked for them: {error!r}"}
            if found:
                self._end(found)

    def _give_up(self, problem: str) -> NoReturn:
        sys.settrace(None)
        self._end(_of_argparse(self._helpless, sys.argv[1:]) if self._helpless else {"problem": problem})

    def _end(self, found: dict[str, Any]) -> NoReturn:
        """At once, so that no `finally` or exit handler of the script saves anything."""
        sys.settrace(None)
        files = [vars(each).get("__file__") for each in list(sys.modules.values()) if inspect.ismodule(each)]
        found["files"] = [each for each in files if isinstance(each, str) and each != __file__]
        self._answer.write_text(json.dumps(found), encoding="utf-8")
        os._exit(0)

    def _is_outside(self, path: Any) -> bool:
        if isinstance(path, int) or path in (os.devnull, ":memory:"):
            return False
        return os.path.commonpath([os.path.realpath(os.fsdecode(path)), self._scratch]) != self._scratch

    def _guard(self) -> None:
        """Many scripts make a folder or open a log first, so those seem to work. Other changes fail."""
        real_open, real_mkdir = io.open, os.mkdir

        def open_nothing(file: Any, mode: str = "r", *more: Any, **named: Any) -> Any:
            if set(mode) & set("wax") and "opener" not in named and self._is_outside(file):
                file, mode = os.devnull, mode.replace("x", "w")
            return real_open(file, mode, *more, **named)

        def make_nothing(path: Any, *more: Any, **named: Any) -> None:
            if not self._is_outside(path):
                real_mkdir(path, *more, **named)

        builtins.open = io.open = open_nothing
        os.mkdir = make_nothing
        if hasattr(pathlib, "_NormalAccessor"):  # Before Python 3.11, it keeps its own reference.
            pathlib._NormalAccessor.mkdir = staticmethod(make_nothing)
        sys.addaudithook(self._refuse_effects)

    def _refuse_effects(self, event: str, given: tuple[Any, ...]) -> None:
        if event in _CHANGES_A_FILE or event == "sqlite3.connect" or (event == "open" and given[2] & _WRITES):
            # `rmtree` was itself allowed or refused, and then names files relative to an open folder.
            is_in_tree = event in ("os.remove", "os.rmdir") and given[1] not in (None, -1)
            targets = given[:2] if event == "os.rename" else given[:1]
            if not is_in_tree and any(map(self._is_outside, targets)):
                raise PermissionError(_REFUSAL.format("change files"))
        elif event in _MAKES_A_LINK and self._is_outside(given[1]):
            raise PermissionError(_REFUSAL.format("change files"))
        elif event in _USES_THE_NETWORK:
            raise PermissionError(_REFUSAL.format("use the network"))
        elif event in _STARTS_A_PROGRAM and not _only_looks(given):
            raise PermissionError(_REFUSAL.format("start a program"))


def _only_looks(given: tuple[Any, ...]) -> bool:
    """As when a library looks for its tools on being imported, or a script asks for its commit or GPUs."""
    return any(
        each.f_code.co_name == "<module>"
        and each.f_globals.get("__name__") != "__main__"
        and "-packages" in each.f_code.co_filename
        for each in _callers(sys._getframe())
    ) or any(word in str(given[:2]) for word in ("rev-parse", "describe", "nvidia-smi", "uname", "ldconfig"))


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_in(package: str, frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == package


def _plain(value: Any) -> Any:
    """As JSON has it. What JSON cannot hold is None."""
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if isinstance(value, (list, tuple)):
        return [_plain(each) for each in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, PurePath):
        return str(value)
    return value if isinstance(value, (str, int)) else None


def _option(spellings: list[str], value: Any, kind: str = "", **more: Any) -> dict[str, Any]:
    """The fields of `Option`."""
    name = max(spellings, key=lambda each: (each.startswith("--"), len(each) > 4)).lstrip("-")
    kind = kind or type(_plain(value)).__name__
    return {"name": name, "spellings": spellings, "value": _plain(value), "kind": kind, **more}


def _dashed(name: str) -> list[str]:
    return ["--" + name.replace("_", "-"), "--" + name]


def _read_argparse(frame: FrameType) -> dict[str, Any]:
    words = frame.f_locals["args"]
    return _of_argparse(frame.f_locals["self"], list(sys.argv[1:] if words is None else words))


def _of_argparse(parser: argparse.ArgumentParser, words: list[str]) -> dict[str, Any]:
    actions, missing = list(parser._actions), []
    for action in actions:
        if isinstance(action, argparse._SubParsersAction):
            if chosen := next((word for word in words if word in action.choices), None):
                actions += action.choices[chosen]._actions
            else:
                missing.append("one of " + ", ".join(action.choices))
    needed = [each for each in actions if each.required and each.nargs not in ("*", argparse.REMAINDER)]
    for action in actions:
        action.required = False
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said):
            values = vars(parser.parse_known_args(words)[0])
    except SystemExit:
        return {"refusal": said.getvalue().strip().rpartition("error: ")[2] or "it only shows its help"}
    options = []
    for action in actions:
        value = values.get(action.dest)
        is_missing = action in needed and value is None
        if not action.option_strings or action.dest == "help":
            missing += [action.dest] * (is_missing and action.nargs != argparse.PARSER)
            continue
        spellings, kind = list(action.option_strings), getattr(action.type, "__name__", "")
        if action.nargs == 0:
            kind, value = "flag", value == action.const if action.const is not None else bool(value)
            if value and type(action).__name__ == "BooleanOptionalAction":
                spellings, value = spellings[1:], False
        elif kind == "bool":
            kind = "truthy"
        elif isinstance(action, argparse._AppendAction):
            kind = "repeated"
        else:
            kind, value = _as_written(action, _plain(value), kind if kind in ("int", "float") else "")
        options.append(
            _option(
                spellings,
                value,
                kind,
                help=action.help if action.help != argparse.SUPPRESS and isinstance(action.help, str) else "",
                choices=_plain(list(action.choices or ())[:20]),
                is_missing=is_missing,
            )
        )
    takes_the_rest = any(each.nargs == argparse.REMAINDER for each in actions)
    return {"parser": "argparse", "options": options, "missing": missing, "takes_the_rest": takes_the_rest}


def _as_written(action: argparse.Action, value: Any, kind: str) -> tuple[str, Any]:
    """The kind, and what to pass so that the option's `type` makes this value of it."""

    def gives(word: Any, wanted: Any) -> bool:
        with contextlib.suppress(Exception, SystemExit):
            if callable(action.type):
                return bool(_plain(action.type(str(word))) == wanted)
            return not isinstance(wanted, list)
        return False

    if value is None:
        return kind, None
    if action.nargs not in (None, "?"):
        is_list = isinstance(value, list) and (value or action.nargs == "*")
        return "list" if is_list and all(gives(each, each) for each in value) else "opaque", value
    words = [",".join(map(str, value)), json.dumps(value)] if isinstance(value, list) else [value]
    words += [action.default] * isinstance(action.default, str)
    return next(((kind, word) for word in words if gives(word, value)), ("opaque", value))


def _in_one_word(option: dict[str, Any]) -> dict[str, Any]:
    """For a parser that does not take a list as several words."""
    return {**option, "kind": "opaque"} if option["kind"] == "list" else option


def _read_argument_file(frame: FrameType) -> dict[str, Any]:
    """Hugging Face's parser, given a file in place of options."""
    path = frame.f_locals.get("json_file") or frame.f_locals["yaml_file"]
    return {"parser": "HfArgumentParser", "config": os.fspath(path)}


def _read_click(frame: FrameType) -> dict[str, Any] | None:
    command, context = frame.f_locals["self"], frame.f_locals.get("ctx")
    if context is None:
        return None
    words = list(frame.f_locals["args"])
    if hasattr(command, "list_commands"):
        names = command.list_commands(context)
        if set(names) & set(words):
            return None
        if not command.invoke_without_command:
            return {"parser": "Click", "missing": ["one of " + ", ".join(names)]}
    try:
        given = command.make_parser(context).parse_args(words)[0]
    except Exception as error:
        return {"refusal": str(error)}
    options, missing = [], []
    for each in command.params:
        value = given.get(each.name)
        value = value if _plain(value) is not None else each.default
        is_missing = each.required and _plain(value) is None
        if each.param_type_name == "argument":
            missing += [each.name] * is_missing
        elif each.expose_value:
            declared = getattr(each, "type", None)  # Typer's newer options have none.
            kind = declared.name if declared else type(each.default).__name__
            spellings, kind = each.opts, kind.partition(" ")[0].replace("integer", "int")
            if each.is_flag:
                kind, value = "flag", value is True
                if value and each.secondary_opts:
                    spellings, value = each.secondary_opts, False
            elif each.multiple or each.nargs != 1:
                kind = "repeated"
            elif kind not in ("int", "float"):
                kind = ""
            elif isinstance(value, str):
                value = int(value) if kind == "int" else float(value)
            choices = _plain(list(getattr(declared, "choices", ())))
            options.append(
                _option(spellings, value, kind, help=each.help or "", choices=choices, is_missing=is_missing)
            )
    return {"parser": "Click", "options": list(map(_in_one_word, options)), "missing": missing}


def _read_hydra(frame: FrameType) -> dict[str, Any]:
    omegaconf = sys.modules["omegaconf"].OmegaConf
    tree = omegaconf.to_container(frame.f_locals["config"], resolve=False)
    if "MULTIRUN" in str(tree.pop("hydra").get("mode")):
        return {"refusal": "it starts a sweep of Hydra's own. Leave out --multirun"}
    return {"parser": "Hydra", "tree": json.loads(json.dumps(tree, default=_plain))}


def _read_tyro(frame: FrameType) -> dict[str, Any]:
    def options(fields: Any, prefix: str) -> Iterator[dict[str, Any]]:
        for field in dataclasses.fields(fields):
            name, value = prefix + field.name, getattr(fields, field.name, None)
            if callable(field.default_factory) and isinstance(fields, type):
                value = field.default_factory()
            if dataclasses.is_dataclass(value):
                yield from options(value, name + ".")
            elif isinstance(value, bool):
                yield _option(_dashed(prefix + "no_" * value + field.name), False, "flag")
            else:
                yield _option(_dashed(name), value)

    target = frame.f_locals["f"]
    found = options(target, "") if dataclasses.is_dataclass(target) else _parameters_of(target)
    return {"parser": "tyro", "options": list(found)}


def _read_fire(frame: FrameType) -> dict[str, Any]:
    if not inspect.isfunction(target := frame.f_locals["component"]):
        return {"problem": "it gives Fire something else than one function"}
    return {"parser": "Fire", "options": list(map(_in_one_word, _parameters_of(target)))}


def _parameters_of(function: Any) -> Iterator[dict[str, Any]]:
    for name, each in inspect.signature(function).parameters.items():
        if each.default is not each.empty:
            yield _option(_dashed(name), each.default)


def _read_absl(frame: FrameType) -> dict[str, Any] | None:
    if frame.f_globals["__name__"] != "absl.app":
        return None
    flags = sys.modules["absl.flags"].FLAGS.get_key_flags_for_module(sys.modules["__main__"])
    options = [
        _option(["--" + "no" * bool(each.default) + each.name], False, "flag", help=each.help)
        if each.boolean
        else _option(["--" + each.name], each.default, help=each.help)
        for each in flags
    ]
    return {"parser": "Abseil", "options": list(map(_in_one_word, options))}


_READERS: dict[str, dict[str, Any]] = {
    "parse_args": {"argparse": _read_argparse, "click": _read_click, "typer": _read_click},
    "parse_known_args": {"argparse": _read_argparse},
    "parse_known_intermixed_args": {"argparse": _read_argparse},
    "parse_json_file": {"transformers": _read_argument_file},
    "parse_yaml_file": {"transformers": _read_argument_file},
    "run_job": {"hydra": _read_hydra},
    "cli": {"tyro": _read_tyro},
    "Fire": {"fire": _read_fire},
    "run": {"absl": _read_absl},
}
"""By the function that is called, and its package."""

if __name__ == "__main__":
    Probe(Path(sys.argv[1])).run(sys.argv[2:])
