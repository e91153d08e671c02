"""`config`: the program's own file of settings, of which each trial gets a copy with its values in it."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import getitem
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import tomlkit
from pydantic import PlainSerializer, PlainValidator, TypeAdapter, WithJsonSchema
from ruamel.yaml.error import YAMLError

from hpsearch.base.errors import KeyPath
from hpsearch.base.redaction import redacted, secrets_in
from hpsearch.config.free_space import Group, is_group
from hpsearch.config.section import LocalPath, digest
from hpsearch.trials.command import yaml_edit


def _edited_json(text: str, values: Mapping[KeyPath, Any]) -> str:
    document = json.loads(text)
    for (*parents, key), value in values.items():
        reduce(getitem, parents, document)[key] = value
    return json.dumps(document, indent=2) + "\n"


def _edited_toml(text: str, values: Mapping[KeyPath, Any]) -> str:
    document: Any = tomlkit.parse(text)
    for (*parents, key), value in values.items():
        table = reduce(getitem, parents, document)
        if value is None and isinstance(key, str):  # TOML has no null.
            del table[key]
        else:
            table[key] = value
    return tomlkit.dumps(document)


class _Format(NamedTuple):
    outline: Callable[[str], Any]
    edited: Callable[[str, Mapping[KeyPath, Any]], str]


_YAML = _Format(yaml_edit.outline, yaml_edit.edited)
_FORMATS = {
    ".yaml": _YAML,
    ".yml": _YAML,
    ".json": _Format(json.loads, _edited_json),
    ".toml": _Format(lambda text: tomlkit.parse(text).unwrap(), _edited_toml),
}


@dataclass(frozen=True)
class ConfigFile:
    path: Path
    text: str = field(repr=False)
    """As it was when the search started, so that an edit meanwhile reaches no trial."""

    @cached_property
    def outline(self) -> Any:
        return _FORMATS[self.path.suffix.lower()].outline(self.text)

    @cached_property
    def paths(self) -> dict[str, KeyPath]:
        """By dotted name. A key may have dots of its own, and the items of a list are numbered from 0."""
        return {".".join(map(str, path)): path for path in _paths_in(self.outline)}

    @property
    def digest(self) -> str:
        """A new password is not an edit."""
        return digest(redacted(self.text.splitlines()))

    def secrets(self) -> set[str]:
        return secrets_in(self.outline)

    def with_values(self, values: Mapping[str, Any]) -> str:
        own = {self.paths[name]: value for name, value in values.items() if name in self.paths}
        return _FORMATS[self.path.suffix.lower()].edited(self.text, own)

    def with_groups(self, space: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
        """A mapping of mappings would be a choice. It is a group where the file has those paths."""
        marked = dict(space)
        for key, given in space.items():
            if isinstance(given, dict) and (
                is_group(given)
                or (
                    all(each and isinstance(each, dict) for each in given.values())
                    and any(f"{prefix}{key}.{inner}" in self.paths for inner in given)
                )
            ):
                marked[key] = Group(self.with_groups(given, f"{prefix}{key}."))
        return marked


def _paths_in(value: Any) -> Iterator[KeyPath]:
    members = (
        value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ())
    )
    for key, each in members:
        yield (key,)
        yield from ((key, *path) for path in _paths_in(each))


def read_config(given: Any) -> ConfigFile:
    """Raises `ValueError`."""
    if isinstance(given, ConfigFile):
        return given
    if not isinstance(given, str | Path) or Path(given).suffix.lower() not in _FORMATS:
        raise ValueError(f"expected the path of a file that ends in one of {', '.join(_FORMATS)}.")
    path = TypeAdapter(LocalPath).validate_python(given)
    try:
        # A link may lead to a file with another ending.
        config = ConfigFile(path.with_suffix(Path(given).suffix), path.read_text("utf-8-sig"))
        if not config.paths:
            raise ValueError("it holds no settings")
    except OSError as error:
        raise ValueError(f"{path} cannot be read. {error.strerror}.") from None
    except (ValueError, YAMLError, RecursionError, tomlkit.exceptions.TOMLKitError) as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        raise ValueError(f"{place} cannot be read: {getattr(error, 'problem', error)}.") from None
    return config


Config = Annotated[
    ConfigFile,
    PlainValidator(read_config),
    PlainSerializer(lambda config: str(config.path)),
    WithJsonSchema({"type": "string"}),
]
