"""The connection between the chief's command and another rank's. It notices when the other end is gone."""

import socket
import struct
import threading
from contextlib import suppress

SILENCE_SECONDS = 30.0
_HEARTBEAT_SECONDS = 2.0
_LENGTH = struct.Struct("!Q")


class Link:
    """Carries messages of bytes. Any thread may send; one receives."""

    def __init__(self, connection: socket.socket) -> None:
        connection.settimeout(SILENCE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket, self._incoming = connection, connection.makefile("rb")
        self.sending = threading.RLock()
        """Hold it to keep several messages together."""
        self.broken = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def send(self, message: bytes) -> None:
        """A failure shows in `receive`."""
        try:
            with self.sending:
                self._socket.sendall(_LENGTH.pack(len(message)) + message)
        except OSError:
            self._shut(socket.SHUT_WR)

    def receive(self, limit: int | None = None) -> bytes:
        """Raises ConnectionError when the other end has closed or stayed silent, or exceeds the limit."""
        with suppress(OSError, ValueError, struct.error):
            length = 0
            while not length:
                [length] = _LENGTH.unpack(self._incoming.read(_LENGTH.size))
            if length <= (limit or length) and len(message := self._incoming.read(length)) == length:
                return message
        self.close()
        raise ConnectionError

    def close(self) -> None:
        self.broken.set()
        self._shut(socket.SHUT_RDWR)
        self._incoming.close()
        self._socket.close()

    def _shut(self, how: int) -> None:
        with suppress(OSError):
            self._socket.shutdown(how)

    def _beat(self) -> None:
        while not self.broken.wait(_HEARTBEAT_SECONDS):
            self.send(b"")
