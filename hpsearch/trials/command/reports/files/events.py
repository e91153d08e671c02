"""The scalars in TensorBoard's event files, which are protocol buffers in checksummed frames."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce

import numpy as np

from hpsearch.trials.command.reports.files.records import Record

_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
_LONGEST_CHECKED = 4096
"""Longer ones are images and the like, whose checksum would take too long."""
_CRC = [reduce(lambda crc, _: crc >> 1 ^ 0x82F63B78 * (crc & 1), range(8), byte) for byte in range(256)]

# The numbers of fields, from event.proto, summary.proto and tensor.proto.
_EVENT_STEP, _EVENT_SUMMARY = 2, 5
_TAG, _SIMPLE_VALUE, _TENSOR = 1, 2, 8
_DTYPE, _CONTENT, _FLOATS, _DOUBLES = 1, 4, 5, 6
_DTYPES = {1: "<f4", 2: "<f8", 3: "<i4", 9: "<i8", 19: "<f2"}


class Events:
    lack = "it has no whole event"

    def parse(self, content: bytes, is_whole: bool) -> tuple[list[Record], int]:
        records, at = [], 0
        while at + _HEADER.size <= len(content):
            length, checksum = _HEADER.unpack_from(content, at)
            start = at + _HEADER.size
            if checksum != _masked_crc(content[at : at + 8]) or start + length + _CHECKSUM.size > len(
                content
            ):
                break
            event = content[start : start + length]
            if length <= _LONGEST_CHECKED and _CHECKSUM.unpack_from(content, start + length) != (
                _masked_crc(event),
            ):
                break
            with suppress(ValueError, IndexError, TypeError):
                records.append(_record(event))
            at = start + length + _CHECKSUM.size
        return records, at


def _masked_crc(content: bytes) -> int:
    crc = 0xFFFFFFFF
    for byte in content:
        crc = _CRC[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _record(event: bytes) -> Record:
    fields = dict(_fields(event))
    step = _varint(fields.get(_EVENT_STEP, b"\0"), 0)[0]
    record = Record({}, {"step": float(step)} if step < 2**31 else {})
    for _, content in _fields(fields.get(_EVENT_SUMMARY, b"")):
        value = dict(_fields(content))
        if (number := _scalar(value)) is not None:
            record.values[value.get(_TAG, b"").decode(errors="replace"),] = number
    return record


def _scalar(value: dict[int, bytes]) -> float | None:
    if _SIMPLE_VALUE in value:
        dtype, content = "<f4", value[_SIMPLE_VALUE]
    else:
        tensor = dict(_fields(value.get(_TENSOR, b"")))
        dtype = _DTYPES.get(tensor.get(_DTYPE, b"\0")[0], "")
        content = tensor.get(_CONTENT) or tensor.get(_FLOATS) or tensor.get(_DOUBLES, b"")
    if not dtype or len(content) != np.dtype(dtype).itemsize:
        return None
    return float(str(np.frombuffer(content, dtype)[0]))  # 0.1, and not 0.10000000149.


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 2:
            length, at = _varint(message, at)
        else:
            length = {1: 8, 5: 4}.get(key & 7) or _varint(message, at)[1] - at
        yield key >> 3, message[at : at + length]
        at += length


def _varint(message: bytes, start: int) -> tuple[int, int]:
    """And where it ends."""
    value, at = 0, start
    while True:
        value |= (message[at] & 0x7F) << 7 * (at - start)
        at += 1
        if message[at - 1] < 0x80:
            return value, at
