"""The connection between the chief's command and another host's."""

import os
import socket
import struct
import threading
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection

from hpsearch.base.distribution import own_version
from hpsearch.networks.hosts.tf_config import Membership

SILENCE_SECONDS = 30
_HEARTBEAT_SECONDS = 2.0
JOIN_SECONDS = 900.0
"""How long the ranks wait for each other at the start."""
RESTART = "Finished trials are saved. Start the whole group again to resume."


class Link:
    """Carries bytes, and notices when the other end is gone. Any thread may send; one receives."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(True)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for timeout in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):  # `Connection` knows none of its own.
            connection.setsockopt(socket.SOL_SOCKET, timeout, struct.pack("ll", SILENCE_SECONDS, 0))
        self._socket, self._messages = connection, Connection(os.dup(connection.fileno()))
        self.sending = threading.RLock()
        """Hold it to keep several messages together."""
        self.broken = threading.Event()
        threading.Thread(target=self._beat, daemon=True).start()

    def send(self, message: bytes) -> None:
        """A failure shows in `receive`."""
        with self.sending, suppress(OSError):
            try:
                self._messages.send_bytes(message)
            except OSError:
                self._socket.shutdown(socket.SHUT_WR)

    def receive(self, limit: int | None = None) -> bytes:
        """Raises ConnectionError when the other end has closed or stayed silent, or exceeds the limit."""
        try:
            while not (message := self._messages.recv_bytes(limit)):
                pass  # A heartbeat.
        except (EOFError, OSError):
            self.close()
            raise ConnectionError from None
        return message

    def close(self) -> None:
        self.broken.set()
        with suppress(OSError), self._socket:
            self._socket.shutdown(socket.SHUT_RDWR)

    def _beat(self) -> None:
        while not self.broken.wait(_HEARTBEAT_SECONDS):
            self.send(b"")


def facts_to_agree_on(membership: Membership, fingerprint: Mapping[str, str]) -> dict[str, str]:
    hosts = str(len(membership.addresses))
    return {"version of hpsearch": own_version(), "number of hosts": hosts, **fingerprint}
