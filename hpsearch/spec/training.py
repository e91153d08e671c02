"""The `training` and `export` sections."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from hpsearch.errors import SettingError
from hpsearch.metrics import METRICS, canonical_name
from hpsearch.spec.section import LocalPath, OneOrMany, Section, Whole

MetricName = Annotated[
    str, BeforeValidator(canonical_name), WithJsonSchema({"type": "string", "examples": list(METRICS)})
]
FormatName = Literal["keras", "saved_model", "litert", "onnx"]


class TrainingSettings(Section):
    epochs: Annotated[Whole, Field(ge=1)] = 40
    """The most epochs that a trial may run."""
    early_stopping_epochs: Annotated[Whole, Field(ge=0)] = 5
    """Stop after this many epochs with no gain in the objective. 0 turns it off."""
    metrics: Annotated[tuple[MetricName, ...], OneOrMany] = ()
    """Recorded beside the objective."""
    distribute_strategy: Literal["single", "mirror", "multi"] = "single"
    """What trains one trial: one device, every device of a machine, or every host in TF_CONFIG."""
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    """The arithmetic of the hidden layers while they train. Weights and exports are always float32."""
    gradient_accumulation: Annotated[Whole, Field(ge=1)] = 1
    """Compute each batch in this many parts, one after another, to save memory. batch_size is their total."""
    init_from: LocalPath | None = None
    """An earlier export's folder, whose weights every trial starts from."""
    freeze: Annotated[tuple[str, ...], OneOrMany] = ()
    """Layers of `init_from` to hold still, by their names in its weights.txt, or by patterns: hidden_*."""

    @model_validator(mode="after")
    def _check_freeze(self) -> Self:
        if self.freeze and not self.init_from:
            raise SettingError(
                ("freeze",), "only layers that training.init_from gives weights can be frozen."
            )
        return self


class ExportSettings(Section):
    formats: Annotated[tuple[FormatName, ...], OneOrMany] = ("keras", "saved_model")
    """model.keras is always written, since `predict` reads it."""
    retrain_on: Literal["all", "train"] = "all"
    """`all` adds the validation rows. `train` reproduces the trial."""
    ensemble: Annotated[Whole, Field(ge=1, le=100)] = 1
    """Export a weighted average of up to this many trials. Default: 1, or 6 with a built-in space."""

    @property
    def candidates(self) -> int:
        """How many of the best trials an ensemble is chosen from. A weaker one often adds the most."""
        return 1 if self.ensemble == 1 else 3 * self.ensemble
