"""From a file's bytes, compressed or not and in any usual encoding, to UTF-8."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, pairwise
from typing import IO, Any

from hpsearch.base.errors import InputError
from hpsearch.tabular.data.readers.part import ReadRequest

_COMPRESSIONS = {b"\x1f\x8b\x08": gzip, b"BZh": bz2, b"\xfd7zXZ\0": lzma}
_WINDOWS = {
    0xDC00 + byte: bytes([byte]).decode("cp1252", errors="ignore") or chr(byte) for byte in range(128, 256)
}
_CONTROLS = re.compile(rb"[\x02-\x08\x0e-\x1a]")
_LONE_RETURN = re.compile(rb"\r(?!\n|\Z)")


def compression(head: bytes) -> Any:
    """The module that unpacks a file that starts like this, if it is compressed."""
    return next((library for start, library in _COMPRESSIONS.items() if head.startswith(start)), None)


@contextmanager
def decompressing(name: str, head: bytes, file: IO[bytes]) -> Iterator[IO[bytes]]:
    """`head` is what the file starts with."""
    if not (library := compression(head)):
        yield file
        return
    try:
        with library.open(file) as stream:
            yield stream
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{name}: the compressed file is damaged: {error}.") from None


def is_plain_utf8(head: bytes) -> bool:
    """Whether a file that starts like this can be parsed where it lies."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return False
    return b"\0" not in head and not _LONE_RETURN.search(head)


def as_utf8(name: str, pieces: Iterator[bytes], request: ReadRequest, notes: list[str]) -> Iterator[bytes]:
    """Whole lines with no byte-order mark, and no line ends but LF and CRLF. A guess is added to `notes`."""
    head = next(pieces)
    codec = request.options.encoding or _wide_codec(head)
    decoder = _decoder(codec, head) if codec else None
    rest, lines = b"", 0
    try:
        for piece, following in pairwise(chain([head], pieces, [b""])):
            content = rest + (decoder.decode(piece, not following).encode() if decoder else piece)
            # A last CR may be half of a CRLF.
            end = (content.rfind(b"\n") + 1 or content.rstrip(b"\r").rfind(b"\r") + 1) if following else None
            content, rest = content[:end], content[end:] if following else b""
            if content:
                content = _tidied(name, content if decoder else _from_narrow(content, request, notes))
                yield content
                lines += content.count(b"\n") if following else 0
    except UnicodeError as error:
        lines += error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
        raise InputError(
            f"{name}: line {lines + 1} is not {codec or request.usual.encoding} text. "
            "Set data.encoding to what it is."
        ) from None


def _wide_codec(content: bytes) -> str | None:
    """UTF-16 or UTF-32. Other text is taken for UTF-8 until a byte, however late, shows that it is not."""
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    head = content[:100_000]  # With no mark, it is UTF-16 if most of its line ends are.
    for codec in ("utf-16-le", "utf-16-be") if b"\0" in head else ():
        if head.decode(codec, errors="ignore").count("\n") > head.count(b"\n") / 2:
            return codec
    return None


def _decoder(codec: str, head: bytes) -> codecs.IncrementalDecoder:
    name, marks = codecs.lookup(codec).name, (codecs.BOM_LE, codecs.BOM_BE, codecs.BOM_UTF32_BE)
    lacks_mark = name in ("utf-16", "utf-32") and not head.startswith(marks)  # which these decoders refuse
    return codecs.getincrementaldecoder(f"{name}-le" if lacks_mark else name)()


def _tidied(name: str, content: bytes) -> bytes:
    content = content.removeprefix(codecs.BOM_UTF8).rstrip(b"\x1a").replace(b"\0", b"")
    if len(_CONTROLS.findall(content, 0, 10_000)) > min(len(content), 10_000) / 50:
        raise InputError(
            f"{name}: holds binary data, not a table. The formats are CSV, TSV, Parquet, JSON Lines and xlsx."
        )
    return _LONE_RETURN.sub(b"\n", content.replace(b"\r\r\n", b"\n")) if b"\r" in content else content


def _from_narrow(content: bytes, request: ReadRequest, notes: list[str]) -> bytes:
    """UTF-8 as it is, and anything else as the training files were read, or as Windows wrote it."""
    with suppress(UnicodeDecodeError):
        if content.isascii() or content.decode():
            return content
    if request.usual.encoding:
        return content.decode(request.usual.encoding).encode()
    notes.append("is not UTF-8, and was read as Windows-1252. If that is wrong, set data.encoding.")
    text = content.decode(errors="surrogateescape")
    strays = len(re.findall("[\udc80-\udcff]", text))
    if len(re.findall("[^\0-\x7f\udc80-\udcff]", text)) < strays:
        text = content.decode("ascii", errors="surrogateescape")
    # Otherwise it is UTF-8 with a few Windows characters pasted in, and only those are translated.
    return text.translate(_WINDOWS).encode()
