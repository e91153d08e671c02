"""What trials run, as far as that decides their results: enough to tell an edit, and another program."""

import ast
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from hpsearch.config.code import Code

SCRIPTS = {".py", ".sh", ".bash", ".r", ".jl", ".js", ".mjs", ".pl", ".rb", ".lua", ".awk", ".jar"}
_CONFIGS = {".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin"}
_JSON_CONFIG = re.compile(
    r"""(?i)(?<![\w.-])(?![\w.-]*(?:save|dump|write|export|out(?:put)?(?![a-z])|best))"""
    r"""(?:--?[\w.-]*|[\w.-]*(?=\S*=))(?:conf|cfg|settings|param)[\w.-]*[= ]["']?([^\s"';&|]+\.json)\b"""
)
"""Only after an option that says so, since a command names JSON as often for what it writes."""
_MOST_FILES = 500


@dataclass(frozen=True)
class Program:
    name: str = ""
    """Stays the same through edits."""
    scripts: Mapping[Path, str] = field(default_factory=dict)
    """The digest of each file of code, the main one first."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The parts of the space file that change results, as a study stores them."""
    others: Sequence[str] = ()
    """Digests of whatever else does."""
    keeps_best_epoch: bool = True
    """Whether a trial that is cut short still has a model, with a score of its own."""
    folder: Path | None = None
    """Where a command runs."""

    @classmethod
    def of_code(cls, code: Code | None, **more: Any) -> Self:
        if code is None:
            return cls(**more)
        scripts = {} if code.pickled else _with_those_used([code.file], code.file.parent)
        return cls(code.identity, scripts, others=[code.digest(()) + code.behaviour], **more)

    @classmethod
    def of_command(cls, words: Sequence[str], folder: Path, **more: Any) -> Self:
        named = list(_files_named(words, folder))
        scripts = [path for path in named if _is_script(path)]
        in_json = set(_existing(folder / name for name in _JSON_CONFIG.findall(" ".join(words))))
        configs = [_digest_of(path) for path in named if path.suffix.lower() in _CONFIGS or path in in_json]
        program = next((word for word in words if word != "env" and "=" not in word), "")
        name = scripts[0].name if scripts else Path(program).name
        return cls(name, _with_those_used(scripts, folder), others=configs, folder=folder, **more)

    @cached_property
    def version(self) -> str:
        """The same on any machine, and in any folder."""
        facts = [sorted(self.scripts.values()), self.settings, self.others]
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]

    def is_edited(self) -> bool:
        """A script that is gone is not an edit: an editor may be about to put it back."""
        return any(_digest_of(path) not in (digest, "") for path, digest in self.scripts.items())

    def as_stored(self) -> dict[str, Any]:
        file, digest = next(iter(self.scripts.items()), (None, None))
        to_repeat = {"folder": self.folder and str(self.folder), "env": list(self.settings.get("env", ()))}
        return {"name": self.name, "file": file and str(file), "digest": digest} | to_repeat

    def differs_from(self, stored: Mapping[str, Any]) -> tuple[str, str] | None:
        """Its name and ours, if that is another program, and not this one before an edit or a move."""
        own = self.as_stored()
        if own["digest"] and own["digest"] == stored["digest"]:
            return None
        if own["name"] != stored["name"]:
            return stored["name"], own["name"]
        is_beside_ours = stored["file"] not in (None, own["file"]) and Path(stored["file"]).exists()
        return (stored["file"], own["file"]) if is_beside_ours else None


def _digest_of(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]
    return ""


def _is_script(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return path.suffix.lower() in SCRIPTS or file.read(2) == b"#!"
    return False


def _existing(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        with suppress(OSError, ValueError):  # Any word is tried as a path, however long.
            if path.is_file():
                yield path.resolve()


def _files_named(texts: Iterable[str], folder: Path) -> Iterator[Path]:
    """By the words of a command or a shell script, which include `--config=a.yaml` and `python -m a.b`."""
    words = [word for text in texts for word in (text, *re.split(r"""[\s='";&|()]+""", text))]
    for before, word in pairwise(["", *dict.fromkeys(filter(None, words))]):
        module = word.replace(".", "/")
        names = [f"{module}.py", f"{module}/__main__.py"] if before == "-m" else [word]
        # An installed launcher, such as torchrun, is not the user's code.
        yield from (
            path
            for path in _existing(folder / name for name in names)
            if path.parent.name != "bin" or path.suffix
        )


def _files_imported(script: Path, roots: Sequence[Path]) -> Iterator[Path]:
    for node in ast.walk(ast.parse(script.read_bytes())):
        if isinstance(node, ast.Import):
            places, modules = roots, [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom):
            places = [script.parents[node.level - 1]] if node.level else roots
            modules = [f"{node.module or ''}.{each.name}" for each in node.names]
        else:
            continue
        for place in places:
            for parts in (module.strip(".").split(".") for module in modules):
                for path in (place.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)):
                    yield from _existing([Path(f"{path}.py"), path / "__init__.py"])


def _folders_added(script: Path, folder: Path) -> Iterator[Path]:
    """Those that it may put on `sys.path`, going by the texts in the lines around that name."""
    lines = script.read_text("utf-8", errors="replace").splitlines()
    for at in (at for at, line in enumerate(lines) if "sys.path" in line):
        for line in lines[max(at - 5, 0) : at + 4]:
            texts = [text for _, text in re.findall(r"""(["'])([\w ./-]{1,200})\1""", line)]
            for base in (script.parent, script.parent.parent, folder):
                places = [base.joinpath(*texts), *(base / text.lstrip("/") for text in texts), base]
                yield from (place.resolve() for place in places if place.is_dir())


def _with_those_used(scripts: Sequence[Path], folder: Path) -> dict[Path, str]:
    """With the user's modules that they import, and the scripts that they run."""
    found, roots = list(dict.fromkeys(scripts)), [folder, folder / "src"]
    for script in found:
        with suppress(OSError, SyntaxError, ValueError, IndexError):
            if script.suffix == ".py":
                roots += _folders_added(script, folder)
                roots = list(dict.fromkeys([*roots, *(each.parent for each in scripts), found[0].parent]))
                used = list(_files_imported(script, [*roots, script.parent]))
            elif script.suffix in ("", ".sh", ".bash"):
                used = list(filter(_is_script, _files_named(script.read_text("utf-8").splitlines(), folder)))
            else:
                continue
            found += [path for path in dict.fromkeys(used) if path not in found][: _MOST_FILES - len(found)]
    return {path: _digest_of(path) for path in found}
