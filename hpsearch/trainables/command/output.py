"""What a program prints, as the lines that a terminal would show, in bounded memory and disk."""

import re
from collections import deque
from contextlib import suppress
from pathlib import Path

_LONGEST_LINE = 2**16
_KEPT_BYTES = 2**20
"""Of a long log's start, and of its end."""
_LEFT_OUT = b"\n[... the middle of the output is left out ...]\n"
_CONTROL = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")


class Output:
    def __init__(self, log: Path) -> None:
        log.touch()
        self._log, self._unended = log.open("r+b", buffering=0), b""
        self._log.seek(0, 2)
        self._last: deque[str] = deque(maxlen=5)

    def add(self, chunk: bytes) -> list[str]:
        """The lines that it ends."""
        *ended, rest = (self._unended + chunk).split(b"\n")
        self._unended = rest[-_LONGEST_LINE:]
        lines = [_as_shown(line) for line in ended]
        self._last.extend(line for line in lines[-50:] if line.strip())
        with suppress(OSError):  # A full disk must not fail a trial for the sake of its log.
            self._write("".join(f"{line}\n" for line in lines).encode())
        return lines

    def add_rest(self) -> list[str]:
        return self.add(b"\n") if self._unended else []

    def last_words(self) -> str:
        return (
            "Its last output: " + " | ".join(line.strip()[-250:] for line in self._last) if self._last else ""
        )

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


def _as_shown(line: bytes) -> str:
    """A progress bar draws itself again after a carriage return, and only its last state counts."""
    return _CONTROL.sub("", line.rstrip(b"\r").rpartition(b"\r")[2].decode(errors="replace"))
