"""Reads what earlier releases stored as today's hpsearch would have stored it."""

from typing import Any

_BUILT_IN_KERNEL_START = {
    "family": "kernel",
    "scaling": "quantile",
    "family.kernel.criterion": "leave_one_out",
    "family.kernel.prior": 1,
    "family.kernel.smooth": False,
}


def migrated_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """A built-in space once had kernel networks, which must not pass for ones that the user named."""
    starts = stored.get("study", {}).get("start_with", ())
    if _BUILT_IN_KERNEL_START not in starts:
        return stored
    families = {name: each for name, each in stored["space"]["family"].items() if name != "kernel"}
    return stored | {
        "space": stored["space"] | {"family": families},
        "study": stored["study"]
        | {"start_with": [each for each in starts if each.get("family") != "kernel"]},
    }
