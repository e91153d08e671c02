"""Connects to a Ray cluster, or starts one that stays on this machine."""

import logging
import os
import secrets
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from hpsearch.base.errors import RunError, SettingError, missing_extra
from hpsearch.launchers.workers import Workers

_KEY = ("ray", "address")


class OnRay(Workers):
    is_remote = True

    def start(self) -> None:
        ray, study = self.settings.ray, self.settings.study
        bundle = ray.bundle(self.settings.resources)
        self.stack.enter_context(connected(str(ray.address)))
        from hpsearch.launchers.ray import RayLauncher  # Ray reads its settings as it is imported.

        limits = [limit for limit in (study.workers, study.budget) if isinstance(limit, int)]
        launcher = RayLauncher(bundle, ray.ranks, min(limits, default=None), self.needs, self.folder)
        if not (room := launcher.room()):
            memory = f", {bundle['memory'] / 1e9:,.1f} GB" if "memory" in bundle else ""
            need = (
                f"a trial needs {ray.ranks} x ({bundle['CPU']:g} CPUs, {bundle.get('GPU', 0):g} GPUs{memory})"
            )
            if ray.address == "local":
                key = "resources" if self.settings.resources.model_fields_set else "ray"
                raise SettingError((key,), f"{need}, which is more than this machine has.")
            self.notice(f"Waiting for the Ray cluster to grow: {need}.")
        self.count = max(1, min([room, *limits]))
        self.start_far(launcher)


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the calling program has made itself is used, and left open."""
    if find_spec("ray") is None:
        raise missing_extra("ray", "ray", "--ray")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hpsearch-ray-")))
        with _environment(on_this_machine_alone(home) | _token() if address == "local" else {}):
            import ray

            if not ray.is_initialized():
                stack.callback(ray.shutdown)
                _initialise(ray, address)
        yield


def on_this_machine_alone(home: Path) -> dict[str, str]:
    """The environment in which Ray listens on loopback and contacts nobody. `home` is an empty folder."""
    # Without this file, Ray asks the clouds' metadata addresses where it is, even with usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "AWS_EC2_METADATA_DISABLED": "true",
        "RAY_worker_niceness": "0",  # As local workers. At Ray's 15, other programs would starve them.
    }


@cache
def _token() -> dict[str, str]:
    """Ray remembers a process's authentication token, so every cluster that it starts needs the same one."""
    if {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"} & os.environ.keys():
        return {}
    if (usual := Path.home() / ".ray" / "auth_token").is_file():
        return {"RAY_AUTH_TOKEN_PATH": str(usual)}
    return {"RAY_AUTH_TOKEN": secrets.token_hex(32)}


def _initialise(ray: Any, address: str) -> None:
    options = {"include_dashboard": False, "_node_ip_address": "127.0.0.1"} if address == "local" else {}
    if address not in ("local", "auto"):
        _require_listener(address)
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR, **options)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise SettingError(_KEY, f'Ray cannot use "{address}": {error}') from None
    except Exception as error:  # Ray has no narrower class for a node that is too slow to start.
        raise RunError(f"Ray did not start: {error}") from error
    finally:
        # Ray's own handler would exit without recording the running trials as interrupted.
        if on_termination is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)


def _require_listener(address: str) -> None:
    """Ray itself tries a wrong address for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port or parts.scheme not in ("", "ray"):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise SettingError(_KEY, f'expected local, auto or HOST:PORT, got "{address}".') from None
    except OSError as error:
        raise SettingError(_KEY, f"no Ray cluster answers at {address}: {error.strerror or error}.") from None


@contextmanager
def _environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            os.environ.pop(name, None)
        os.environ.update(before)
