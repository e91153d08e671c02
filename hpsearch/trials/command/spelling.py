"""A value as the words that argparse or Hydra reads back as that value."""

import json
import re
from decimal import Decimal
from typing import Any

from hpsearch.base.errors import SettingError

_BARE = re.compile(r"(?!(?:true|false|null|yes|no|on|off|inf|nan)\Z)[a-z/][\w./-]*", re.IGNORECASE | re.ASCII)
"""A text that neither Hydra nor YAML takes for something else."""
_MISSING = re.compile(r"\\*\?\?\?")


def spelt(value: Any, form: str | None = None) -> str:
    try:
        if form and value is not None:
            return format(value, form)
        return (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
        )
    except (ValueError, TypeError) as error:
        raise SettingError(("command",), f'the format "{form}" does not fit {value!r}: {error}.') from None


def as_flag(name: str, value: Any) -> list[str]:
    option = f"--{name}"
    if value is None or isinstance(value, bool):
        return [option] if value else []
    if isinstance(value, list):
        return [option, *(_as_item(name, each) for each in value)]
    # As a word of its own, argparse would take it for an option, or for a file of arguments.
    return [f"{option}={text}"] if (text := spelt(value)).startswith(("-", "@")) else [option, text]


def _as_item(name: str, item: Any) -> str:
    if isinstance(item, str) and item.startswith("-"):
        raise SettingError(("command",), f'in the list {name}, "{item}" would be taken for an option.')
    # argparse knows -0.00001 for a number, but not -1e-05.
    return f"{Decimal(repr(item)):f}" if isinstance(item, float) and item < 0 else spelt(item)


def as_override(value: Any) -> str:
    """By Hydra's grammar. Where it can, it is also the YAML that `OmegaConf.from_cli` expects."""
    if isinstance(value, list):
        return f"[{','.join(map(as_override, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_as_key(key)}: {as_override(each)}' for key, each in value.items())}}}"
    if not isinstance(value, str) or _BARE.fullmatch(value):
        return spelt(value)
    text = without_interpolation(value)
    quote = '"' if "'" in text and '"' not in text else "'"
    return (
        quote + re.sub(rf"(\\*)({quote}|\Z)", lambda at: at[1] * 2 + (at[2] and f"\\{quote}"), text) + quote
    )


def _as_key(key: str) -> str:
    if not _BARE.fullmatch(key):
        raise SettingError(("command",), f'Hydra cannot be given a mapping with the key "{key}".')
    return key


def without_interpolation(value: Any) -> Any:
    """What OmegaConf resolves to the value."""
    if isinstance(value, list):
        return list(map(without_interpolation, value))
    if isinstance(value, dict):
        return {key: without_interpolation(each) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if _MISSING.fullmatch(value):
        raise SettingError(("command",), f'OmegaConf cannot be given "{value}", its mark of a missing value.')
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
