"""Reading and steering a finished study."""

from benchmarks.interfaces.case import Cost, Row, case, command, program, python
from benchmarks.interfaces.inputs import Inputs

SUBCOMMANDS = {
    "status": (),
    "trials": (),
    "show": (),
    "logs": (3,),
    "report": (),
    "add": ("x=1.5",),
    "stop": (),
    "discard": (3,),
}


def _beside_optuna(inputs: Inputs, ours: Cost) -> Row:
    return Row(f"{inputs.trials} trials", ours, "Optuna lists its trials", program("with_optuna", "list"))


@case("open-study")
def open_study(inputs: Inputs) -> Row:
    """The best trial and the frame of all trials, from Python."""
    code = f"import hpsearch; study = hpsearch.open_study({inputs.study!r}); print(study.best, study.trials)"
    return _beside_optuna(inputs, python("-c", code))


def _register(name: str, arguments: tuple[object, ...]) -> None:
    def subcommand(inputs: Inputs) -> Row:
        return _beside_optuna(inputs, command(name, inputs.study, *arguments))

    subcommand.__doc__ = f"`hpsearch {name}`."
    case(name)(subcommand)


for each in SUBCOMMANDS.items():
    _register(*each)
