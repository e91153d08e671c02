"""What a program prints, as the lines that a terminal would show, in bounded memory and disk."""

import re
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_LONGEST_LINE = 2**16
_KEPT_BYTES = 2**20
"""Of a long log's start, and of its end."""
_LEFT_OUT = b"\n[... the middle of the output is left out ...]\n"
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x00-\x08\x0b-\x1f\x7f]")


class Shown(NamedTuple):
    text: str
    is_overwritten: bool = False
    """A progress bar draws itself again after a carriage return."""


class Screen:
    def __init__(self) -> None:
        self._unended = b""

    def add(self, chunk: bytes) -> list[Shown]:
        """The lines that it ends or overwrites."""
        *ended, rest = (self._unended + chunk).split(b"\n")
        shown = []
        for line in ended:
            *earlier, last = line.rstrip(b"\r").split(b"\r")
            shown += [*(Shown(_text(each), True) for each in earlier if each), Shown(_text(last))]
        # A carriage return at the very end may yet turn out to be half of a line's ending.
        earlier_part, _, last = rest.rstrip(b"\r").rpartition(b"\r")
        self._unended = (last + b"\r" * rest.endswith(b"\r"))[-_LONGEST_LINE:]
        return shown + [Shown(_text(each), True) for each in earlier_part.split(b"\r") if each]

    def add_rest(self) -> list[Shown]:
        return self.add(b"\n") if self._unended else []


class Output(Screen):
    """Also writes each line to the log as it ends, and so of a progress bar only its last state."""

    def __init__(self, log: Path) -> None:
        super().__init__()
        log.touch()
        self._log = log.open("r+b", buffering=0)
        self._log.seek(0, 2)
        self._last: deque[str] = deque(maxlen=5)

    def add(self, chunk: bytes) -> list[Shown]:
        shown = super().add(chunk)
        lines = [each.text for each in shown if not each.is_overwritten]
        self._last.extend(line for line in lines[-50:] if line.strip())
        with suppress(OSError):  # A full disk must not fail a trial for the sake of its log.
            self._write("".join(f"{line}\n" for line in lines).encode())
        return shown

    def last_words(self) -> str:
        return "Its last output: " + " | ".join(map(_end_of, self._last)) if self._last else ""

    def close(self) -> None:
        self.add_rest()
        self._log.close()

    def _write(self, content: bytes) -> None:
        log = self._log
        log.write(content)
        if log.tell() > 3 * _KEPT_BYTES:
            log.seek(-_KEPT_BYTES, 2)
            end = log.read()
            log.seek(_KEPT_BYTES)
            log.write(_LEFT_OUT + end)
            log.truncate()


def _end_of(line: str) -> str:
    """Without the word that is cut, since part of a secret may no longer look like one."""
    line = line.strip()
    return line if len(line) <= 250 else re.sub(r"""^[^\s"',]{0,200}""", "... ", line[-250:])


def _text(line: bytes) -> str:
    return _CONTROL.sub("", line.decode(errors="replace"))
