"""Reads one file while it is written, at a cost that depends on what is new in it."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from hpsearch.trials.command.reports.files.formats import NewParser
from hpsearch.trials.command.reports.files.records import Record, records_in

_CHUNK = 2**20
_COMPARED = 1024
"""So many bytes from the start, and from before the offset, tell an append from a rewrite."""


class Follower:
    def __init__(self, path: Path, new_parser: NewParser, needed: Sequence[str]) -> None:
        self.path, self._new_parser, self._needed = path, new_parser, needed
        self._is_fresh, self._error = False, ""
        """Whether it has changed in this attempt, and why the last reading failed."""
        self._is_document = path.suffix.lower() == ".json"
        self._size, self._changed_at = 0, (0, 0)
        self._start_over()

    @property
    def problem(self) -> str:
        """Why it gives nothing, if that is so."""
        if self._error or self._count or self._is_document:
            return self._error
        return self._parser.lack if self._size else "it is empty"

    def records(self, is_whole: bool = False) -> Iterator[tuple[int, Record]]:
        """The new ones, each with its index in the file. All if it is rewritten or a finished document."""
        try:
            now = self.path.stat()
            if (now.st_size, (now.st_ino, now.st_mtime_ns)) != (self._size, self._changed_at):
                if now.st_size <= self._size or now.st_ino != self._changed_at[0]:
                    self._start_over()
                self._size, self._changed_at = now.st_size, (now.st_ino, now.st_mtime_ns)
                self._is_fresh = True
            elif not (is_whole and (self._is_fresh if self._is_document else self._offset < now.st_size)):
                return
            self._error = ""
            with self.path.open("rb", buffering=0) as file:
                if self._is_document:
                    yield from enumerate(self._document(file.read()))
                if not self._is_document:
                    yield from self._appended(file, is_whole)
        except OSError as error:
            self._error = error.strerror or str(error)

    def skip_rest(self) -> None:
        """A line that an earlier attempt left half written is not the start of the next."""
        self._is_fresh = False
        if not self._is_document and self._size > self._offset:
            with suppress(OSError), self.path.open("rb") as file:
                self._advance(os.pread(file.fileno(), self._size - self._offset, self._offset))

    def _start_over(self) -> None:
        self._parser, self._offset, self._count = self._new_parser(self._needed), 0, 0
        self._head = self._tail = b""

    def _document(self, content: bytes) -> list[Record]:
        try:
            return list(records_in(json.loads(content), self.path.name, self._needed))
        except (ValueError, RecursionError) as error:
            # It is half written, unless its first line is whole: many name their JSON lines .json.
            first, _, rest = content.partition(b"\n")
            self._is_document = not (rest and self._new_parser(self._needed).parse(first, True)[0])
            if self._is_document:
                self._error = f"it is cut short or is not JSON ({error})" if content else "it is empty"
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
