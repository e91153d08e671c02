"""What a function and a command share: they read their own data, and the winner's folder is the export."""

import os
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hpsearch.base.distribution import own_version
from hpsearch.base.errors import SettingError
from hpsearch.base.objective import direction_of
from hpsearch.base.redaction import redacted
from hpsearch.base.trial import LOG_FILE
from hpsearch.base.trial_folder import copy_files, has_files
from hpsearch.storage.export_folder import FORMAT_VERSION, INFO_FILE, write_json
from hpsearch.trials.base import Candidate, Description, JobContext, Selection, Trainable
from hpsearch.trials.context import TrialContext
from hpsearch.trials.needs import Needs
from hpsearch.trials.own_code.importing import users_variables
from hpsearch.trials.own_code.settings import OwnCodeSettings

_LEFT_FILES = "left_files"
_REPORTS = ("best_report", "last_report")
"""The attributes of a trial whose last report was not its best."""


class OwnCode(Trainable):
    settings: OwnCodeSettings
    key: str
    """Of the space file, which names the code."""

    def __init__(self, settings: OwnCodeSettings) -> None:
        super().__init__(settings)
        if settings.ray.ranks > 1:
            raise SettingError(("ray", "ranks"), f"a {self.key} runs as one process. Give it more ray.gpus.")

    @property
    def needs(self) -> Needs:
        return Needs([f"hpsearch.trials.{self.key}.trainer"])

    def lacks_files(self, candidate: Candidate) -> bool:
        return _LEFT_FILES in candidate.record.attributes and not (
            candidate.folder and has_files(candidate.folder)
        )

    def publish(self, job: JobContext, selection: Selection, folder: Path) -> dict[str, Any]:
        winner, objective = selection.winner, self.settings.objective
        if winner.folder:
            copy_files(winner.folder, folder, shares_disk=True)
        if winner.folder == self.settings.output / "best":
            (folder / INFO_FILE).unlink()
        elif os.path.lexists(folder / INFO_FILE):
            (folder / INFO_FILE).rename(folder / f"trial-{INFO_FILE}")
        self._hide_secrets_in(folder / LOG_FILE)
        declared = self.settings.space.dimensions()
        info = {
            "format_version": FORMAT_VERSION,
            self.key: str(self),
            **selection.info(objective),
            "config": {
                **redacted(winner.config),
                **{k: v for k, v in winner.record.params.items() if k not in declared},
            },
            **{key: winner.record.attributes[key] for key in _REPORTS if key in winner.record.attributes},
            "validation": dict(winner.record.metrics),
            "formats": [],
            "versions": {"hpsearch": own_version(), "optuna": version("optuna")},
        }
        write_json(folder / INFO_FILE, info)
        return info

    def variables(self) -> dict[str, str | None]:
        """How the environment of the user's code differs from a worker's."""
        return users_variables() | self.settings.env

    def _described(self, **facts: str) -> Description:
        facts["objective"] = ", ".join(f"{each} ({direction_of(each)})" for each in self.settings.objectives)
        lines = [f"{key.capitalize()}: {text}" for key, text in facts.items()]
        readings = self.settings.space.readings()
        lines += ["Parameters:"] * bool(readings) + [f"  {name}: {text}" for name, text in readings.items()]
        return Description(facts | {"parameters": readings}, "\n".join(lines))

    def _written(self, *keys: str) -> dict[str, Any]:
        """Without secrets, so that a new password is not an edit."""
        return dict(redacted(self.settings.model_dump(mode="json", include=set(keys))))

    def _hide_secrets_in(self, log: Path) -> None:
        """`best/` is passed on, and trackers get it. The trial's own log stays as it was printed."""
        if log.is_file():
            printed, secrets = log.read_text("utf-8", errors="surrogateescape"), self.settings.secrets()
            if any(secret in printed for secret in secrets):
                log.unlink()
                shown = "".join(redacted(line, secrets) for line in printed.splitlines(keepends=True))
                log.write_text(shown, "utf-8", errors="surrogateescape")


def trial_variables(context: TrialContext, folder: Path) -> dict[str, str]:
    return {
        "HPSEARCH_TRIAL": str(context.number),
        "HPSEARCH_SEED": str(context.seed),
        "HPSEARCH_TRIAL_DIR": str(folder),
    }


def files_left(folder: Path) -> dict[str, bool]:
    """A trial's attribute, by which an export on another machine knows to run it again."""
    return {_LEFT_FILES: True} if has_files(folder) else {}
