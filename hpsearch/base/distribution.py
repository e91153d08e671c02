"""Which of the two distributions is installed."""

from importlib import metadata


def own_name() -> str:
    return "hpsearch" if any(metadata.distributions(name="hpsearch")) else "hpsearch-core"


def own_version() -> str:
    return metadata.version(own_name())
