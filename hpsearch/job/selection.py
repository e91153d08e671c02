"""Which trial wins, and what must run again before it can be published."""

import math
import statistics
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hpsearch.base.errors import InputError, RunError
from hpsearch.base.listener import TrialRecord
from hpsearch.base.objective import as_cost
from hpsearch.base.trial import Outcome, TrialResult
from hpsearch.config.objectives import violation
from hpsearch.config.settings import Settings
from hpsearch.job.planning import Job
from hpsearch.reporting.report.gain import Repeats, can_be_repeated, compare, default_trial
from hpsearch.storage.export_folder import read_info
from hpsearch.trials.base import Candidate, Selection
from hpsearch.trials.context import run_alone

if TYPE_CHECKING:
    from hpsearch.search.shared_study import SharedStudy


@dataclass
class _Rivals:
    """As `trials.base.Rivals`."""

    job: Job
    study: "SharedStudy"
    records: Sequence[TrialRecord]

    def candidate(self, record: TrialRecord) -> Candidate | None:
        """A trial from before a constraint may lack the measurement, which running it again supplies."""
        constraints, candidate = self.job.settings.study.constraints, _candidate(self.job, self.study, record)
        if not (missing := constraints.keys() - record.metrics.keys()):
            return candidate
        self.job.notice(
            f"Running trial {record.number} again, to measure its {' and '.join(sorted(missing))}."
        )
        [result] = self.run_again([(candidate, 0)], in_time=False)
        metrics = {**result.metrics, **record.metrics}
        is_allowed = result.value is not None and not violation(constraints, metrics)
        return replace(candidate, record=replace(record, metrics=metrics)) if is_allowed else None

    def run_again(self, runs: Sequence[tuple[Candidate, int]], *, in_time: bool = True) -> list[TrialResult]:
        job, study, jobs = self.job, self.study, []
        trainer = job.trainable.trainer(each.config for each, _ in runs)
        deadline = job.deadline - job.trainable.publishing_seconds([], 1) if in_time else math.inf
        for each, nth in runs:
            trial = each.trial(job.settings.objective, nth)
            last_step = None if nth else each.record.best_epoch
            if not (job.is_remote or job.settings.study.keep):
                trial = replace(
                    trial, checkpoint=study.checkpoints.for_rerun(study.history.trials[trial.number])
                )
            jobs.append(partial(run_alone, trainer, trial, deadline=deadline, last_step=last_step))
        return job.map(jobs)


def select(job: Job, study: "SharedStudy") -> Selection:
    require_result(study)
    left_out, confirm = withheld(job, study), job.settings.study.confirm
    rivals = _Rivals(job, study, [record for record in study.ranked() if record.number not in left_out])
    for number, reason in islice(left_out.items(), 1):
        which = (
            f"Trial {number} and {len(left_out) - 1} more are" if len(left_out) > 1 else f"Trial {number} is"
        )
        if not rivals.records:
            raise RunError(f"There is nothing to export. {which} left out: {reason}")
        job.notice(f"{which} left out: {reason}")
    allowed = filter(None, map(rivals.candidate, rivals.records))
    if not (top := list(islice(allowed, confirm.trials if confirm else 1))):
        raise _none_within_constraints(job.settings)
    winner, facts, repeats = (
        _confirm(job, rivals, top, confirm.seeds) if confirm and top[1:] else (top[0], {}, None)
    )
    if defaults := study.settings.space.defaults():
        facts["gain"] = asdict(compare(study, defaults, winner.record, repeats))
    return job.trainable.combine(job, replace(_alone(job, study, winner), facts=facts), rivals)


def select_after_edit(job: Job, study: "SharedStudy") -> Selection | None:
    """Where all results are outdated, the best of them, run again as the code and the settings are now."""
    left_out = withheld(job, study, outdated=True)
    earlier = [record for record in study.ranked(outdated=True) if record.number not in left_out]
    if study.history.best or not earlier:
        return None
    latest = max(earlier, key=lambda record: record.number).version
    leader = _candidate(job, study, next(record for record in earlier if record.version == latest))
    return Selection.of_one(_after_edit(job, study, leader), job.settings.recorded_metrics)


def select_trial(job: Job, study: "SharedStudy", number: int) -> Selection:
    if reason := job.trainable.why_withheld(study.config(number)):  # That says so if there is no such trial.
        raise InputError(f"Trial {number} is not exported: {reason}")
    record = next((record for record in study.trials() if record.number == number), None)
    if (
        record is None
        or (record.value, record.best_epoch) == (None, None)
        or record.outcome in (Outcome.DIVERGED, None)
    ):
        state = record.outcome if record and record.outcome else "unfinished"
        raise InputError(f"Trial {number} has no result to export: it is recorded as {state}.")
    return _alone(job, study, _candidate(job, study, record))


def require_result(study: "SharedStudy") -> TrialRecord:
    if (best := study.best()) is None:
        if study.history.best:
            raise _none_within_constraints(study.settings)
        if study.ranked(outdated=True):
            raise RunError(
                "No trial has completed since the code or its settings were edited. "
                "Run it for longer, or with --keep-results if the edit changed no result."
            )
        reasons = [f"trial {record.number}: {record.reason}" for record in study.trials() if record.reason]
        detail = f"The last was {reasons[-1]}" if reasons else "Run it for longer."
        raise RunError(f"No trial has completed, so there is nothing to export. {detail}")
    return best


def is_export_of(info: Mapping[str, Any], record: TrialRecord) -> bool:
    value = info.get("ensemble", {}).get("best_single", info["objective"])["value"]
    return (info["trial"], info["params"], value) == (record.number, record.params, record.value)


def withheld(job: Job, study: "SharedStudy", *, outdated: bool = False) -> dict[int, str]:
    """The complete trials that may not be published, from the best, each with the reason."""
    reasons = {
        each.number: job.trainable.why_withheld(study.config(each.number))
        for each in study.ranked(outdated=outdated)
    }
    return {number: reason for number, reason in reasons.items() if reason}


def _candidate(job: Job, study: "SharedStudy", record: TrialRecord) -> Candidate:
    config, lineage = study.config(record.number), study.lineage(record.number)
    snapshot, folder = job.trainable.snapshot_of(record), _folder_of(study, record)
    return Candidate(record, config, snapshot, folder, lineage=lineage)


def _folder_of(study: "SharedStudy", record: TrialRecord) -> Path | None:
    if (folder := study.checkpoints.folder(study.history.trials[record.number])).is_dir():
        return folder
    with suppress(InputError):  # To save disk, the user may have deleted all but the export.
        folder, info = read_info(study.settings.output / "best")
        if info.get("study") == study.name and is_export_of(info, record):
            return folder
    return None


def _alone(job: Job, study: "SharedStudy", candidate: Candidate) -> Selection:
    if study.ran_other_code(candidate.record.number):
        candidate = _after_edit(job, study, candidate)
    elif job.trainable.lacks_files(candidate):
        candidate = _with_new_score(job, study, candidate, "its files are not in the output folder")
    return Selection.of_one(candidate, job.settings.recorded_metrics)


def _after_edit(job: Job, study: "SharedStudy", candidate: Candidate) -> Candidate:
    today = replace(candidate, config=study.config_today(candidate.record.number))
    return _with_new_score(job, study, today, "its score is from before an edit")


def _with_new_score(job: Job, study: "SharedStudy", candidate: Candidate, why: str) -> Candidate:
    """A score is published only with the code and the files that gave it."""
    old = candidate.record
    checkpoint = study.checkpoints.for_rerun(study.history.trials[old.number])
    trial = replace(candidate.trial(job.settings.objective), checkpoint=checkpoint)
    with job.step(f"Running trial {old.number} again, since {why}."):
        # Files must be left here.
        run = job.map_here if checkpoint and job.is_remote else job.map
        [result] = run([partial(run_alone, job.trainable.trainer([candidate.config]), trial)])
    if not result.outcome.is_complete:
        raise RunError(f"Trial {old.number} did not complete again: {result.reason}")
    if reason := violation(job.settings.study.constraints, result.metrics):
        raise RunError(f"Trial {old.number} is ruled out when run again: {reason}")
    scores = {key: getattr(result, key) for key in ("value", "best_epoch", "metrics", "attributes")}
    record = replace(old, version=study.versions.current, **scores)
    return replace(
        candidate,
        record=record,
        snapshot=result.snapshot,
        folder=checkpoint and checkpoint.parent,
        searched=old,
    )


def _none_within_constraints(settings: Settings) -> RunError:
    stale = " The model in best/ is from before, and may break them." * (settings.output / "best").exists()
    return RunError(f"No complete trial is within study.constraints. Run more trials, or loosen them.{stale}")


def _confirm(
    job: Job, rivals: _Rivals, top: list[Candidate], seeds: int
) -> tuple[Candidate, dict[str, Any], Repeats | None]:
    """Rank by fresh seeds alone: the values that put these trials on top are flattered by that choice."""
    usual, numbers = _defaults_to_repeat(rivals.study), [each.record.number for each in top]
    extra = [usual] if usual and usual.record.number not in numbers else []
    # All get the same seeds, so that a lucky one favours none. If time runs out, the leaders have had theirs.
    runs = [
        (replace(each, record=replace(each.record, seed=top[0].record.seed)), nth)
        for group in (top, extra)
        for nth in range(1, seeds + 1)
        for each in group
    ]
    who = f"the best {len(top)} trials" + " and the defaults" * bool(extra)
    with job.step(f"Confirming {who} over {seeds} more seeds each."):
        results = rivals.run_again(runs)
    results, of_extra = results[: seeds * len(top)], results[seeds * len(top) :]
    for (each, _), result in zip(runs, results, strict=False):
        if result.outcome == Outcome.FAILED:
            raise RunError(
                f"Trial {each.record.number} failed when study.confirm ran it again: {result.reason}"
            )
    by_trial = {number: results[index :: len(top)] for index, number in enumerate(numbers)}
    rounds = _finished_rounds(*by_trial.values())
    if len(rounds) < seeds:
        job.notice(f"There was time to confirm over only {len(rounds)} of {seeds} seeds.")
    if not rounds:
        return top[0], {}, None
    values = [[own[index].value for index in rounds] for own in by_trial.values()]
    objective = job.settings.objective
    costs = [
        statistics.fmean(math.inf if value is None else as_cost(objective, value) for value in own)
        for own in values
    ]
    if min(costs) == math.inf:
        raise RunError("Each of the best trials diverged or was stopped when study.confirm ran it again.")
    confirmed = [{"trial": m.record.number, **_spread(own)} for m, own in zip(top, values, strict=True)]
    winner, repeats = top[costs.index(min(costs))], None
    ours, theirs = (
        by_trial[winner.record.number],
        by_trial.get(usual.record.number, of_extra) if usual else [],
    )
    if theirs and (shared := _finished_rounds(*by_trial.values(), theirs)):
        others = len(top) - (not extra)
        repeats = Repeats([ours[i].value or 0 for i in shared], [theirs[i].value for i in shared], others)
    return winner, {"confirmation": confirmed}, repeats


def _finished_rounds(*trials: Sequence[TrialResult]) -> list[int]:
    """Each trial has a result for each seed. These are the seeds for which there was time to run all."""
    rounds = enumerate(zip(*trials, strict=True))
    return [index for index, each in rounds if all(one.outcome != Outcome.INTERRUPTED for one in each)]


def _defaults_to_repeat(study: "SharedStudy") -> Candidate | None:
    record = default_trial(study, study.settings.space.defaults())
    if record is None or not can_be_repeated(record):
        return None
    config = study.config_today if record.is_outdated else study.config
    return Candidate(record, config(record.number), None)


def _spread(values: list[float | None]) -> dict[str, Any]:
    """There is no mean where a repeat gave no value."""
    known = [value for value in values if value is not None]
    mean = statistics.fmean(known) if known == values else None
    return {
        "values": values,
        "mean": mean,
        "std": statistics.stdev(known) if mean is not None and known[1:] else None,
    }
