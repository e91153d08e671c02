"""hpsearch-core is hpsearch with fewer dependencies. `.ci/core` installs it and searches with it."""

import tomllib
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

from hpsearch.base import distribution
from hpsearch.base.errors import missing_extra

ROOT = Path(__file__).parents[2]
FOLDERS = (ROOT, ROOT / "packaging/core")
WHOLE, CORE = (tomllib.loads((each / "pyproject.toml").read_text("utf-8"))["project"] for each in FOLDERS)


def versions(requirements):
    return {(each.name.removesuffix("-core"), each.specifier) for each in map(Requirement, requirements)}


def test_both_ask_for_the_same_versions():
    for key in ("version", "requires-python", "scripts"):
        assert CORE[key] == WHOLE[key]
    assert set(CORE["dependencies"]) < set(WHOLE["dependencies"])
    for extra, requirements in CORE["optional-dependencies"].items():
        assert versions(requirements) <= versions(WHOLE["optional-dependencies"][extra])


def test_both_wheels_hold_the_same_files():
    whole, core = (
        {file.distribution_path for file in WheelBuilder(str(each)).recurse_included_files()}
        for each in FOLDERS
    )
    assert whole == core >= {"hpsearch/space.schema.json", "hpsearch/search/samplers/sobol.txt"}
    assert all(path.startswith("hpsearch/") and not path.endswith(".pyc") for path in whole)


@pytest.mark.parametrize(
    ("name", "target"), [("hpsearch", ".[ray]"), ("hpsearch-core", "hpsearch-core[ray]")]
)
def test_a_missing_extra_is_named_for_what_is_installed(monkeypatch, name, target):
    monkeypatch.setattr(distribution, "own_name", lambda: name)
    assert str(missing_extra("ray", "ray", "--ray")).endswith(f'pip install "{target}"')
