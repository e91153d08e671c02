"""Reads what earlier releases stored as today's hpsearch would have stored it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sqlalchemy import Connection

from hpsearch.base.redaction import redacted
from hpsearch.base.trial import OUT_OF_TIME
from hpsearch.base.trial_folder import as_folder_name
from hpsearch.config.program import Program
from hpsearch.storage.checkpoints import OwnFolders
from hpsearch.storage.history import lease_of
from hpsearch.storage.spaces import Spaces, digest_with_code
from hpsearch.storage.sql import StoredTrial

_BUILT_IN_KERNEL_START = {
    "family": "kernel",
    "scaling": "quantile",
    "family.kernel.criterion": "leave_one_out",
    "family.kernel.prior": 1,
    "family.kernel.smooth": False,
}


def migrated_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """A built-in space once had kernel networks, which must not pass for ones that the user named."""
    if stored.get("function") or stored.get("command"):  # Format 1 gave them the sections of a table too.
        return stored | {"export": None, "training": {"epochs": stored["training"]["epochs"]}}
    starts = stored.get("study", {}).get("start_with", ())
    if _BUILT_IN_KERNEL_START not in starts:
        return stored
    families = {name: each for name, each in stored["space"]["family"].items() if name != "kernel"}
    return stored | {
        "space": stored["space"] | {"family": families},
        "study": stored["study"]
        | {"start_with": [each for each in starts if each.get("family") != "kernel"]},
    }


def defaults_of(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1 stored the settings of its latest run, and not which of them were defaults."""
    if not stored:
        return {}
    sampler, pruner, defaults = stored["study"]["sampler"], stored["study"]["pruner"], {}
    if sampler["name"] in ("auto", "tpe"):
        defaults["sampler"] = sampler
    if pruner["name"] == "median" and len(stored["objective"]) == 1:
        defaults["pruner"] = pruner | {"wait_for_schedule": True}
    if stored.get("data") and stored["space"]["max_teraflops"]:  # As every built-in space had.
        defaults |= {f"space.{preset}": stored["space"] for preset in ("auto", "light", "full")}
    return defaults


def results_of(
    program: Program,
    code: str | None,
    stored: Mapping[str, Any],
    trials: Sequence[StoredTrial],
    spaces: Spaces,
    connection: Connection,
) -> list[StoredTrial]:
    """Format 1 recorded no versions. These trials ran this program, as far as `stored` settings tell."""

    def is_within(part: Any, whole: Any) -> bool:
        if isinstance(part, Mapping) and isinstance(whole, Mapping):
            return all(is_within(each, whole.get(key, each)) for key, each in part.items())
        return bool(part == whole)

    def ran_it(trial: StoredTrial) -> bool:
        if (
            trial.user.get("reason", "").startswith(OUT_OF_TIME)
            and trial.values
            and not program.keeps_best_epoch
        ):
            return False  # It was stored as complete.
        lease = lease_of(trial)
        return lease is not None and (
            not code or lease.space == digest_with_code(spaces.of(connection, trial), code)
        )

    return list(filter(ran_it, trials)) if is_within(program.settings, redacted(stored)) else []


def move_own_folders(
    output: Path, name: str, uid: str, trials: Sequence[StoredTrial], to: OwnFolders
) -> None:
    """Format 1 had those of unfinished trials in `unfinished`, and the best trial's in `kept`."""
    by_number = {str(trial.number): trial for trial in trials}
    moves = {path: path.name.partition("-")[2] for path in output.glob(f"unfinished/{uid}-*")}
    moves |= {
        path: path.name.split("_")[1]
        for path in (output / "kept" / as_folder_name(name)).glob("trial_*.files")
    }
    for path, number in moves.items():
        if number in by_number and not (place := to.folder(by_number[number])).exists():
            path.rename(place)
