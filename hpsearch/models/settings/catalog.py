"""The optimizers, losses and other named parts that a space can choose from, with their settings."""

from hpsearch.config.rules import Flag, Name, Number, Rule
from hpsearch.tabular.tasks.registry import TASKS

POSITIVE = Number(above=0)
NOT_NEGATIVE = Number(at_least=0)
FRACTION = Number(at_least=0, below=1)

_MOMENTS: dict[str, Rule] = {"beta_1": FRACTION, "beta_2": FRACTION, "epsilon": POSITIVE}
_MOMENTUM = Number(at_least=0, at_most=1)

ADAMW_WEIGHT_DECAY = 0.004
"""Where the space gives none. It is Keras's default."""

OPTIMIZER = Name(
    "an optimizer",
    {
        "Adam": _MOMENTS | {"amsgrad": Flag()},
        "AdamW": _MOMENTS | {"amsgrad": Flag(), "weight_decay": NOT_NEGATIVE},
        "Adadelta": {"rho": FRACTION, "epsilon": POSITIVE},
        "Adamax": _MOMENTS,
        "Adagrad": {"initial_accumulator_value": NOT_NEGATIVE, "epsilon": POSITIVE},
        "Ftrl": {
            "learning_rate_power": Number(at_most=0),
            "initial_accumulator_value": NOT_NEGATIVE,
            "l1_regularization_strength": NOT_NEGATIVE,
            "l2_regularization_strength": NOT_NEGATIVE,
            "l2_shrinkage_regularization_strength": NOT_NEGATIVE,
            "beta": NOT_NEGATIVE,
        },
        "RMSprop": {"rho": FRACTION, "momentum": _MOMENTUM, "epsilon": POSITIVE, "centered": Flag()},
        "SGD": {"momentum": _MOMENTUM, "nesterov": Flag()},
    },
)

LOSS = Name(
    "a loss",
    {name: {} for task in TASKS.values() for name in task.losses} | {"Huber": {"delta": POSITIVE}},
    aliases={
        "mse": "MeanSquaredError",
        "mae": "MeanAbsoluteError",
        "mape": "MeanAbsolutePercentageError",
        "msle": "MeanSquaredLogarithmicError",
    },
)

_ACTIVATIONS = "relu elu selu gelu silu mish leaky_relu tanh sigmoid softplus softsign linear"
ACTIVATION = Name("an activation", {name: {} for name in _ACTIVATIONS.split()}, aliases={"swish": "silu"})

SCALING = Name("a scaling", {"robust": {}, "standard": {}, "quantile": {}, "steady": {}})
NORMALIZATION = Name("a normalization", {"none": {}, "batch": {}, "layer": {}})

EMBEDDING_SIZE = Number(at_least=1, at_most=1024, whole=True)
NUMERIC_EMBEDDING = Name(
    "a numeric embedding",
    {
        "none": {},
        "piecewise_linear": {"bins": Number(at_least=2, at_most=512, whole=True), "size": EMBEDDING_SIZE},
        "periodic": {
            "frequencies": Number(at_least=1, at_most=512, whole=True),
            "sigma": POSITIVE,
            "size": EMBEDDING_SIZE,
        },
    },
)

MLP, KERNEL, TREES = "mlp", "kernel", "trees"
_DISTANCE: dict[str, Rule] = {
    "criterion": Name("a criterion", {"leave_one_out": {}, "likelihood": {}}),
    "steps": Number(at_least=0, at_most=10_000, whole=True),
    "prior": NOT_NEGATIVE,
    "mixing": Number(at_least=0, at_most=10),
    "smooth": Flag(),
}
FAMILY = Name(
    "a family of models",
    {
        MLP: {},
        KERNEL: _DISTANCE,
        "radial": _DISTANCE | {"units_per_row": Number(above=0, at_most=100)},
        "sparse": {"focus": Number(at_least=0, at_most=4), "category_scale": POSITIVE},
        TREES: {
            "depth": Number(at_least=1, at_most=16, whole=True),
            "leaves": Number(at_least=2, at_most=1024, whole=True),
            "leaf_rows": Number(at_least=2, at_most=10**6, whole=True),
            "random_cuts": Flag(),
            "learning_rate": Number(above=0, at_most=1),
            "columns": Number(above=0, at_most=1),
            "l2": POSITIVE,
        },
    },
)

_SHRINKS_TO = Number(above=0, at_most=1)
SCHEDULE = Name(
    "a schedule",
    {
        "constant": {},
        "cosine": {"final": FRACTION},
        "exponential": {"final": _SHRINKS_TO},
        "inverse_sqrt": {"final": _SHRINKS_TO},
        "step": {"drops": Number(at_least=1, whole=True), "factor": _SHRINKS_TO},
    },
)
