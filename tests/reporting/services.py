"""A real MLflow server and Google's Pub/Sub emulator, both on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

# So that MLflow contacts nothing outside.
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Service:
    """A context manager. After `kill`, `start` brings it back on the same port."""

    def __init__(self, folder):
        self.folder, self.port, self._process = Path(folder), free_port(), None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        log = self.folder / f"service-{self.port}.log"
        with log.open("a") as output:
            self._process = subprocess.Popen(
                self.command(),
                cwd=self.folder,
                # The job runner is half a dozen more processes, which tracking does not use.
                env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + 280
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
                return
            time.sleep(0.2)
        self.kill()
        raise RuntimeError(f"It did not start:\n{log.read_text()}")

    def kill(self):
        if self._process:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None


class MlflowServer(Service):
    @property
    def uri(self):
        return f"http://127.0.0.1:{self.port}"

    def command(self):
        return [
            *(sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={self.port}"),
            "--workers=1",
            f"--backend-store-uri=sqlite:///{self.folder}/mlflow.db",
            f"--artifacts-destination={self.folder}/artifacts",
        ]

    def client(self):
        import mlflow

        return mlflow.MlflowClient(self.uri)


@contextmanager
def refusing_proxy(server, path, status, body):
    """Yields a URI for `server` that gives this answer to every request with `path` in it.

    With no status, it sets the event `body` and never answers.
    """
    ended = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if path in self.path and status is None:
                body.set()
                ended.wait()
                return
            code, text = (status, body) if path in self.path else self.forward(data)
            self.send_response(code)
            self.send_header("Content-Length", str(len(text)))
            self.end_headers()
            self.wfile.write(text)

        def forward(self, data):
            headers = {"Content-Type": "application/json"}
            request = urllib.request.Request(
                server.uri + self.path, data or None, headers, method=self.command
            )
            try:
                response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                return response.status, response.read()

        def log_message(self, *_):
            pass

    for method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
        setattr(Handler, f"do_{method}", Handler.answer)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{proxy.server_port}"
        finally:
            ended.set()
            proxy.shutdown()


def runs_of(client, experiment):
    """The parents, and the children in order of trial."""
    runs = client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
    children = [run for run in runs if "mlflow.parentRunId" in run.data.tags]
    parents = [run for run in runs if "mlflow.parentRunId" not in run.data.tags]
    return parents, sorted(children, key=lambda run: int(run.data.tags["hpsearch.trial"]))


def emulator_jar():
    if not (gcloud := shutil.which("gcloud")) or not shutil.which("java"):
        return None
    return next(Path(gcloud).resolve().parents[1].glob("platform/pubsub-emulator/lib/*-all.jar"), None)


class PubsubEmulator(Service):
    @property
    def host(self):
        return f"127.0.0.1:{self.port}"

    def command(self):
        return [
            "java",
            "-XX:TieredStopAtLevel=1",
            "-jar",
            emulator_jar(),
            "--host=127.0.0.1",
            f"--port={self.port}",
        ]
