"""URLs, against an S3 server and a web server on this machine."""

import gzip
import logging
import os
import socket
import sys
import threading
import time
from contextlib import contextmanager
from unittest import mock

import aiohttp
import flask
import polars as pl
import pytest
from fsspec.implementations.http import HTTPFileSystem
from werkzeug import Request, Response
from werkzeug.serving import make_server

from hpsearch.base.errors import InputError
from hpsearch.cli.tables.starter import _source
from hpsearch.tabular.data.readers import remote
from hpsearch.tabular.data.table import load_table
from hpsearch.tabular.settings.data import DataSettings
from tests.data.streams import assert_alike, both_ways, shrink
from tests.data.tables import csv_text, read_examples, trips, write


@contextmanager
def serving(app):
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"127.0.0.1:{server.port}"
    finally:
        server.shutdown()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trips")
    write(folder, trips(60, 1), "part-1.csv")
    write(folder, gzip.compress(csv_text(trips(60, 2)).encode()), "part-2.csv.gz")
    pl.DataFrame(trips(60, 3)).write_parquet(folder / "part-10.parquet")
    write(folder, "done", "_SUCCESS")
    return folder


@pytest.fixture(scope="module")
def web(folder):
    with serving(flask.Flask("files", static_folder=folder, static_url_path="")) as address:
        yield address


@pytest.fixture(scope="module")
def bucket(folder):
    # With a login and an endpoint given, the client asks no metadata address for them.
    settings = {
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
    }
    others = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "FSSPEC_"))}
    with mock.patch.dict(os.environ, others | settings, clear=True):
        from moto.server import create_backend_app
        from s3fs import S3FileSystem

        with serving(create_backend_app("s3")) as address:
            os.environ["AWS_ENDPOINT_URL"] = f"http://{address}"
            store = S3FileSystem(endpoint_url=f"http://{address}")
            store.mkdir("tables")
            for path in folder.iterdir():
                store.pipe_file(f"tables/trips/{path.name}", path.read_bytes())
            yield "s3://tables/trips"
            S3FileSystem.clear_instance_cache()


def fingerprint(train):
    return load_table(DataSettings(train=train, label="fare")).fingerprint


def test_a_bucket_is_read_like_a_folder(bucket, folder, tmp_path, monkeypatch):
    shrink(monkeypatch)
    held, streamed = both_ways(bucket)
    assert_alike(held, streamed, tmp_path)
    assert held.fingerprint == fingerprint(folder) == fingerprint(f"{bucket}/part-*")
    encoding = held.encode(tmp_path, ["robust"]).encoding
    assert len(read_examples(f"{bucket}/part-10.parquet", encoding, labelled=True)) == 60


def test_a_web_server_is_too(web, folder, tmp_path, monkeypatch):
    shrink(monkeypatch)
    urls = [f"http://{web}/part-{name}?signature=x" for name in ("1.csv", "2.csv.gz", "10.parquet")]
    held, streamed = both_ways(urls)
    assert_alike(held, streamed, tmp_path)
    assert held.fingerprint == fingerprint(folder)
    assert _source(urls, tmp_path) == urls


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"train": "s3://tables/none.csv"}, "data.train: s3://tables/none.csv: no such file"),
        ({"train": "s3://tables/*.tsv"}, r"data.train: s3://tables/\*.tsv: no such file"),
        ({"train": "s4://tables/a.csv"}, "cannot be read: Protocol not known: s4"),
        ({"test": "s3://tables/trips/part-1.csv"}, "part-1.csv is also in data.train"),
        ({"features": {"numeric": "town"}}, r"s3://tables/trips/part-1.csv: row \d+: .* is not a number"),
    ],
)
def test_errors_name_the_url(bucket, settings, problem):
    with pytest.raises(InputError, match=problem):
        load_table(DataSettings(**{"train": bucket, "label": "fare", **settings}))


def test_no_error_shows_a_login_or_a_signature(web):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{unused.getsockname()[1]}"
        for address, problem in ((web, "no such file"), (closed, "cannot be read")):
            with pytest.raises(InputError, match=f"http://{address}/a.csv: {problem}") as caught:
                fingerprint(f"http://ann:hunter2@{address}/a.csv?signature=hunter2")
            assert "hunter2" not in str(caught.value)


def test_a_missing_client_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    monkeypatch.setattr("fsspec.url_to_fs", lambda url: __import__("gcsfs"))
    with pytest.raises(InputError, match=r'gs:// needs gcsfs.*pip install "\.\[gcs\]"'):
        remote.find_remote("gs://tables/a.csv", ("data", "train"))


TEXT = csv_text(trips())


@pytest.fixture
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def answering(answer):
    """A web server whose `answer` gets each request, and the address in it as it was sent."""
    return serving(Request.application(lambda request: answer(request, request.environ["RAW_URI"])))


SIGNED = "/a%3Db%7E/t%2C1.csv?credential=ann%2F2024%2Fs3&expires=12%3A00&signature=x%2By%3D"


@pytest.mark.parametrize(
    ("given", "sent"),
    [(SIGNED, SIGNED), ("/moved", SIGNED), ("/café trips 5%.csv", "/caf%C3%A9%20trips%205%25.csv")],
    ids=["signed", "redirected", "typed"],
)
def test_an_address_is_sent_as_it_was_signed(no_proxies, tmp_path, given, sent):
    def answer(request, address):
        if address == "/moved":
            return lambda _, start: start("302 Found", [("Location", sent)]) and [b""]
        response = Response(TEXT, 200 if address == sent else 403)
        return response.make_conditional(request, accept_ranges=True, complete_length=len(TEXT.encode()))

    with answering(answer) as host:
        assert_alike(*both_ways(f"http://{host}{given}"), tmp_path)


def test_a_download_may_outlast_the_clients_time_limit(no_proxies, monkeypatch):
    def slowly():
        for line in TEXT.splitlines(keepends=True):
            time.sleep(0.005)
            yield line

    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.1))
    HTTPFileSystem.clear_instance_cache()
    with answering(lambda *_: Response(slowly())) as host:
        assert fingerprint(f"http://{host}/t.csv")["data"].startswith("60 rows")
    HTTPFileSystem.clear_instance_cache()


def test_the_environments_proxies_are_used(no_proxies, web, monkeypatch):
    def proxy(request, address):
        asked.add((request.method, address))
        return Response(TEXT, 403 if request.method == "CONNECT" else 200)

    asked = set()
    with answering(proxy) as host:
        monkeypatch.setenv("HTTP_PROXY", f"http://{host}")
        monkeypatch.setenv("HTTPS_PROXY", f"http://{host}")
        assert fingerprint(f"http://{web}/only-the-proxy-has-it.csv")["data"].startswith("60 rows")
        with pytest.raises(InputError, match="cannot be read: 403"):
            fingerprint(f"https://{web}/t.csv")
        assert ("CONNECT", web) in asked
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        with pytest.raises(InputError, match="no such file"):
            fingerprint(f"http://{web}/only-the-proxy-has-it.csv")
