"""Files in an object store or on a web server, through fsspec. Credentials come from the environment."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import IO, Any
from urllib.parse import quote, urlsplit

from hpsearch.base.errors import HpsearchError, InputError, KeyPath, SettingError, missing_extra, printable
from hpsearch.base.redaction import redacted
from hpsearch.tabular.data.readers.folders import data_files
from hpsearch.tabular.data.readers.part import natural_key

_AHEAD_BYTES = 8 * 2**20
_CONNECT_SECONDS, _SILENT_SECONDS = 30, 300
_EXTRAS = {
    "s3": ("s3fs", "s3"),
    "s3a": ("s3fs", "s3"),
    "gs": ("gcsfs", "gcs"),
    "gcs": ("gcsfs", "gcs"),
    "http": ("aiohttp", "http"),
    "https": ("aiohttp", "http"),
}
_WEB = ("http://", "https://")
_URL_SIGNS = "%/?#[]@:!$&'()*+,;="
_WILDCARD = re.compile(r"[*?[]")
_LOGIN = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"\?[^\s'\"]*=[^\s'\"]*")


@dataclass(frozen=True)
class RemoteFile:
    """It holds no connection, so another machine can open it with credentials of its own."""

    name: str
    """The URL without a login or a signed query."""
    url: str = field(repr=False, compare=False)
    """As it was given, perhaps a glob."""
    path: str = field(repr=False)
    size: int = field(compare=False)
    content: bytes | None = field(default=None, repr=False, compare=False)

    def downloaded(self) -> "RemoteFile":
        """In one request, which any server can answer."""
        with _reaching(self.name):
            return replace(self, content=bytes(_connect(self.url)[0].cat_file(self.path)))

    @contextmanager
    def open(self, *, in_order: bool) -> Iterator[IO[bytes]]:
        """Parquet is read a little of each column at a time, so whatever was read ahead would be wasted."""
        if self.content is not None:
            yield io.BytesIO(self.content)
            return
        caching = "readahead" if in_order else "none"
        with _reaching(self.name):
            file = _connect(self.url)[0].open(self.path, "rb", block_size=_AHEAD_BYTES, cache_type=caching)
        with file:
            yield _Guarded(file, self.name)  # type: ignore[misc]


class _Guarded:
    """An open file whose failures, which every store raises in its own way, name it."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name = file, name

    def read(self, size: int = -1) -> bytes:
        with _reaching(self._name):
            return self._file.read(size)

    def seek(self, offset: int, whence: int = 0) -> int:
        with _reaching(self._name):
            return self._file.seek(offset, whence)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)


def find_remote(url: str, key: KeyPath) -> list[RemoteFile]:
    """One file, or those of a folder or a glob in natural order. A web address is always one file."""
    name = _name_of(url)
    try:
        with _reaching(name):
            store, path = _connect(url)
            if url.startswith(_WEB):
                return [RemoteFile(name, url, path, store.size(path) or 0)]
            is_glob = _WILDCARD.search(path) and not store.exists(path)
            if not is_glob and (facts := store.info(path))["type"] != "directory":
                return [RemoteFile(name, url, path, facts["size"] or 0)]
            listed = store.glob(path, detail=True).values() if is_glob else store.ls(path, detail=True)
            root = (_WILDCARD.split(path)[0].rpartition("/")[0] if is_glob else path.rstrip("/")) + "/"
            found = {
                facts["name"].removeprefix(root): facts
                for facts in listed
                if facts["type"] == "file" and facts["size"]
            }
            files = [
                RemoteFile(_name_of(store.unstrip_protocol(own["name"])), url, own["name"], own["size"])
                for own in map(found.__getitem__, data_files(list(found)))
            ]
            if not files:
                raise FileNotFoundError
    except InputError as error:
        raise SettingError(key, str(error)) from None
    return sorted(files, key=lambda file: natural_key(file.path))


def _connect(url: str) -> tuple[Any, str]:
    import fsspec  # slow to import

    try:
        store, path = _connect_to_web(url) if url.startswith(_WEB) else fsspec.url_to_fs(url)
    except ImportError:
        if (scheme := url.partition("://")[0]) in _EXTRAS:
            raise missing_extra(*_EXTRAS[scheme], f"Reading {scheme}://") from None
        raise
    store.invalidate_cache()  # fsspec keeps one client for the whole process, and its listings with it
    return store, path


def _connect_to_web(url: str) -> tuple[Any, str]:
    """A signature covers the address as it is written, so escapes stay as they are, also in a redirect."""
    import aiohttp
    import fsspec
    import yarl

    scheme, host, *_ = urlsplit(url)
    rest = re.sub("%(?![0-9a-fA-F]{2})", "%25", url.removeprefix(f"{scheme}://{host}"))
    client = {
        "requote_redirect_url": False,
        "trust_env": True,  # HTTPS_PROXY and the like
        "timeout": aiohttp.ClientTimeout(
            total=None, sock_connect=_CONNECT_SECONDS, sock_read=_SILENT_SECONDS
        ),
        **fsspec.config.conf.get("http", {}).get("client_kwargs", {}),
        **fsspec.config.conf.get("https", {}).get("client_kwargs", {}),
    }
    store = fsspec.filesystem(scheme, encoded=True, client_kwargs=client)
    return store, str(yarl.URL(f"{scheme}://{host}")) + quote(rest, safe=_URL_SIGNS)


@contextmanager
def _reaching(name: str) -> Iterator[None]:
    try:
        yield
    except HpsearchError:
        raise
    except Exception as error:
        # Over HTTP, fsspec reports any failure to connect as a missing file.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) and name.startswith("http") else None
        if isinstance(error, FileNotFoundError) and (cause is None or getattr(cause, "status", 0) == 404):
            raise InputError(f"{name}: no such file.") from None
        problem = redacted(" ".join(str(cause or error).split())) or type(error).__name__
        raise InputError(f"{name}: cannot be read: {printable(problem, 300).rstrip('.')}.") from None


def _name_of(url: str) -> str:
    """Without its login and query, so that it ends as the file's name does."""
    return _QUERY.sub("", _LOGIN.sub("", url))
