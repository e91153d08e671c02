"""Everything that the release let users name is still there. Additions are free."""

import json
from pathlib import Path

import pytest

import hpsearch
from tests.cli import in_process
from tests.release.interface import python_names, space_keys

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text("utf-8"))


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_takes_its_released_flags(command):
    # Flags are parsed before --help is answered. One that began to take a value would swallow the next.
    words = [word for flag in RELEASED["commands"][command] for word in flag.split()]
    out, _ = in_process.succeeding(command, *words, "--help")
    assert "Usage" in out
    assert in_process.hpsearch(command, "--never-released", "--help")[0] == 2


def test_a_space_file_takes_its_released_keys_and_values():
    assert set(RELEASED["space_keys"]) - set(space_keys()) == set()


@pytest.mark.parametrize("name", RELEASED["python"])
def test_a_python_name_is_called_as_it_was(name):
    then, now = RELEASED["python"][name], python_names()[name]
    if then is not None:
        positional = [each for each in then if "POSITIONAL" in each]
        assert now[: len(positional)] == positional
        assert set(then) <= set(now)
        assert [each for each in now if each not in then and "=" not in each and " VAR_" not in each] == []


def test_errors_and_warnings_are_caught_as_they_were():
    assert issubclass(hpsearch.InputError, hpsearch.HpsearchError)
    assert issubclass(hpsearch.RunError, hpsearch.HpsearchError)
    assert issubclass(hpsearch.HpsearchError, Exception)
    assert issubclass(hpsearch.DataWarning, UserWarning)
