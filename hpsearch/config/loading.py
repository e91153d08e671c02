"""Space files and overrides, layered and validated into `Settings`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from hpsearch.base.errors import InputError, KeyPath, SettingError, did_you_mean
from hpsearch.config.documents import Document, parse_document, read_document
from hpsearch.config.free_space import is_group
from hpsearch.config.objectives import OWN_METRICS
from hpsearch.config.origins import Origins
from hpsearch.config.rules import RANGE_KEYS, shown
from hpsearch.config.settings import OwnCodeSettings, Settings, has_own_code
from hpsearch.models.settings.hidden_units import SHAPE_RULES

Layer = str | Path | Mapping[str, Any] | Document
Override = str | Document
"""`KEY.PATH=VALUE`, or the result of `override`."""


def override(dotted: str, value: Any, place: str) -> Document:
    """A layer that sets one key. Errors in it point at `place`."""
    key = tuple(dotted.split("."))
    for name in reversed(key):
        value = {name: value}
    return Document(value, {key: place})


def load_settings(sources: Sequence[Layer], overrides: Iterable[Override] = ()) -> tuple[Settings, Origins]:
    """Later sources override earlier ones. The first file's stem is the default name of the study."""
    origins = Origins()
    stem = next((Path(source).stem for source in sources if isinstance(source, str | Path)), "study")
    tree: dict[str, Any] = {"study": {"name": stem}}
    for source in sources:
        layer = _open(source)
        tree = _merge(tree, layer.value, (), origins)
        origins.places |= layer.places
    # So that `--set space.dropout=0.1` changes the built-in space, and does not replace it.
    layers = [_parse_override(given) if isinstance(given, str) else given for given in overrides]
    if tree.get("space") is None and not any(map(has_own_code, [tree, *(each.value for each in layers)])):
        tree["space"] = _spelt_out("auto")
    for layer in layers:
        tree = _merge(tree, layer.value, (), origins, path=next(iter(layer.places)))
        origins.places |= layer.places
    try:
        if has_own_code(tree):
            return OwnCodeSettings.model_validate(tree, context=OWN_METRICS), origins
        return Settings.model_validate(tree), origins
    except ValidationError as error:
        details = [each for each in error.errors() if each["type"] != "default_factory_not_called"]
        problems = {problem.key: problem for problem in (_explain(each, tree) for each in reversed(details))}
        raise InputError("\n".join(map(origins.describe, reversed(problems.values())))) from None


def names_a_model(sources: Sequence[Layer], overrides: Iterable[str]) -> bool:
    return any(layer.value.get("model") for layer in (*map(_open, sources), *map(_parse_override, overrides)))


def _open(source: Layer) -> Document:
    if isinstance(source, Mapping):
        return Document(dict(source))
    document = source if isinstance(source, Document) else read_document(Path(source))
    if not isinstance(document.value, dict | None):
        raise InputError(f"{source}:1: a space file is a mapping with keys such as data and space.")
    return Document(document.value or {}, document.places or {(): f"{source}:1"})


def _parse_override(given: str) -> Document:
    dotted, equals, text = given.partition("=")
    if not equals or not all(dotted.strip().split(".")):
        raise InputError(f"--set {dotted}: expected KEY.PATH=VALUE, such as training.epochs=20.")
    value = parse_document(text, f"--set {dotted}", Path.cwd(), with_lines=False).value
    return override(dotted.strip(), value, "--set")


def _merge(old: Any, new: Any, key: KeyPath, origins: Origins, path: KeyPath = ()) -> Any:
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
    if isinstance(old, dict) and isinstance(new, dict) and (on_the_way or _same_form(old, new, key)):
        return old | {name: _merge(old.get(name), new[name], (*key, name), origins, path) for name in new}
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


def _same_form(old: dict[str, Any], new: dict[str, Any], key: KeyPath) -> bool:
    """Sections and groups merge key by key. A set of choices, or a setting in another form, is replaced."""
    if key[:1] == ("space",) and len(key) > 1:
        are_groups = is_group(old) and is_group(new)
        return are_groups or any({*old, *new} <= set(form) for form in (RANGE_KEYS, SHAPE_RULES))
    if key in _NAMED:
        return bool(new.get("name", old.get("name")) == old.get("name"))
    return key not in (("data", "split"), ("export", "threshold"))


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
