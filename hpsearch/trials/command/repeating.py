"""One line for a shell that runs a trial of a command again, outside the search."""

import json
import os
import shlex
from collections.abc import Collection, Mapping

from hpsearch.base.redaction import redacted
from hpsearch.base.trial import Trial
from hpsearch.trials.command.line import CommandLine
from hpsearch.trials.command.reach import PARAMS_VARIABLE, VERTEX_FOLDERS, vertex_folders_used
from hpsearch.trials.command.trainer import search_path
from hpsearch.trials.context import TrialContext
from hpsearch.trials.own_code.trainable import trial_variables


def shell_line(line: CommandLine, trial: Trial, env: Mapping[str, str], secrets: Collection[str]) -> str:
    """It makes the trial's folder, and writes its config file there. The shell stays in its own folder."""
    context, config = TrialContext.alone(trial), redacted(trial.config, secrets)
    folder = context.folder
    assert folder is not None
    used = vertex_folders_used(line, search_path(os.environ))
    variables = {
        **redacted(env, secrets),
        **trial_variables(context, folder),
        PARAMS_VARIABLE: json.dumps(config),
        **{variable: f"{folder}/{name}/" for variable, name in VERTEX_FOLDERS.items() if name in used},
    }
    steps = [
        shlex.join(["cd", str(line.folder)]),
        shlex.join(["mkdir", "-p", str(folder), *(str(folder / name) for name in used)]),
    ]
    if line.uses("config"):
        rows = [redacted(row, secrets) for row in line.config_text(config, folder).rstrip("\n").split("\n")]
        steps.append(f"printf '%s\\n' {shlex.join(rows)} > {shlex.quote(str(line.config_path(folder)))}")
    arguments = redacted(line.arguments(config, folder, trial.seed), secrets)
    steps.append(shlex.join(["env", *(f"{name}={value}" for name, value in variables.items()), *arguments]))
    return f"({' && '.join(steps)})"
