"""{flags}, {overrides}, {config} and defaults, each read back by the parser that it is meant for."""

import argparse
import json
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hpsearch.base.errors import InputError
from hpsearch.base.trial_folder import has_files
from hpsearch.config.free_space import FreeSpace
from hpsearch.search.checking import starts_of
from hpsearch.storage.spaces import digest_with_code
from hpsearch.trials.command.config_file import ConfigFile
from hpsearch.trials.command.spelling import as_override
from hpsearch.trials.command.trainable import Command
from tests.own_code.searches import LOSS, searched, settings_of

TEXTS = st.lists(
    st.sampled_from([*"\\'\",$ {}[]:=#*&é😀\n\x85", "${", "${a}", "no", "null", "1e3", "a", "1"]), max_size=6
).map("".join)
SCALARS = TEXTS | st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
VALUES = SCALARS | st.lists(SCALARS | st.lists(SCALARS, max_size=2) | st.fixed_dictionaries({"k": SCALARS}))
quickly = settings(max_examples=100, derandomize=True, deadline=None, database=None)


def words(folder, command, params):
    space = {name: {"values": [value]} for name, value in params.items()}
    line = Command(settings_of(folder, command=command, objective=LOSS, space=space))._line
    return line.arguments(params, Path("/a,b"), 7)[1:]


def test_argparse_reads_flags_back(tmp_path):
    params = {"bn": True, "amp": False, "dims": [64, -1e-5], "name": "-x y", "shift": -1e-7, "cap": None}
    parser = argparse.ArgumentParser()
    for name in ("--bn", "--amp"):
        parser.add_argument(name, action="store_true")
    parser.add_argument("--dims", nargs="+", type=float)
    for name, kind in (("--name", str), ("--shift", float), ("--cap", int)):
        parser.add_argument(name, type=kind)
    assert vars(parser.parse_args(words(tmp_path, "x {flags}", params))) == params


def test_flags_leave_out_only_what_has_an_option_of_its_own(tmp_path):
    given = words(
        tmp_path, "x {flags} --l-r {l_r:.1f} --run={n}", {"l_r": 0.25, "n": 2, "o": "{trial_dir}/m"}
    )
    assert given == ["--n", "2", "--o", "/a,b/m", "--l-r", "0.2", "--run=2"]


def test_a_parameter_keeps_a_name_that_is_also_a_placeholder(tmp_path):
    assert words(tmp_path, "x {flags} -c={config}", {"flags": "-O2", "config": "a"}) == ["-O2", "-c=a"]


@quickly
@given(VALUES)
def test_hydra_reads_an_override_back(value):
    parser = pytest.importorskip("hydra.core.override_parser.overrides_parser").OverridesParser.create()
    from omegaconf import OmegaConf

    override = parser.parse_override(f"x={as_override(value)}")
    assert not override.is_sweep_override()
    assert repr(OmegaConf.to_container(OmegaConf.create({"x": override.value()}), resolve=True)["x"]) == repr(
        value
    )


def test_words_beside_overrides_are_quoted_but_not_variables(tmp_path):
    given = words(tmp_path, "env A={m} x {overrides} +opt.m={m} dir={trial_dir}/x", {"m": "a,b", "n": None})
    assert given == ["A=a,b", "x", "n=null", "+opt.m='a,b'", "dir='/a,b/x'"]


def test_an_assignment_is_left_out_of_a_trial_that_lacks_its_value(tmp_path):
    space = {"optimizer": {"adam": {}, "sgd": {"momentum": [0.5, 0.9]}}}
    command = "echo loss=1 optimizer={optimizer} optimizer.momentum={momentum}"
    searched(tmp_path, command=command, objective=LOSS, space=space, study={"sampler": "grid"})
    assert sorted(log.read_text().split()[1:] for log in tmp_path.rglob("output.log")) == [
        ["optimizer=adam"],
        ["optimizer=sgd", "optimizer.momentum=0.5"],
        ["optimizer=sgd", "optimizer.momentum=0.9"],
    ]


YAML = """\
# é, and a comment
base: &base {rate: 1e-3, flag: no, deep: {a: 1, b: 010}}
lr: &lr 0.1  # stays
peak: *lr
empty:
layers:
- 1
- width: 2
note: |
  two
  lines
alias: *base
heir:
  <<: *base
  own: 1
a.b: 3
last:
"""
PLACES = ["lr", "empty", "layers", "layers.0", "layers.1.width", "note", "alias.deep.a", "heir.rate", "last"]


@quickly
@given(st.sampled_from([*PLACES, "heir.deep.a", "heir.own", "alias"]), VALUES)
def test_a_yaml_copy_differs_in_that_value_alone(name, value):
    config = ConfigFile(Path("c.yaml"), YAML)
    expected = inner = json.loads(json.dumps(yaml.safe_load(YAML)))
    *parents, key = config.paths[name]
    for parent in parents:
        inner = inner[parent]
    inner[key] = value
    expected["peak"] = expected["lr"]
    copy = config.with_values({name: value})
    assert json.dumps(yaml.safe_load(copy), sort_keys=True) == json.dumps(expected, sort_keys=True)
    assert "# é, and a comment" in copy and "# stays" in copy


def test_toml_and_json_copies_keep_the_rest():
    values = {"t.lr": 1e-5, "t.dims": [1, 2], "t.cap": None}
    copy = ConfigFile(Path("c.toml"), "# why\n[t]\nlr = 1\ndims = []\ncap = 3\nx = 'y'\n").with_values(values)
    assert tomllib.loads(copy) == {"t": {"lr": 1e-5, "dims": [1, 2], "x": "y"}} and "# why" in copy
    copy = ConfigFile(Path("c.json"), '{"t": {"lr": 1, "dims": [], "cap": 3}, "x": 1}').with_values(values)
    assert json.loads(copy) == {"t": {"lr": 1e-5, "dims": [1, 2], "cap": None}, "x": 1}


def with_config(folder, space, command="cat {config}", text="net: {enc: {lr: 1}, dec: {lr: 2}}\n"):
    (folder / "c.yaml").write_text(text)
    return {"command": command, "config": folder / "c.yaml", "objective": LOSS, "space": space}


@pytest.mark.parametrize(
    ("space", "command", "problem"),
    [
        (
            {"net.enc.rl": [1, 2]},
            "cat {config} {flags}",
            'c.yaml has no "net.enc.rl". Did you mean "net.enc.lr"',
        ),
        ({"lr": [1, 2]}, "cat {config}", 'Did you mean "net.enc.lr"'),
        ({"net.enc.lr": [1, 2]}, "cat c.yaml", "never given it"),
        ({"net.enc.lr": [1, 2], "net.enc": 1}, "cat {config}", "a part of net.enc"),
        ({"a": ["???", "b"]}, "cat {config} {overrides}", "missing value"),
        ({"a": [1, 2]}, "sh -c 'cat {config} {flags}'", "a word by itself"),
    ],
)
def test_what_cannot_be_passed_is_refused(tmp_path, space, command, problem):
    with pytest.raises(InputError, match=problem):
        searched(tmp_path, **with_config(tmp_path, space, command))


def test_a_mapping_of_mappings_is_a_group_if_the_config_has_its_paths(tmp_path):
    both = {"enc": {"lr": [1, 2]}, "dec": {"lr": [3, 4]}}
    space = settings_of(tmp_path, **with_config(tmp_path, {"net": both, "other": both})).space
    assert list(space.dimensions()) == ["net.dec.lr", "net.enc.lr", "other", "other.enc.lr", "other.dec.lr"]
    assert FreeSpace.from_stored(space.model_dump(mode="json")).readings() == space.readings()


def test_the_config_is_part_of_the_version_but_its_password_is_not(tmp_path):
    texts = ["a: 1\npassword: first-one", "a: 1\npassword: second-one", "a: 2\npassword: first-one"]
    one, same, other = (
        Command(settings_of(tmp_path, **with_config(tmp_path, {}, text=text))).program().version
        for text in texts
    )
    assert one == same != other


def test_defaults_run_first_and_the_copy_stays_out_of_best(tmp_path):
    space = {"loss": {"min": 0.5, "max": 9.0, "default": 0.5}}
    keys = with_config(tmp_path, space, text="loss: 3\napi_key: very-secret-1\n")
    searched(tmp_path, export=True, **keys)
    [first] = (tmp_path / "out").glob("trials/*/0")
    assert (first / "output.log").read_text() == "loss: 0.5\napi_key: very-secret-1\n"
    assert not has_files(first)
    best = [path.read_text() for path in (tmp_path / "out/best").iterdir()]
    assert best and not any("very-secret-1" in text for text in best)


@pytest.mark.parametrize("load", ["OmegaConf.load", "yaml.safe_load"])
def test_a_copy_is_escaped_only_for_omegaconf(tmp_path, load):
    (tmp_path / "train.py").write_text(f"{load}(path)")
    keys = with_config(tmp_path, {"a": "${b}"}, [sys.executable, tmp_path / "train.py", "{config}"], "a: 1")
    copy = yaml.safe_load(Command(settings_of(tmp_path, **keys))._line.config_text({"a": "${b}"}, tmp_path))
    assert copy["a"] == ("\\${b}" if load == "OmegaConf.load" else "${b}")


def test_defaults_are_one_start_and_no_part_of_the_digest():
    def space(default):
        rate = {"min": 0.1, "max": 1.0} | default(0.3)
        return FreeSpace.model_validate(
            {
                "net": {"dims": {"values": [[1], [2, 3]]} | default([2, 3]), "free": [1, 2]},
                "cap": {"values": [None, 1]} | default(None),
                "opt": {"sgd": {"rate": rate}, "adam": {"rate": rate}},
            }
        )

    written, bare = space(lambda value: {"default": value}), space(lambda _: {})
    assert starts_of(written) == [{"cap": None, "net.dims": "[2, 3]", "opt": "sgd", "opt.sgd.rate": 0.3}]
    assert digest_with_code(written, None) == digest_with_code(bare, None) and not bare.starts()


@pytest.mark.parametrize(
    "written",
    [{"min": 1, "max": 4, "default": 5}, {"min": 1, "max": 4, "default": 1.5}, {"values": [1], "default": 2}],
)
def test_a_default_outside_the_space_is_refused(tmp_path, written):
    with pytest.raises(InputError, match=r"space\.a\.default: .* is outside the space"):
        settings_of(tmp_path, command="x {a}", objective=LOSS, space={"a": written})
