"""Which of the two distributions is installed."""

from importlib import metadata


def own_name() -> str:
    return "hpsearch-core" if any(metadata.distributions(name="hpsearch-core")) else "hpsearch"


def own_version() -> str:
    return metadata.version(own_name())
