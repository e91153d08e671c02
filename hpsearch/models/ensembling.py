"""Which trials are averaged into the export, judged on validation rows alone."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from hpsearch.base.objective import Array, as_cost
from hpsearch.base.trial import Outcome
from hpsearch.config.objectives import violation
from hpsearch.models.export.ensemble import choose_ensemble
from hpsearch.models.settings.model import ModelSettings
from hpsearch.trials.base import Candidate, JobContext, Rivals, Selection

Score = Callable[[Array, Sequence[str]], dict[str, float]]


def with_ensemble(
    settings: ModelSettings, score: Score, job: JobContext, single: Selection, rivals: Rivals
) -> Selection:
    objective, top = settings.objective, _best_of_each_family(settings, rivals)
    if not top[1:]:
        return single

    def cost(predictions: Array) -> float:
        return as_cost(objective, score(predictions, [objective])[objective])

    candidates = {
        each.record.number: each for each in _with_snapshots(job, rivals, top, settings.export.ensemble)
    }
    predictions = {number: each.snapshot.predictions for number, each in candidates.items() if each.snapshot}
    if not predictions:
        return single
    # Fine-tuning starts from a member of the usual family, so there must be one.
    usual = [n for n in predictions if not settings.space.family_of(candidates[n].record.params)]
    shares = choose_ensemble(predictions, cost, settings.export.ensemble, one_of=usual)
    average: Any = sum(share * predictions[number] for number, share in shares.items())
    is_no_better = len(shares) == 1 or cost(average) >= as_cost(objective, single.winner.record.value or 0)
    if is_no_better and not (usual and settings.space.family_of(single.winner.record.params)):
        job.notice("No average of trials beats the best one on the validation rows, so it is exported alone.")
        return single
    validation = score(average, settings.recorded_metrics)
    if reason := violation(settings.study.constraints, validation):
        job.notice(f"The best trial is exported alone, since for the average of trials {reason}")
        return single
    members = [replace(candidates[number], share=share) for number, share in shares.items()]
    return replace(single, members=members, validation=validation)


def _with_snapshots(job: JobContext, rivals: Rivals, top: list[Candidate], size: int) -> list[Candidate]:
    """Trains again those of the very best that ran elsewhere, since their predictions are not stored."""
    # Under a timeout, most of what is left is meant for retraining.
    affordable, best = (job.deadline - time.time()) / 3, top[:size]
    missing = [each for each in best if each.snapshot is None and (each.record.seconds or 0) < affordable]
    if missing:
        job.notice(f"Reproducing {len(missing)} trials whose checkpoints are not on this machine.")
    reproduced = [
        replace(each, snapshot=result.snapshot)
        for each, result in zip(missing, rivals.run_again([(each, 0) for each in missing]), strict=True)
        if result.snapshot and result.outcome != Outcome.INTERRUPTED
    ]
    return [each for each in top if each.snapshot] + reproduced


def _best_of_each_family(settings: ModelSettings, rivals: Rivals) -> list[Candidate]:
    """From the best. A family whose trials are all worse alone often adds the most to an average."""
    top, taken = [], Counter[str]()
    for record in rivals.records:
        family = settings.space.family_of(record.params)
        if taken[family] < settings.export.candidates and (candidate := rivals.candidate(record)):
            top.append(candidate)
            taken[family] += 1
    return top
