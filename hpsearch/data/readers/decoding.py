"""From a file's bytes, compressed or not and in any usual encoding, to UTF-8."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from hpsearch.data.readers.part import Request
from hpsearch.errors import InputError

_COMPRESSIONS: dict[re.Pattern[bytes], Any] = {
    re.compile(b"\x1f\x8b"): gzip,
    re.compile(rb"BZh\d1AY&SY"): bz2,
    re.compile(b"\xfd7zXZ"): lzma,
}
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_WINDOWS = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", errors="ignore") or chr(byte) for byte in range(128, 256)
}
_CONTROLS = re.compile(rb"[\x02-\x08\x0e-\x1a]")
_LONE_RETURN = re.compile(rb"\r(?!\n|\Z)")


def is_compressed(head: bytes) -> bool:
    return any(magic.match(head) for magic in _COMPRESSIONS)


def decompress(name: str, content: bytes) -> bytes:
    for magic, library in _COMPRESSIONS.items():
        if magic.match(content):
            with _reporting_damage(name):
                return bytes(library.decompress(content))
    return content


@contextmanager
def decompressing(name: str, head: bytes, file: IO[bytes]) -> Iterator[IO[bytes]]:
    """`head` is what the file starts with."""
    for magic, library in _COMPRESSIONS.items():
        if magic.match(head):
            with _reporting_damage(name), library.open(file) as stream:
                yield stream
            return
    yield file


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{name}: the compressed file is damaged: {error}.") from None


def is_plain_utf8(head: bytes) -> bool:
    """Whether a file that starts like this can be parsed where it lies."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return b"\0" not in head and not _LONE_RETURN.search(head)


def to_utf8(name: str, content: bytes, request: Request) -> tuple[bytes, list[str]]:
    """The text with no byte-order mark and no line ends but LF and CRLF, and a note for any guess."""
    notes = []
    if codec := request.options.encoding or evident_codec(content):
        content = _transcode(name, content, codec)
    elif not content.isascii():
        try:
            content.decode()
        except UnicodeDecodeError:
            if request.usual.encoding:
                content = _transcode(name, content, request.usual.encoding)
            else:
                content = _from_windows(content)
                notes.append(
                    "is not UTF-8, and was read as Windows-1252. If that is wrong, set data.encoding."
                )
    content = content.removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a").replace(b"\0", b"")
    if len(_CONTROLS.findall(content, 0, 10_000)) > min(len(content), 10_000) / 50:
        raise InputError(
            f"{name}: holds binary data, not a table. The formats are CSV, TSV, Parquet, JSON Lines and xlsx."
        )
    if b"\r" in content:
        content = _LONE_RETURN.sub(b"\n", content.replace(b"\r\r\n", b"\n"))
    return content, notes


def evident_codec(content: bytes) -> str | None:
    for mark, codec in _MARKS.items():
        if content.startswith(mark):
            return codec
    even, odd = content[0:2000:2], content[1:2000:2]
    for codec, high, low in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if high.count(0) > len(high) / 2 and low.count(0) < len(low) / 10:
            return codec
    return None


def _transcode(name: str, content: bytes, codec: str) -> bytes:
    try:
        return content.decode(codec).encode()
    except UnicodeError as error:
        line = content[: getattr(error, "start", 0)].count(b"\n") + 1
        raise InputError(
            f"{name}: line {line} is not {codec} text. Set data.encoding to what it is."
        ) from None


def _from_windows(content: bytes) -> bytes:
    text = content.decode(errors="surrogateescape")
    strays = len(re.findall("[\udc80-\udcff]", text))
    if len(re.findall("[^\0-\x7f\udc80-\udcff]", text)) < strays:
        text = content.decode("ascii", errors="surrogateescape")
    # Otherwise it is UTF-8 with a few Windows characters pasted in, and only those are translated.
    return text.translate(_WINDOWS).encode()
