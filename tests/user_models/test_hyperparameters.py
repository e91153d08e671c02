"""Holds KerasTuner to the private method that `DrawnHyperParameters` overrides."""

from hpsearch.config.dimensions import Choice, Range
from hpsearch.models.keras_tuner.building import DrawnHyperParameters


def recording():
    asked = {}

    def highest(name, dimension, default):
        assert name not in asked
        asked[name] = dimension
        return dimension.at_quantile(1)

    return DrawnHyperParameters(highest), asked


def test_every_kind_is_drawn_under_its_own_name():
    hp, asked = recording()
    with hp.name_scope("block"):
        assert hp.Int("units", 8, 70, step=8) == hp.Int("units", 8, 70, step=8) == 64
    values = [
        hp.Int("width", 1, 100, sampling="log"),
        hp.Int("doubling", 2, 20, step=2, sampling="log"),
        hp.Float("rate", 1e-3, 0.1, step=10, sampling="log"),
        hp.Float("share", 0, 1, step=0.25),
        hp.Choice("kind", ["b", "a"]),
        hp.Boolean("flag"),
        hp.Fixed("size", 3),
    ]
    assert values == [100, 16, 0.1, 1.0, "b", True, 3]
    assert hp.get("block/units") == 64
    assert asked == {
        "block/units": Range(8, 70, step=8),
        "width": Range(1, 100, log=True),
        "doubling": Choice((2, 4, 8, 16)),
        "rate": Choice((0.001, 0.01, 0.1)),
        "share": Range(0.0, 1.0, step=0.25),
        "kind": Choice(("a", "b")),
        "flag": Choice((False, True)),
        "size": Choice((3,)),
    }


def test_an_inactive_parameter_is_not_drawn():
    hp, asked = recording()
    hp.Choice("kind", ["a", "b"])
    with hp.conditional_scope("kind", ["a"]):
        assert hp.Int("units", 1, 4) is None
    with hp.conditional_scope("kind", ["b"]):
        assert hp.Int("units", 5, 9) == 9
    assert hp.Boolean("flag", parent_name="kind", parent_values=["a"]) is None
    assert list(asked) == ["kind", "units"]
