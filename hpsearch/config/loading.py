"""Space files and overrides, layered and validated into `Settings`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hpsearch.base.errors import InputError, KeyPath, SettingError, did_you_mean
from hpsearch.config.documents import Document, parse_document, read_document
from hpsearch.config.free_space import is_group
from hpsearch.config.kinds import KINDS, kind_named_in
from hpsearch.config.objectives import OWN_METRICS
from hpsearch.config.origins import Origins
from hpsearch.config.rules import shown
from hpsearch.config.settings import Settings

Layer = str | Path | Mapping[str, Any] | Document
Override = str | Document
"""`KEY.PATH=VALUE`, or the result of `override`."""


def override(dotted: str, value: Any, place: str) -> Document:
    """A layer that sets one key. Errors in it point at `place`."""
    key = tuple(dotted.split("."))
    for name in reversed(key):
        value = {name: value}
    return Document(value, {key: place})


def load_settings(
    sources: Sequence[Layer], overrides: Iterable[Override] = (), *, needs_kind: bool = True
) -> tuple[Any, Origins]:
    """The `Settings` of the kind of trial that they name. Later sources override earlier ones.

    The first file's stem is the default name of the study. Without `needs_kind`, they only locate a study.
    """
    origins, files = Origins(), list(map(_open, sources))
    layers = [_parse_override(given) if isinstance(given, str) else given for given in overrides]
    named = {key: value for each in files for key, value in each.value.items() if value is not None}
    kind = kind_named_in(named | {key: value for each in layers for key, value in each.value.items()})
    if kind is None and needs_kind:
        raise _nothing_to_run(files, named)
    form: type[Settings] = kind.Settings if needs_kind else Settings
    stem = next((Path(source).stem for source in sources if isinstance(source, str | Path)), "study")
    tree: dict[str, Any] = {"study": {"name": stem}}
    for layer in files:
        tree = _merge(tree, layer.value, (), origins, form)
        origins.places |= layer.places
    # So that `--set space.dropout=0.1` changes the default space, and does not replace it.
    if tree.get("space") is None and form.default_space:
        tree["space"] = _spelt_out(form.default_space)
    for layer in layers:
        tree = _merge(tree, layer.value, (), origins, form, path=next(iter(layer.places)))
        origins.places |= layer.places
    tree = tree if needs_kind else {key: tree.get(key) for key in ("study", "output")}
    try:
        return form.model_validate(tree, context=form.runs_own_code and OWN_METRICS), origins
    except ValidationError as error:
        details = [each for each in error.errors() if each["type"] != "default_factory_not_called"]
        problems = {problem.key: problem for problem in (_explain(each, tree) for each in reversed(details))}
        raise InputError("\n".join(map(origins.describe, reversed(problems.values())))) from None


def _nothing_to_run(files: Sequence[Document], keys: Iterable[str]) -> InputError:
    place = f"{files[0].places[()]}: " if files and () in files[0].places else ""
    typos = [(key, near[0]) for key in keys if (near := get_close_matches(str(key).lower(), KINDS, 1, 0.7))]
    hint = "".join(f' For "{key}", did you mean "{meant}"?' for key, meant in typos)
    return InputError(
        f"{place}there is nothing to search. Name a script under `command`, "
        f"an Optuna objective under `function`, or a table under `data`.{hint}"
    )


def keys_given(sources: Sequence[Layer], overrides: Iterable[str]) -> set[str]:
    layers = (*map(_open, sources), *map(_parse_override, overrides))
    return {key for layer in layers for key, value in layer.value.items() if value}


def _open(source: Layer) -> Document:
    if isinstance(source, Mapping):
        return Document(dict(source))
    document = source if isinstance(source, Document) else read_document(Path(source))
    if not isinstance(document.value, dict | None):
        raise InputError(
            f"{source}:1: a space file is a mapping with keys such as command, data and space. "
            "`hpsearch init` writes one for a script or a table."
        )
    return Document(document.value or {}, document.places or {(): f"{source}:1"})


def _parse_override(given: str) -> Document:
    dotted, equals, text = given.partition("=")
    if not equals or not all(dotted.strip().split(".")):
        raise InputError(f"--set {dotted}: expected KEY.PATH=VALUE, such as training.epochs=20.")
    value = parse_document(text, f"--set {dotted}", Path.cwd(), with_lines=False).value
    return override(dotted.strip(), value, "--set")


def _merge(
    old: Any, new: Any, key: KeyPath, origins: Origins, form: type[Settings], path: KeyPath = ()
) -> Any:
    """`path` leads to the one key that an override sets; the mappings on the way there always merge."""
    on_the_way = len(key) < len(path)
    if key == ("space",) and isinstance(new, str):
        old, new = None, _spelt_out(new)
    if on_the_way and key[:1] == ("space",) and len(key) == 2 and isinstance(old, str | list):
        old = _as_named_choices(old, new)
    if on_the_way and key[:1] == ("space",) and isinstance(old, dict):
        new, path = _with_dotted_name(old, new, key, path)
    if key in _NAMED and isinstance(old, str) and isinstance(new, dict):
        old = {"name": old}
    if isinstance(old, dict) and isinstance(new, dict) and (on_the_way or _same_form(old, new, key, form)):
        return old | {
            name: _merge(old.get(name), new[name], (*key, name), origins, form, path) for name in new
        }
    if new is None and len(key) == 1 and not path:
        return old
    if old is not None:
        origins.places = {at: place for at, place in origins.places.items() if at[: len(key)] != key}
    return new


_NAMED = (("study", "sampler"), ("study", "pruner"), ("objective",))


def _spelt_out(preset: str) -> dict[str, str]:
    return {"preset": preset}


def _as_named_choices(old: str | list[Any], new: dict[str, Any]) -> Any:
    """So that `--set space.optimizer.SGD.momentum=0.9` keeps the other optimizers of a list."""
    names = [old] if isinstance(old, str) else old
    return (
        dict.fromkeys(names)
        if all(isinstance(name, str) for name in names) and set(new) <= set(names)
        else old
    )


def _with_dotted_name(old: dict[str, Any], new: Any, key: KeyPath, path: KeyPath) -> tuple[Any, KeyPath]:
    """So that `--set space.model.lr=0.1` changes a parameter that the file calls `model.lr`."""
    value = new
    for end in range(len(key) + 1, len(path) + 1):
        value = value[path[end - 1]]
        if end > len(key) + 1 and (name := ".".join(map(str, path[len(key) : end]))) in old:
            return {name: value}, (*key, name, *path[end:])
    return new, path


def _same_form(old: dict[str, Any], new: dict[str, Any], key: KeyPath, form: type[Settings]) -> bool:
    """Sections and groups merge key by key. A set of choices, or a setting in another form, is replaced."""
    if key[:1] == ("space",) and len(key) > 1:
        are_groups = is_group(old) and is_group(new)
        return are_groups or any({*old, *new} <= set(keys) for keys in form.space_forms)
    if key in _NAMED:
        return bool(new.get("name", old.get("name")) == old.get("name"))
    return key not in form.replaced_whole


def _explain(details: ErrorDetails, tree: Any) -> SettingError:
    key, given, context = _written_part(details["loc"], tree), details["input"], details.get("ctx", {})
    cause = context.get("error")
    if isinstance(cause, SettingError):
        return SettingError((*key, *cause.key), cause.problem)
    if cause is not None:
        return SettingError(key, str(cause))
    if details["type"] == "missing":
        return SettingError((*key, details["loc"][-1]), "this key is required.")
    if details["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", context["expected"])
        return SettingError(key, f"{shown(given)} is not allowed here. {did_you_mean(given, choices)}")
    if details["type"] in ("model_type", "dict_type"):
        return SettingError(key, f"expected a mapping of keys, got {shown(given)}.")
    expected = details["msg"].replace("Input should be", "expected").split(", unable")[0]
    return SettingError(key, f"{expected}, got {shown(given)}.")


def _written_part(location: KeyPath, tree: Any) -> KeyPath:
    """Pydantic's location without the names of union members, which the user never wrote."""
    key: list[str | int] = []
    for part in location:
        indexes = range(len(tree)) if isinstance(tree, list) else ()
        if part in (tree if isinstance(tree, dict) else indexes):
            key.append(part)
            tree = tree[part]
    return tuple(key)
