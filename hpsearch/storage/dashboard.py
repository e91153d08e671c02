"""Optuna Dashboard, served on a study's database."""

import errno
import ipaddress
import socket
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

import optuna_dashboard

from hpsearch.base.errors import InputError
from hpsearch.storage.view import StudyView

USUAL_PORT = 8080


class _QuietHandler(WSGIRequestHandler):
    def log_message(self, *_: Any, **__: Any) -> None:
        pass


class Dashboard(ThreadingMixIn, WSGIServer):
    """Listens from the moment it is made; `serve_forever` answers. With no port, the usual or a free one."""

    daemon_threads = True

    def __init__(self, study: StudyView, host: str, port: int | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._study_id = study.history.study_id
        app = optuna_dashboard.wsgi(study.database.optuna_storage(), artifact_store=study.artifacts)
        for attempt in (USUAL_PORT, 0) if port is None else (port,):
            try:
                super().__init__((host, attempt), _QuietHandler)
                break
            except OSError as error:
                if port is not None or error.errno != errno.EADDRINUSE:
                    raise InputError(f"Cannot listen on {host}, port {attempt}: {error.strerror}.") from None
        self.set_app(app)

    def server_bind(self) -> None:
        # The inherited method looks the address up in DNS, which can take many seconds.
        TCPServer.server_bind(self)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()

    @property
    def is_private(self) -> bool:
        return ipaddress.ip_address(self.server_name).is_loopback

    @property
    def url(self) -> str:
        address = ipaddress.ip_address(self.server_name)
        host = f"[{address}]" if address.version == 6 else str(address)
        host = socket.gethostname() if address.is_unspecified else host
        return f"http://{host}:{self.server_port}/dashboard/studies/{self._study_id}"
