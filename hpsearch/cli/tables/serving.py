"""The command that serves an exported model."""

import ipaddress
import re
import signal
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Annotated

import typer

from hpsearch.base.errors import InputError, missing_extra, quoted
from hpsearch.cli.tables.predicting import ModelFolder, only_data_warnings


def serve(
    model_dir: ModelFolder,
    host: Annotated[str, typer.Option(help="The address to listen on. There is no login.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8501,
    name: Annotated[str, typer.Option(help="The model's name in the URL.")] = "model",
    max_request_mb: Annotated[int, typer.Option(min=1, help="A larger body is refused.")] = 16,
) -> None:
    """Answer TensorFlow Serving's REST calls with an exported model."""
    for package in ("starlette", "uvicorn"):
        if find_spec(package) is None:
            raise missing_extra(package, "serve", "`hpsearch serve`")
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise InputError(
            f"--name: {quoted(name)} must be letters, digits, and after the first also . _ or -."
        )
    from hpsearch.models.server.app import create_app, listen, server_for
    from hpsearch.models.server.versions import load_versions

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The port is taken first, so that a busy one is reported without the wait for TensorFlow.
    with listen(host, port) as listener, suppress(KeyboardInterrupt):
        with only_data_warnings():
            versions = load_versions(model_dir)
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            print("Warning: whoever can reach this port can use the model.", file=sys.stderr)
        print(f"http://{f'[{address}]' if ':' in address else address}:{port}/v1/models/{name}", flush=True)
        print("POST rows to that URL with :predict added. Press Ctrl-C to stop.", file=sys.stderr)
        server_for(create_app(name, versions, max_request_mb << 20)).run([listener])
