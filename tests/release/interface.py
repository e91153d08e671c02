"""Describes what users' programs and files can name. `freeze.py` runs it on the release."""

import dataclasses
import inspect
import json
import sys
from importlib.resources import files
from pathlib import Path

import hpsearch


def space_keys():
    """`a.b` for each key of the published JSON Schema, and `a.b=c` for each value that it lists."""
    schema = json.loads((files("hpsearch") / "space.schema.json").read_text("utf-8"))

    def walk(node, path):
        if not isinstance(node, dict):
            return
        if "$ref" in node:
            yield from walk(schema["$defs"][node["$ref"].split("/")[-1]], path)
        for value in [*node.get("enum", ()), *([node["const"]] if "const" in node else ())]:
            yield f"{'.'.join(path)}={value}"
        for key, inner in node.get("properties", {}).items():
            yield ".".join([*path, key])
            yield from walk(inner, [*path, key])
        for inner in [*node.get("anyOf", ()), *node.get("oneOf", ()), node.get("items")]:
            yield from walk(inner, path)
        yield from walk(node.get("propertyNames"), path)
        yield from walk(node.get("additionalProperties"), [*path, "*"])

    return sorted(set(walk(schema, [])))


def parameters(function):
    """Each as `name KIND`, then `=default` if it has one."""
    return [
        f"{each.name} {each.kind.name}" + ("" if each.default is each.empty else f"={each.default!r}")
        for each in inspect.signature(function).parameters.values()
    ]


def python_names():
    """Each public name and member, with its parameters if users call it."""
    names = {}
    for name in hpsearch.__all__:
        thing = getattr(hpsearch, name)
        names[name] = parameters(thing) if inspect.isfunction(thing) or name == "Model" else None
        if inspect.isclass(thing) and not issubclass(thing, Exception):
            fields = (
                [each.name for each in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
            )
            for member in sorted({*dir(thing), *inspect.get_annotations(thing), *fields}):
                if not member.startswith("_"):
                    method = getattr(thing, member, None)
                    names[f"{name}.{member}"] = parameters(method) if inspect.isfunction(method) else None
    return names


def _released_commands():
    """Each command's flags, as typed. Only the release is looked into: the test types them."""
    import typer

    from hpsearch.cli.app import app

    return {
        name: [
            flag if option.is_flag else f"{flag} 1"
            for option in command.params
            for flag in option.opts
            if flag.startswith("-")
        ]
        for name, command in typer.main.get_command(app).commands.items()
    }


if __name__ == "__main__":
    described = {"commands": _released_commands(), "python": python_names(), "space_keys": space_keys()}
    Path(sys.argv[1]).write_text(json.dumps(described, indent=1) + "\n", encoding="utf-8")
