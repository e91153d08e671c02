"""Reads TF_CONFIG: which hosts form a `multi` group, and which of them this is."""

import json
import os
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from hpsearch.base.errors import InputError

_ROLES = ("chief", "master", "worker")
"""In the order of their ranks. `master` is an older name for the chief."""
_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Membership:
    addresses: tuple[Endpoint, ...]
    """By rank. The chief's is the first."""
    rank: int | None
    """None for an evaluator, which trains nothing and only waits for the chief to end."""
    evaluators: int = 0
    """How many the cluster lists."""


def read_membership() -> Membership | None:
    """None when this task has the cluster to itself."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        return _membership(config["cluster"], config["task"]) if config.get("cluster") else None
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise InputError(f"TF_CONFIG cannot be read: {problem}. It should look like {_EXAMPLE}") from None


def _membership(cluster: dict[str, Any], task: dict[str, Any]) -> Membership | None:
    if unused := [role for role, hosts in cluster.items() if hosts and role not in (*_ROLES, "evaluator")]:
        raise InputError(f'TF_CONFIG: multi has no use for "{unused[0]}" tasks. Use chief and worker only.')
    places = [(role, index) for role in _ROLES for index in range(len(cluster.get(role, ())))]
    addresses = tuple(_address(cluster[role][index]) for role, index in places)
    if sum(role != "worker" for role, _ in places) > 1:
        raise InputError("TF_CONFIG: there is more than one chief.")
    if len(set(addresses)) < len(addresses):
        raise InputError("TF_CONFIG: two tasks have the same address.")
    own, evaluators = (task["type"], int(task.get("index", 0))), len(cluster.get("evaluator") or ())
    if own[0] == "evaluator" and places:  # TensorFlow lets a cluster leave its evaluator out.
        return Membership(addresses, None, evaluators)
    if own not in places:
        raise InputError(f"TF_CONFIG: this task, {own[0]} {own[1]}, is not a chief or worker of its cluster.")
    return Membership(addresses, places.index(own), evaluators) if len(places) + evaluators > 1 else None


def _address(text: str) -> Endpoint:
    parts = urlsplit(f"//{text}")
    if not parts.hostname or not parts.port:
        raise ValueError(f'"{text}" is not HOST:PORT')
    return Endpoint(parts.hostname, parts.port)
