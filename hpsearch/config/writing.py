"""Values as the text of a space file."""

import json
import re
from typing import Any

from hpsearch.config.schema import SCHEMA_PATH

SCHEMA_LINE = f"# yaml-language-server: $schema={SCHEMA_PATH.as_uri()}"


def study_name(file: str) -> str:
    return re.sub(r"[^\w-]+", "-", file.split(".")[0]).strip("-_")[:60] or "study"


def as_yaml(value: Any) -> str:
    """One line of YAML, in which the user's text stays text."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_yaml(key)}: {as_yaml(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_plain = re.fullmatch(r"([^\W\d]|\.*/)[\w./-]*", value) and value.isprintable()
    if is_plain and value.lower() not in ("true", "false", "null", "yes", "no", "on", "off", "y", "n"):
        return value
    escaped = json.dumps(value, ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in escaped)
