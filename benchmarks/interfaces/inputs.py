"""The inputs of one size, in the working folder. Each is made when a case first needs it."""

import json
import shutil
from functools import cached_property
from pathlib import Path

from benchmarks.interfaces.case import PROGRAMS, Cost, command, program
from benchmarks.reading import write_table

FEW_ROWS = 2_000
LOSS = {"name": "loss", "direction": "minimize"}


def space_file(name: str, **keys: object) -> str:
    Path(file := f"{name}.json").write_text(json.dumps({"output": name, **keys}))
    return file


class Inputs:
    """A search usually has 50 trials, and a table 12,000 rows."""

    def __init__(self, is_large: bool) -> None:
        self.is_large = is_large
        self.trials, self.rows = (500, 120_000) if is_large else (20, FEW_ROWS)
        for name in ("objective", "train", "networks"):  # A search takes note of the files beside its code.
            shutil.copy(PROGRAMS / f"{name}.py", ".")

    @cached_property
    def optuna_search(self) -> Cost:
        """It leaves its study in `optuna.db`."""
        return program("with_optuna", "search", self.trials)

    @cached_property
    def command_search(self) -> Cost:
        """It leaves its study in `commands`."""
        space = {"x": {"min": -10.0, "max": 10.0}, "n": {"min": 0, "max": 9}}
        study = {"trials": self.trials, "workers": 1}
        keys = {"command": "echo n={n} loss={x}", "objective": LOSS, "space": space, "study": study}
        return command("run", space_file("commands", **keys))

    @cached_property
    def table(self) -> str:
        write_table(Path("table.csv"), self.rows)
        return "table.csv"

    @cached_property
    def table_space(self) -> str:
        return space_file("table", data={"train": self.table, "label": "y"}, study={"trials": 3})

    @cached_property
    def table_search(self) -> Cost:
        """It leaves its model in `table/best`."""
        return command("run", self.table_space)

    @cached_property
    def lightgbm_fit(self) -> Cost:
        """It leaves its model in `lightgbm.txt`."""
        return program("with_lightgbm", "fit", self.table)

    @cached_property
    def sklearn_fit(self) -> Cost:
        """It leaves `estimator.pickle`."""
        return program("with_estimator", self.table)

    @property
    def study(self) -> str:
        """The folder of a finished one. Optuna's is there too."""
        _ = self.command_search, self.optuna_search
        return "commands"

    @cached_property
    def model(self) -> str:
        """The folder of an exported one, which was trained on few rows. LightGBM's is there too."""
        _ = self.lightgbm_fit
        if not self.is_large:
            _ = self.table_search
            return "table/best"
        command("run", self.table_space, f"--set=data.train={self.first_rows(FEW_ROWS)}", "--output=few")
        return "few/best"

    def first_rows(self, count: int) -> str:
        lines = Path(self.table).read_text().splitlines(keepends=True)
        Path(file := f"first-{count}.csv").write_text("".join(lines[: count + 1]))
        return file
