"""The built-in network, in a worker."""

from functools import cached_property
from pathlib import Path
from typing import Any

from hpsearch.errors import RunError
from hpsearch.export.plan import ExportPlan
from hpsearch.export.serving import Network
from hpsearch.export.writing import behind_encoding, write_model
from hpsearch.spec.objectives import violation
from hpsearch.trainables.context import TrialContext
from hpsearch.trainables.keras_trainer import KerasTrainer
from hpsearch.trainables.mlp.fitting import MlpFitting
from hpsearch.trainables.mlp.loops import Loops
from hpsearch.trainables.mlp.network import build_network
from hpsearch.trainables.mlp.size import MAX_PARAMETERS, count_parameters, within_work_limit
from hpsearch.trial import Outcome, TrialResult


class MlpTrainer(KerasTrainer):
    def __call__(self, context: TrialContext) -> TrialResult:
        """A network that is too large is never built."""
        size = count_parameters(context.config, self.dataset.encoding)
        if reason := violation(self.settings.study.constraints, {"parameters": size}):
            return TrialResult(Outcome.RULED_OUT, metrics={"parameters": size}, reason=reason)
        if size > MAX_PARAMETERS:
            raise RunError(f"The network would have {size:,} parameters; the limit is {MAX_PARAMETERS:,}.")
        return super().__call__(context)

    def fitting(self, context: TrialContext, *, on_all_rows: bool = False) -> MlpFitting:
        config = within_work_limit(context.config, self.dataset)
        return MlpFitting(
            config, self.dataset, context.seed, self.settings, on_all_rows=on_all_rows, loops=self._loops
        )

    def write(self, plan: ExportPlan, folder: Path) -> dict[str, Any]:
        networks = []
        for index, trained in enumerate(plan.networks):
            # No input can be called this: see `export.names`.
            name = "network" if index == 0 else f"network-{index}"
            model = build_network(trained.config, plan.dataset, seed=0, name=name)
            model.set_weights(trained.weights)
            networks.append(Network(model, trained.config.scaling, trained.share))
        return write_model(behind_encoding(networks, plan), plan, folder)

    @cached_property
    def _loops(self) -> Loops:
        """Under `multi` this waits for the other ranks, which `write` must not."""
        return Loops(self.dataset, self.settings.training)
