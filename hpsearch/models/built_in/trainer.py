"""The built-in network, in a worker."""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from hpsearch.base.errors import RunError
from hpsearch.base.trial import Outcome, Trial, TrialResult
from hpsearch.config.objectives import violation
from hpsearch.models.built_in.family import Family, FamilyFitting, Weights
from hpsearch.models.built_in.mlp.fitting import MlpFitting
from hpsearch.models.built_in.mlp.loops import Loops, loops_for
from hpsearch.models.built_in.mlp.network import build_network
from hpsearch.models.built_in.size import MAX_PARAMETERS, count_parameters, within_work_limit
from hpsearch.models.export.end_to_end import in_full_precision
from hpsearch.models.export.plan import ExportPlan, TrainedNetwork
from hpsearch.models.export.writing import behind_encoding, write_model
from hpsearch.models.keras_trainer import KerasTrainer
from hpsearch.models.settings.config import Config
from hpsearch.networks.driver import Fitting
from hpsearch.networks.snapshot import Retrained
from hpsearch.trials.context import TrialContext


def use_one_thread() -> None:
    with suppress(RuntimeError):  # It is too late once this process has run an operation.
        tf.config.threading.set_intra_op_parallelism_threads(1)


class MlpTrainer(KerasTrainer):
    def __call__(self, context: TrialContext) -> TrialResult:
        """A network that is too large is never built."""
        if not context.config.is_mlp:
            if costs := self.settings.recorded_costs:  # The file has gained them since the trial was drawn.
                return TrialResult(Outcome.RULED_OUT, reason=f"Only an MLP's {costs[0]} can be limited.")
            return super().__call__(context)
        size = count_parameters(context.config, self.dataset.encoding)
        if reason := violation(self.settings.study.constraints, {"parameters": size}):
            return TrialResult(Outcome.RULED_OUT, metrics={"parameters": size}, reason=reason)
        if size > MAX_PARAMETERS:
            raise RunError(f"The network would have {size:,} parameters; the limit is {MAX_PARAMETERS:,}.")
        epochs = within_work_limit(context.config, self.dataset).epochs
        return replace(
            super().__call__(context), epoch_cap=epochs if epochs < context.config.epochs else None
        )

    def fitting(self, context: TrialContext, *, on_all_rows: bool = False) -> Fitting:
        if not context.config.is_mlp:
            family = self._family(context.config, context.seed)
            return FamilyFitting(family, self.settings.recorded_metrics, on_all_rows=on_all_rows)
        config = within_work_limit(context.config, self.dataset)
        return MlpFitting(
            config, self.dataset, context.seed, self.settings, on_all_rows=on_all_rows, loops=self._loops
        )

    def refit(self, trial: Trial, fitted: list[Weights], latest_start: float, deadline: float) -> Retrained:
        """Retrain a trial of another family on all rows, from what its folds have learned."""
        family, metrics = self._family(trial.config, trial.seed), self.settings.recorded_metrics
        fitting = FamilyFitting(family, metrics, on_all_rows=True, fitted=fitted, deadline=deadline)
        return self.retrain(trial, 1, on_all_rows=True, latest_start=latest_start, fitting=fitting)

    @in_full_precision()
    def write(self, plan: ExportPlan, folder: Path) -> dict[str, Any]:
        def build(trained: TrainedNetwork, name: str) -> keras.Model:
            if not trained.config.is_mlp:
                return self._family(trained.config).network(trained.weights, name)
            model = build_network(trained.config, plan.dataset, seed=0, name=name)
            model.set_weights(trained.weights)
            return model

        if plan.test is not None:
            from hpsearch.models.built_in.linear_baseline import linear_scores  # and SciPy

            baseline = linear_scores(plan.metrics, plan.dataset, plan.test)
            plan = replace(plan, info={**plan.info, "test_linear": baseline})
        return write_model(behind_encoding(build, plan), plan, folder)

    def _family(self, config: Config, seed: int = 0) -> Family:
        from hpsearch.models.built_in.families import FAMILIES  # and SciPy, which no MLP needs

        return FAMILIES[config.family.name](config, self.dataset, seed)

    @cached_property
    def _loops(self) -> Loops:
        """Under `multi` this waits for the other ranks, which `write` must not."""
        return loops_for(self.dataset, self.settings.training)
