"""`check --try`: runs a command's defaults until the first report, outside any study."""

import shlex
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hpsearch.base.errors import InputError
from hpsearch.base.redaction import redacted
from hpsearch.base.trial import Outcome, Trial
from hpsearch.config.settings import Settings
from hpsearch.trials.base import Description, trainable_for
from hpsearch.trials.command.program import Program
from hpsearch.trials.command.reports.history import Report
from hpsearch.trials.command.reports.reader import Reader
from hpsearch.trials.command.trainable import CommandSettings
from hpsearch.trials.command.trainer import CommandTrainer
from hpsearch.trials.context import TrialContext


def try_defaults(settings: Settings, say: Callable[[str], None]) -> Description:
    """Its facts have a `problem` if a search could not rank this trial. `say` is told what starts."""
    if not isinstance(settings, CommandSettings):
        raise InputError("--try runs a command, and this space file has none.")
    trainer, space, secrets = trainable_for(settings).trainer()(), settings.space, settings.secrets()
    assert isinstance(trainer, CommandTrainer)
    params = space.middle(space.defaults())
    config, readers, found = space.configure(params), list[Reader](), dict[str, str]()
    is_cut_short, problem = threading.Event(), None
    reports: list[Report] = []
    facts: dict[str, Any] = {"values": redacted(config, secrets)}

    def cut_short(program: Program) -> None:
        is_cut_short.set()
        program.stop()

    def on_start(arguments: list[str], program: Program, reader: Reader) -> None:
        if settings.study.timeout:
            timer = threading.Timer(settings.study.timeout, cut_short, [program])
            stack.callback(timer.cancel)
            timer.start()
        readers.append(reader)
        facts["command"] = shlex.join(redacted(arguments, secrets))
        say(f"Running until {reader.objective} is reported. Ctrl-C shows what was found so far.")

    def goes_on(step: int) -> bool:
        found.update(readers[0].source.found())  # What it prints on being stopped is no metric.
        reports.extend(readers[0].history.reports)
        return False

    with tempfile.TemporaryDirectory(prefix="hpsearch-try-") as folder, ExitStack() as stack:
        trial = Trial(0, params, settings.study.seed, Path(folder, "checkpoint"), config, settings.objective)
        context = TrialContext.alone(trial, goes_on)
        try:
            result = trainer(context, on_start)
            problem = result.reason if result.outcome == Outcome.FAILED else None
        except KeyboardInterrupt:
            if not readers:
                raise
            is_cut_short.set()
    (reader,) = readers
    if is_cut_short.is_set() and not reader.history.reports:
        problem = f"It was stopped before it reported {' and '.join(reader.missing())}."
    # A fast program reports several times at once, and the lines that were found are the last of those.
    last = next(reversed(reports or reader.history.reports), None)
    facts |= {
        "metrics": {
            name: redacted(" ".join(at.split()), secrets)
            for name, at in (found or reader.source.found()).items()
        },
        "report": last and {"step": last.step, "value": last.metrics[reader.objective]},
        "warning": reader.source.warning(),
        "problem": redacted(problem, secrets),
    }
    return Description(facts, _in_words(facts, reader.objective))


def _in_words(facts: dict[str, Any], objective: str) -> str:
    width = max(map(len, facts["metrics"]), default=0)
    lines = [
        f"Command: {facts['command']}",
        f"Values: {', '.join(f'{name}={value}' for name, value in facts['values'].items()) or 'none'}",
        "Metrics, and where each was found:" if facts["metrics"] else "No metric was found.",
        *(f"  {name:{width}}  {at[:200]}" for name, at in facts["metrics"].items()),
    ]
    if report := facts["report"]:
        lines.append(f"Reported: {objective} = {report['value']:g}, at step {report['step']}.")
    return "\n".join([*lines, *filter(None, (facts["warning"], facts["problem"]))])
