"""The `training` and `export` sections."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator

from hpsearch.base.errors import SettingError, did_you_mean
from hpsearch.base.objective import canonical_name
from hpsearch.config.section import LocalPath, OneOrMany, Section, Whole
from hpsearch.tabular.metrics import METRICS
from hpsearch.tabular.tasks.base import OutputOptions
from hpsearch.tabular.tasks.thresholds import MAXIMISED, Threshold

MetricName = Annotated[
    str, BeforeValidator(canonical_name), WithJsonSchema({"type": "string", "examples": list(METRICS)})
]
FormatName = Literal["auto", "keras", "saved_model", "litert", "onnx"]


def _is_share(given: Any) -> bool:
    return isinstance(given, int | float) and not isinstance(given, bool) and 0 < given <= 1


def _threshold(given: Any) -> Threshold:
    if _is_share(given) and given < 1:
        return float(given)
    if isinstance(given, str):
        if (name := given.lower()) in ("precision", "recall"):
            raise ValueError(f"give the least {name} to reach, such as {{{name}: 0.9}}.")
        if name not in MAXIMISED:
            raise ValueError(f'no threshold maximises "{given}". {did_you_mean(given, MAXIMISED)}')
        return name
    if isinstance(given, dict) and list(given) in (["precision"], ["recall"]):
        [(goal, least)] = given.items()
        if not _is_share(least):
            raise SettingError((goal,), f"expected a share above 0 and up to 1, such as 0.9; got {least!r}.")
        return {goal: float(least)}
    raise ValueError(
        f"expected a probability between 0 and 1, a metric such as f1, or one of {{recall: 0.9}} and "
        f"{{precision: 0.9}}; got {given!r}."
    )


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
    formats: Annotated[tuple[FormatName, ...], OneOrMany] = ("auto",)
    """auto is keras and saved_model, and litert where that can hold the model. keras is always written."""
    retrain_on: Literal["all", "train"] = "all"
    """`all` adds the validation rows. `train` reproduces the trial."""
    ensemble: Annotated[Whole, Field(ge=1, le=100)] = 1
    """Export a weighted average of up to this many trials. Default: 1, or 6 to 12 with a built-in space."""
    threshold: Annotated[Threshold, PlainValidator(_threshold, json_schema_input_type=Threshold)] | None = (
        None
    )
    """The probability from which the positive class is predicted: a number, a metric to maximise on held-out
    rows, or the least {recall: ...} or {precision: ...} to reach there."""
    calibrate: bool = True
    """Rescale the probabilities of classes on held-out rows, where that clearly lowers their log loss."""
    intervals: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Add `lower` and `upper`, between which this share of labels lies, such as 0.9."""

    @property
    def required_formats(self) -> list[str]:
        """The export is incomplete without any of these."""
        named = [name for name in self.formats if name != "auto"]
        return list(dict.fromkeys(["keras", "saved_model", *named])) if "auto" in self.formats else [*named]

    @property
    def outputs(self) -> OutputOptions:
        return OutputOptions(self.threshold, self.intervals, self.calibrate)

    @property
    def candidates(self) -> int:
        """How many of the best trials an ensemble is chosen from. A weaker one often adds the most."""
        return 1 if self.ensemble == 1 else min(3 * self.ensemble, self.ensemble + 12)
