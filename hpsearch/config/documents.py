"""YAML 1.2 text as plain values, with the line of every key.

Values are built here from the parser's nodes, so no tag can construct an object.
"""

import codecs
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from hpsearch.base.errors import InputError, KeyPath
from hpsearch.config.section import Text

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000

_CORE_TAGS = {"map", "seq", "str", "int", "float", "bool", "null", "timestamp", "merge", "value"}
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_WHOLE = re.compile(r"[-+]?(0|[1-9][0-9_]{0,30})")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+\.[0-9]*|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?")


@dataclass
class Document:
    value: Any = None
    places: dict[KeyPath, str] = field(default_factory=dict)


def read_document(path: Path) -> Document:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read. {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_BYTES:,} bytes. Is it really a YAML file?")
    return parse_document(_with_plain_spaces(_decode(content)), str(path), path.absolute().parent)


def parse_document(text: str, name: str, folder: Path, *, with_lines: bool = True) -> Document:
    builder = _Builder(name, folder, with_lines)
    parser = YAML(typ="safe", pure=True)
    parser.max_depth = MAX_DEPTH
    try:
        root = parser.compose(text)
    except MaxDepthExceededError as error:
        raise InputError(f"{builder.place(error.problem_mark)}: {_TOO_DEEP}") from None
    except MarkedYAMLError as error:
        raise InputError(f"{builder.place(error.problem_mark)}: {_syntax_problem(error)}") from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from None
    return Document(None if root is None else builder.build(root, ()), builder.places)


def _decode(content: bytes) -> str:
    """UTF-8, or what Windows editors save: UTF-16 with a byte order mark, or the Western code page."""
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        return content.decode("cp1252", errors="replace")


def _with_plain_spaces(text: str) -> str:
    """Text pasted from a web page indents, and follows its colons and dashes, with no-break spaces."""
    return re.sub(r"(?m)(^|[:,-])[ \u00a0]+", lambda match: match[0].replace("\u00a0", " "), text)


_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels."


def _syntax_problem(error: MarkedYAMLError) -> str:
    problem = f"not valid YAML: {error.problem}."
    if "\\t" in problem:
        return f"{problem} Indent with spaces, not tabs."
    if "escape" in problem:
        return f"{problem} Put a Windows path in single quotes."
    if "alias" in problem:
        return f"{problem} Put a pattern that starts with * in quotes."
    if error.context_mark and error.context_mark.line != error.problem_mark.line:
        return f"{problem} It happened {error.context} that starts on line {error.context_mark.line + 1}."
    return problem


@dataclass
class _Builder:
    name: str
    folder: Path
    with_lines: bool
    places: dict[KeyPath, str] = field(default_factory=dict)
    count: int = 0

    def place(self, mark: Any) -> str:
        return f"{self.name}:{mark.line + 1}" if self.with_lines and mark else self.name

    def build(self, node: Node, key: KeyPath, depth: int = 0) -> Any:
        place = self.place(node.start_mark)
        self.places.setdefault(key, place)
        self.count += 1
        if self.count > MAX_VALUES:
            raise InputError(f"{place}: expands to more than the limit of {MAX_VALUES:,} values.")
        if depth > MAX_DEPTH:
            raise InputError(f"{place}: {_TOO_DEEP}")
        tag = str(node.tag).removeprefix("tag:yaml.org,2002:")
        if tag not in _CORE_TAGS:
            raise InputError(f'{place}: the YAML tag "{tag}" is not allowed. Write a plain value.')
        if isinstance(node, ScalarNode):
            return self._scalar(node, tag)
        if isinstance(node, MappingNode):
            return self._mapping(node, key, depth + 1)
        return [self.build(item, (*key, index), depth + 1) for index, item in enumerate(node.value)]

    def _scalar(self, node: ScalarNode, tag: str) -> Any:
        if tag != "str":
            if node.value.lower() in _WORDS:
                return _WORDS[node.value.lower()]
            if _WHOLE.fullmatch(node.value):
                return int(node.value.replace("_", ""))
        if node.style is None and _DECIMAL.fullmatch(node.value):
            return float(node.value)
        text = Text(node.value)
        text.folder = self.folder
        return text

    def _mapping(self, node: MappingNode, key: KeyPath, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for name_node, value_node in node.value:
            place = self.place(name_node.start_mark)
            if not isinstance(name_node, ScalarNode):
                raise InputError(f"{place}: a key must be a plain word.")
            name = name_node.value
            if name == "<<":
                merged = self.build(value_node, key, depth)
                for parent in merged if isinstance(merged, list) else [merged]:
                    if not isinstance(parent, dict):
                        raise InputError(f"{place}: << merges mappings only.")
                    inherited = parent | inherited
                continue
            if name in own:
                dotted, first = ".".join(map(str, (*key, name))), self.places[*key, name]
                raise InputError(f"{place}: {dotted}: repeated key. It was first set at {first}; keep one.")
            self.places[*key, name] = place
            own[name] = self.build(value_node, (*key, name), depth)
        return inherited | own
