"""Telling another program from an edit of the same one."""

import logging
import os
import subprocess
import sys
from argparse import Namespace
from datetime import date
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from pydantic import TypeAdapter
from scipy import sparse

from hpsearch.config.code import CodeName
from hpsearch.config.program import Program

code_of = TypeAdapter(CodeName).validate_python


def closure(data):
    def objective(trial):
        return data

    return objective


def with_argument(trial, data):
    return data


class Objective:
    def __init__(self, data):
        self._data, self.calls, self.scores = data, 0, []

    @cached_property
    def prepared(self):
        return [self._data]

    def __call__(self, trial):
        self.calls += 1
        self.scores.append(len(self.prepared))


BINDINGS = [
    closure,
    Objective,
    lambda data: partial(with_argument, data=data),
    lambda data: Objective(data).__call__,
    lambda data: lambda trial, data=data: data,
]
DATA = [
    lambda n: n,
    lambda n: {"rows": [{f"a{n}", "b"}]},
    lambda n: np.r_[np.zeros(5000), n, np.zeros(5000)],
    lambda n: np.array(["a", None, n], object),
    lambda n: pd.DataFrame({"x": [1.0, n], "y": ["a", None], "z": pd.to_datetime([0, 1])}),
    lambda n: pl.DataFrame({"x": [1.0, 2.0], "y": ["a", str(n)]}),
    lambda n: sparse.eye(3).tocsr() * n,
    lambda n: Namespace(folder=Path(f"data{n}")),
    lambda n: date(2020, 1, n),
    closure,
]


@pytest.mark.parametrize("bind", BINDINGS)
def test_an_object_is_known_by_the_values_that_it_holds(bind):
    for make in DATA:
        one, again, other = (code_of(bind(make(n))).identity for n in (1, 1, 2))
        assert one == again != other and len(one) < 60


def test_without_values_it_is_known_by_its_name():
    assert code_of(closure).identity == "closure"
    assert code_of("somewhere/tune.py:objective").identity == "tune.py:objective"


def test_bookkeeping_makes_no_other_program():
    calls, seen, log, random = 0, [], logging.getLogger("user"), np.random.default_rng()

    def objective(trial):
        nonlocal calls
        calls += 1
        seen.append(random.random())
        log.debug("called")

    for each in (objective, Objective([1, 2])):
        before = code_of(each).identity
        each(None)
        assert code_of(each).identity == before


def test_it_is_the_same_in_every_process():
    program = """
from hpsearch.config.code import _parse
class Rows:
    names = {"a", "b", "c"}
def make(data):
    return lambda trial: data and trial in {"x", "y", "z"}
code = _parse(make([{"p", "q", "r"}, Rows(), object(), make]))
print(code.identity, code.digest(()))
"""
    runs = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    one, other = (subprocess.check_output([sys.executable, "-c", program], env=each) for each in runs)
    assert one == other


@pytest.mark.parametrize(
    "cell",
    [
        "def objective(trial): return [{} for _ in 'ab']",
        "class Mine:\n  def __call__(self, trial): return {}\nobjective = Mine()",
    ],
)
def test_an_edit_of_a_cell_without_source_changes_only_the_digest(cell):
    def run(text):
        exec(text, names := {"__name__": "__notebook__"})
        return code_of(names["objective"])

    one, again, edited = run(cell.format(1)), run("\n\n" + cell.format(1)), run(cell.format(2))
    assert one.digest(()) == again.digest(()) != edited.digest(())
    assert one.identity == edited.identity


def test_an_edit_of_a_helper_or_a_global_value_changes_the_behaviour():
    def behaviour(scale, power):
        cell = (
            f"SCALE = {scale}\ndef score(x): return SCALE * x**{power}\ndef objective(trial): return score(2)"
        )
        exec(cell, names := {"__name__": "__notebook__"})
        return code_of(names["objective"]).behaviour

    assert len({behaviour(1, 1), behaviour(1, 1), behaviour(2, 1), behaviour(1, 2)}) == 3


@pytest.mark.parametrize(
    ("start", "options", "edited", "is_an_edit"),
    [
        ("", "", "src/model.py", True),
        ("sys.path.insert(0, os.path.join(HERE, 'lib', 'nets'))", "", "lib/nets/model.py", True),
        ("LIB = Path(__file__).parent / 'lib'\nsys.path.append(str(LIB))", "", "lib/model.py", True),
        ("print('lib')", "", "lib/model.py", False),
        ("", "--config a.json", "a.json", True),
        ("", "--hparams_file=a.json", "a.json", True),
        ("", "config=a.json", "a.json", True),
        ("", "--config b.json --out a.json", "a.json", False),
        ("", "--save-config a.json", "a.json", False),
    ],
)
def test_which_files_are_part_of_a_command(tmp_path, start, options, edited, is_an_edit):
    (tmp_path / "train.py").write_text(f"{start}\nimport model")
    (file := tmp_path / edited).parent.mkdir(parents=True, exist_ok=True)
    versions = set()
    for text in "12":
        file.write_text(text)
        versions.add(Program.of_command(["python", "train.py", *options.split()], tmp_path).version)
    assert len(versions) == 1 + is_an_edit
