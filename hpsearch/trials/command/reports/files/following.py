"""Reads one file while it is written, at a cost that depends on what is new in it."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from hpsearch.trials.command.reports.files.formats import Parser
from hpsearch.trials.command.reports.files.records import Record, records_in

_CHUNK = 2**20
_COMPARED = 1024
"""So many bytes from the start, and from before the offset, tell an append from a rewrite."""


class Follower:
    def __init__(self, path: Path, new_parser: Callable[[], Parser]) -> None:
        self.path, self._new_parser = path, new_parser
        self._is_document = path.suffix.lower() == ".json"
        self._size, self._changed_at = 0, (0, 0)
        self._start_over()

    def records(self, is_whole: bool = False) -> Iterator[tuple[int, Record]]:
        """The new ones, or all if it was rewritten, each with its index in the file."""
        with suppress(OSError):
            now = self.path.stat()
            if (now.st_size, (now.st_ino, now.st_mtime_ns)) != (self._size, self._changed_at):
                if now.st_size <= self._size or now.st_ino != self._changed_at[0]:
                    self._start_over()
                self._size, self._changed_at = now.st_size, (now.st_ino, now.st_mtime_ns)
            elif self._is_document or not is_whole or self._offset >= now.st_size:
                return
            with self.path.open("rb", buffering=0) as file:
                if self._is_document:
                    yield from enumerate(self._document(file.read()))
                if not self._is_document:
                    yield from self._appended(file, is_whole)

    def skip_rest(self) -> None:
        """A line that an earlier attempt left half written is not the start of the next."""
        if not self._is_document and self._size > self._offset:
            with suppress(OSError), self.path.open("rb") as file:
                self._advance(os.pread(file.fileno(), self._size - self._offset, self._offset))

    def _start_over(self) -> None:
        self._parser, self._offset, self._count = self._new_parser(), 0, 0
        self._head = self._tail = b""

    def _document(self, content: bytes) -> list[Record]:
        try:
            return list(records_in(json.loads(content), self.path.name))
        except (ValueError, RecursionError):
            # It is half written, unless its first line is whole: many name their JSON lines .json.
            first, _, rest = content.partition(b"\n")
            self._is_document = not (rest and self._new_parser().parse(first, True)[0])
            return []

    def _appended(self, file: BinaryIO, is_whole: bool) -> Iterator[tuple[int, Record]]:
        size, descriptor = _CHUNK, file.fileno()
        while True:
            content = os.pread(descriptor, size, self._offset)
            # Compared after the reading, so that a rewrite in the meantime shows.
            if self._head != os.pread(descriptor, len(self._head), 0) or self._tail != os.pread(
                descriptor, len(self._tail), self._offset - len(self._tail)
            ):
                self._start_over()
                continue
            is_at_end = len(content) < size
            records, used = self._parser.parse(content, is_whole and is_at_end)
            self._advance(content[:used])
            first, self._count = self._count, self._count + len(records)
            yield from enumerate(records, first)
            if is_at_end:
                return
            size = _CHUNK if used else 2 * size

    def _advance(self, content: bytes) -> None:
        self._offset += len(content)
        self._head = (self._head + content[:_COMPARED])[:_COMPARED]
        self._tail = (self._tail + content[-_COMPARED:])[-_COMPARED:]
