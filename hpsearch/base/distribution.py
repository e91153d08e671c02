"""Which of the two distributions is installed."""

from contextlib import suppress
from importlib import metadata


def own_version() -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version("hpsearch")
    return metadata.version("hpsearch-core")
