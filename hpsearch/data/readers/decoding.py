"""From a file's bytes, compressed or not and in any usual encoding, to UTF-8."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import chardet
import filetype

from hpsearch.data.readers.part import Request
from hpsearch.errors import InputError

_COMPRESSIONS: dict[str, Any] = {"gz": gzip, "bz2": bz2, "xz": lzma}
_WIDE_CODECS = ("utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODECS = ("ascii", "utf-8", "utf-8-sig", "cp1252", *_WIDE_CODECS)
_WINDOWS = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", errors="ignore") or chr(byte) for byte in range(128, 256)
}
_CONTROLS = re.compile(rb"[\x02-\x08\x0e-\x1a]")
_LONE_RETURN = re.compile(rb"\r(?!\n|\Z)")


def compression(head: bytes) -> Any:
    """The module that unpacks a file that starts like this, if it is compressed."""
    return _COMPRESSIONS.get(filetype.guess_extension(head[:8]))


def decompress(name: str, content: bytes) -> bytes:
    with decompressing(name, content, io.BytesIO(content)) as stream:
        return stream.read()


@contextmanager
def decompressing(name: str, head: bytes, file: IO[bytes]) -> Iterator[IO[bytes]]:
    """`head` is what the file starts with."""
    if not (library := compression(head)):
        yield file
        return
    with _reporting_damage(name), library.open(file) as stream:
        yield stream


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
    if codec := request.options.encoding or wide_codec(content):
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


def wide_codec(content: bytes) -> str | None:
    """UTF-16 or UTF-32. Other text is taken for UTF-8 until a byte, however late, shows that it is not."""
    sample = content * 2 if len(content) < 10 else content  # chardet does not judge less
    found = chardet.detect(sample, max_bytes=4096, include_encodings=_CODECS, compat_names=False)
    return found["encoding"] if found["encoding"] in _WIDE_CODECS else None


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
