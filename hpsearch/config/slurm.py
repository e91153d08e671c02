"""The `slurm` section."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, StrictBool, WithJsonSchema

from hpsearch.base.errors import SettingError
from hpsearch.config.section import Duration, OneOrMany, Section

_OURS = {
    *("array", "chdir", "clusters", "error", "output", "parsable", "requeue", "signal", "test-only"),
    *("wait", "wrap", "ntasks", "ntasks-per-node"),
}
_SET_ELSEWHERE = {"nodes": "resources.nodes", "time": "slurm.time"}


def clock_seconds(text: str) -> int | None:
    """Of a time as Slurm prints it: [[days-]hours:]minutes:seconds."""
    if not (found := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):(\d\d)", text)):
        return None
    return sum(int(part or 0) * unit for part, unit in zip(found.groups(), (86400, 3600, 60, 1), strict=True))


def _with_unit(given: Any) -> Any:
    if re.fullmatch(r"[\d.]+", str(given)):  # Slurm would read minutes, and every other key reads seconds.
        raise ValueError(f"expected a time with its unit, like 90m or 4h, got {given}.")
    return clock_seconds(str(given)) or given


def _as_sbatch_spells(options: dict[str, Any]) -> dict[str, Any]:
    spelt = {}
    for key, value in options.items():
        name = key.removeprefix("--").replace("_", "-")
        if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
            raise SettingError((key,), "expected the long name of an option of sbatch, like constraint.")
        if name in _SET_ELSEWHERE:
            raise SettingError((key,), f"set this with {_SET_ELSEWHERE[name]}.")
        if name in _OURS:
            raise SettingError((key,), "hpsearch needs this option for itself.")
        spelt[name] = value
    return spelt


Text = Annotated[str, Field(pattern=r"^[^\x00]+$")]
Options = Annotated[dict[str, StrictBool | Text], AfterValidator(_as_sbatch_spells)]
TimeLimit = Annotated[
    Duration,
    BeforeValidator(_with_unit),
    PlainSerializer(lambda seconds: f"{seconds:.0f}s"),
    WithJsonSchema({"type": "string"}),
]


class Request(Section):
    partition: Text | None = None
    time: TimeLimit | None = None
    """The time limit of one job, such as 4h. Work that takes longer goes on in the next job."""
    options: Options = Field(default_factory=dict)
    """More options of sbatch by their long names, such as {constraint: a100}. false leaves one out."""


class SlurmSettings(Request):
    """Unless it is enabled, the rest is not used."""

    enabled: bool = False
    """Whether trials run as Slurm jobs. Also --slurm."""
    account: Text | None = None
    setup: Annotated[tuple[Text, ...], OneOrMany] = ()
    """Lines of Bash that each job runs first, such as "module load cuda"."""
    detached: Request = Field(default_factory=Request)
    """The job that the command itself becomes with --detach. Default: the trials' partition and time."""
    poll: Duration = 30
    """How often Slurm is asked about the jobs."""
    file_delay: Duration = 60
    """The longest that a new file may take to be seen on another machine."""
