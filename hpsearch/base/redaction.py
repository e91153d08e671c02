"""Keeps secrets out of all that is stored, shown or sent.

A secret is known by its place (in a URL's login or query), by its name (`API_KEY=...`, `--password ...`),
by its shape (`hf_...`), or because it has been seen in one of those ways before.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from os.path import commonprefix
from typing import Any

HIDDEN = "***"
URL_PASSWORD = re.compile(r"(?<=://)(?P<user>[^:/]*:)(?!\d+/[^@]*\?[^@]*=)(?P<password>.*)(?=@)", re.DOTALL)
"""Up to the last @, since people write that sign in a password without escaping it."""
SHORTEST_KNOWN = 6
"""A shorter text would be found where it is no secret."""

_PASSWORD = re.compile(r"(?i)(pass(wo?r?d|phrase)|pwd|secret)\d*$|(^|[\W_])pass$")
_KEY = re.compile(
    r"(?i:(api|access|secret|private|account|license|auth|app|sas|wandb)[-_.]?key(_id)?|credentials?|signature"
    r"|(^|[\W_])(sig|auth|authorization)"
    r"|(^-*|(access|auth|api|hf|hub|session|security|refresh|bearer|github|gh|bot|sas)[-_.]?)token)$"
    r"|[A-Z]_(KEY|TOKEN)$"
)
"""Not any `key` or `token`: models have a `sort_key` and a `pad_token`."""
_MAYBE_KEY = re.compile(r"(?i)(key|token)\d*$")
"""Those are secrets too, if the value is opaque."""
_PATH = re.compile(r"^[~.]*/[\w.-]+/|://|\.[a-z]\w{1,10}$")
_RUN = re.compile(r"[a-zA-Z\d]{12,}")
_MODEL_NAME = re.compile(r"(?:[A-Z]?[a-z]{2,}+)+[A-Z]?\d{1,4}(?:[a-zA-Z]\d?|(?:[A-Z]?[a-z]{2,}+)+)?")
_USER_OPTION = re.compile(r"-[uU]|--(?:\w+-)?user")
_USER = re.compile(r"[\w@.+-]*(?<!\.py):(?!//|\d+$)")
"""Before a password, and not before docker's group id or a function's name."""
_WEBHOOK = re.compile(r"(?i)hook|/bot\d+:")
_SEGMENT = re.compile(r"(?<=[^/]/)[\w:@=-]+(?![\w.:@=-]*\w)")
_SHORTEST_FRAGMENT = 8
_CUT = re.compile(r"\.{0,3}(?!\S)")
_PLAIN = re.compile(r"(?i)true|false|none|null|[-+\d.e]{1,7}")
_STAND_IN = re.compile(rf"\$?\{{[\w.]+\}}|\$\w+|{re.escape(HIDDEN)}.*|")
_SHAPED = re.compile(r"\b(?:hf_\w{30,}|sk-[\w-]{20,}|gh[pousr]_\w{30,}|xox[a-z]-[\w-]{20,}|AKIA[A-Z\d]{16})")
_BEARER = re.compile(r"(?i)\b(?:bearer|basic) ([\w.~+/=-]*\d[\w.~+/=-]*)")
_NAMED = re.compile(
    r"""(?<![\w.-])(?P<name>[\w.-]{1,80})(?P<quote>["']?)(?:=|%3D|: ?|(?P<space> ))"""
    r"""(?=(?:(?P<open>["'])(?P<quoted>.*?)(?P=open)|(?P<bare>[^\s"'&;]+)))"""
)
_URL = re.compile(r"""\b[a-zA-Z][\w+]{0,30}://[^\s"']+""")
_TOKEN_AS_USER = re.compile(r"https?://([^:/@]+)@")
_OPTION = re.compile(r"[?&](?:[\w.-]+)=(?![\w.-]{0,8}(?![^&\s])|[\w/-]+\.[a-z]\w{1,6}(?![^&\s]))([^&\s]+)")
"""Of a web address: a value that is neither a short word nor a file's name."""


def redacted(value: Any, known: Collection[str] = (), name: str = "") -> Any:
    """A text, or JSON, with `HIDDEN` for each secret. `name` is what the value is given as."""
    if isinstance(value, Mapping):
        return {key: redacted(each, known, str(key)) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [redacted(each, known, own) for each, own in _with_names(value, name)]
    if not isinstance(value, str):
        return value
    for start, end in reversed(_places(value, name)):
        value = value[:start] + HIDDEN + value[end:]
    for secret in sorted(known, key=len, reverse=True):
        value = value.replace(secret, HIDDEN)
    for secret in known:
        value = _without_fragments(value, secret)
    return value


def secrets_in(value: Any, name: str = "") -> set[str]:
    """Those that could be told if they turned up alone, as in a program's error."""
    if isinstance(value, Mapping):
        return {found for key, each in value.items() for found in secrets_in(each, str(key))}
    if isinstance(value, list | tuple):
        return {found for each, own in _with_names(value, name) for found in secrets_in(each, own)}
    places = _places(value, name) if isinstance(value, str) else ()
    return {value[start:end] for start, end in places if end - start >= SHORTEST_KNOWN}


def hidden_apart(choices: Sequence[Any], name: str) -> list[Any]:
    """Each redacted. Those that then look alike get a mark, from a digest that is slow to guess from."""
    shown = [redacted(each, name=name) for each in choices]
    uses = Counter(shown)
    return [
        label if label == each or uses[label] == 1 else f"{label} #{_mark(each)}"
        for label, each in zip(shown, choices, strict=True)
    ]


@lru_cache(maxsize=1024)
def _mark(text: str) -> str:
    return hashlib.pbkdf2_hmac("sha256", text.encode(errors="replace"), b"hpsearch", 50_000).hex()[:6]


def _without_fragments(text: str, secret: str) -> str:
    """A text that was shortened may have only the secret's start before a space, or its end after one."""
    if len(secret) <= _SHORTEST_FRAGMENT or _PATH.match(secret):  # Paths, as in `env`, share their parts.
        return text
    for _ in ("its start", "its end, by reading backwards"):
        start = len(text)
        while (start := text.rfind(secret[:_SHORTEST_FRAGMENT], 0, start)) >= 0:
            end = start + len(commonprefix([text[start : start + len(secret)], secret]))  # noqa: RUF071
            if _CUT.match(text, end):
                text = text[:start] + HIDDEN + text[end:]
        text, secret = text[::-1], secret[::-1]
    # A key's lines may have been joined, or its dashes escaped.
    for run in _RUN.findall(secret):
        text = text.replace(run, HIDDEN) if len(run) >= 20 and _is_opaque(run) else text
    return text


def _with_names(values: Sequence[Any], name: str) -> Iterator[tuple[Any, str]]:
    """In a command, the word before a value may be its name."""
    for before, each in zip(("", *values), values, strict=False):
        yield each, before if isinstance(before, str) and before.startswith("-") else name


def _is_opaque(text: str) -> bool:
    return any(
        len(run) >= 24 or not (run.isalpha() or run.isdigit() or _MODEL_NAME.fullmatch(run))
        for run in _RUN.findall(text)
    )


def _secret_part(name: str, value: str, at: int = 0) -> list[tuple[int, int]]:
    """Of a value that starts `at` some place in a text."""
    if user := _USER_OPTION.fullmatch(name) and _USER.match(value):
        name, value, at = "password", value[user.end() :], at + user.end()
    return [(at, at + len(value))] if _is_secret(name, value) else []


def _is_secret(name: str, value: str) -> bool:
    if _STAND_IN.fullmatch(value) or value.startswith("--"):
        return False
    if _MAYBE_KEY.search(name) and _is_opaque(value) and not _PATH.search(value):
        return True
    return bool(_PASSWORD.search(name) or (_KEY.search(name) and not _PLAIN.fullmatch(value)))


@lru_cache(maxsize=4096)
def _places(text: str, name: str) -> list[tuple[int, int]]:
    """Where the secrets start and end, in order."""
    if whole := _secret_part(name, text):
        return whole
    found = [each.span() for each in _SHAPED.finditer(text)] + [
        each.span(1) for each in _BEARER.finditer(text)
    ]
    for each in _NAMED.finditer(text):
        group = "quoted" if each["open"] else "bare"
        if not each["space"] or each["name"].startswith("-"):
            found += _secret_part(each["name"], each[group], each.start(group))
    # A text that is only a URL may have spaces in its password.
    urls = [(0, text)] if _URL.match(text) else [(each.start(), each[0]) for each in _URL.finditer(text)]
    for at, url in urls:
        spans = [login.span(1)] if (login := _TOKEN_AS_USER.match(url)) else []
        # An @ in a secret option is not the end of the login.
        end = min(
            (start - at for start, _ in found if at + url.find("@") < start < at + len(url)), default=None
        )
        if login := URL_PASSWORD.search(url[:end]):
            spans.append(login.span("password"))
        if url.startswith("http"):
            spans += [each.span(1) for each in _OPTION.finditer(url)]
            if _WEBHOOK.search(name + text[max(at - 30, 0) : at] + url):
                spans += [each.span() for each in _SEGMENT.finditer(url) if _is_opaque(each[0])]
        found += [(at + start, at + end) for start, end in spans if not _STAND_IN.fullmatch(url[start:end])]
    merged: list[tuple[int, int]] = []
    for start, end in sorted(found):
        if merged and start <= merged[-1][1]:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged
