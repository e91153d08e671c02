"""Changes values in a YAML text as a person would, and leaves every other character.

Loading and dumping it would change what the program reads: parsers disagree about `no`, `1e-3` and tags.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML, events

from hpsearch.base.errors import KeyPath

Edit = tuple[int, int, str]

_MERGE = "<<"
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


@dataclass
class _Node:
    event: Any
    start: int
    """Of a mapping's value, the end of its key."""
    end: int
    children: dict[str | int, "_Node"] = field(default_factory=dict)
    original: "_Node | None" = None
    """Of an alias."""

    def members(self) -> dict[str | int, "_Node"]:
        """With those that it inherits."""
        own = dict((self.original or self).children)
        merged = own.pop(_MERGE, None)
        for parent in [] if not merged else merged.members().values() if merged.is_list else [merged]:
            own |= {key: each for key, each in parent.members().items() if key not in own}
        return own

    @property
    def is_list(self) -> bool:
        return isinstance((self.original or self).event, events.SequenceStartEvent)

    @property
    def is_scalar(self) -> bool:
        return isinstance((self.original or self).event, events.ScalarEvent)


def outline(text: str) -> Any:
    """Its mappings and lists, with each value as a text."""

    def plain(node: _Node) -> Any:
        if node.is_scalar:
            return (node.original or node).event.value
        members = {key: plain(each) for key, each in node.members().items()}
        return list(members.values()) if node.is_list else members

    return plain(_parse(text))


def edited(text: str, values: Mapping[KeyPath, Any]) -> str:
    for start, end, new in sorted(_edits(text, _parse(text), values), reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _parse(text: str) -> _Node:
    stream, anchors = iter(YAML(typ="safe", pure=True).parse(text)), dict[str, _Node]()

    def build(event: Any) -> _Node:
        start = event.start_mark.index
        node = _Node(event, start, start + len(text[start : event.end_mark.index].rstrip()))
        if isinstance(event, events.AliasEvent):
            if event.anchor not in anchors:
                raise ValueError(f"*{event.anchor} names nothing that ends before it")
            node.original = anchors[event.anchor]
            return node
        while not node.is_scalar:
            if isinstance(inner := next(stream), events.CollectionEndEvent):
                node.end = inner.end_mark.index if event.flow_style else node.end
                break
            child = build(inner)
            if node.is_list:
                node.children[len(node.children)] = child
            else:
                key, child = child, build(next(stream))
                if child.start == child.end:  # An empty value has no place of its own.
                    child.end = key.end + len(re.split(r"(?<=:)|[^\s:]", text[key.end :], maxsplit=1)[0])
                node.children[getattr(inner, "value", "")], child.start = child, key.end
            node.end = child.end
        anchors[event.anchor] = node
        return node

    if not (first := next((each for each in stream if isinstance(each, events.NodeEvent)), None)):
        raise ValueError("it is empty")
    root = build(first)
    if any(isinstance(each, events.NodeEvent) for each in stream):
        raise ValueError("it holds several documents")
    return root


def _edits(text: str, node: _Node, values: Mapping[KeyPath, Any], lead: str = "") -> Iterator[Edit]:
    """An alias follows its anchor. A value that is set through an alias changes there alone."""
    if () in values or node.original:
        anchor = f"&{node.event.anchor} " if node.event.anchor and not node.original else ""
        yield node.start, node.end, lead + anchor + _in_one_line(node, values)
        return
    for key, child in node.members().items():
        if not (inner := _under(key, values)):
            continue
        if key in node.children:
            yield from _edits(text, child, inner, " " * (child.start == child.end) if node.is_list else ": ")
        else:
            merge = node.children[_MERGE].start - len(_MERGE)
            indent = merge - text.rfind("\n", 0, merge) - 1
            apart = ", " if node.event.flow_style else "\n" + " " * indent
            yield merge, merge, f"{_written(key)}: {_in_one_line(child, inner)}{apart}"


def _under(key: str | int, values: Mapping[KeyPath, Any]) -> dict[KeyPath, Any]:
    return {path[1:]: value for path, value in values.items() if path[0] == key}


def _in_one_line(node: _Node, values: Mapping[KeyPath, Any]) -> str:
    event = (node.original or node).event
    tag = f"!<{event.tag}> " if event.tag else ""
    if () in values:  # The tag of a list may make it a tuple. That of a scalar could make it anything.
        return (tag if node.is_list and isinstance(values[()], list) else "") + _written(values[()])
    if node.is_scalar:
        is_bare = not event.style and re.fullmatch(r"[\w.+~-]*", event.value)
        return tag + ((event.value or "null") if is_bare else _written(event.value))
    members = {key: _in_one_line(each, _under(key, values)) for key, each in node.members().items()}
    if node.is_list:
        return f"{tag}[{', '.join(members.values())}]"
    pairs = (f"{key if str(key).isdigit() else _written(key)}: {each}" for key, each in members.items())
    return f"{tag}{{{', '.join(pairs)}}}"


def _written(value: Any) -> str:
    """The same to YAML 1.1, as in PyYAML, and to 1.2."""
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_written(key)}: {_written(each)}' for key, each in value.items())}}}"
    if isinstance(value, float):
        return re.sub(r"^(-?\d+)e", r"\1.0e", repr(value))
    return _UNPRINTABLE.sub(lambda at: f"\\u{ord(at[0]):04x}", json.dumps(value, ensure_ascii=False))
