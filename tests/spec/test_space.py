import pytest

from hpsearch.base.errors import InputError
from hpsearch.config.dimensions import Range, fixed
from hpsearch.config.loading import load_settings
from hpsearch.models.built_in.default_spaces import default_space
from hpsearch.models.built_in.trainable import complete
from hpsearch.models.settings.space import Space
from hpsearch.search.checking import check_study, starts_of

DATA = {"data": {"train": "a.csv", "label": "y"}}
SPACE = {
    "hidden_units": {"layers": {"min": 1, "max": 3}, "units": [16, 32]},
    "optimizer": {"Adam": {"beta_2": [0.95, 0.999]}, "SGD": {"momentum": {"min": 0, "max": 0.9}}},
}


def builtin(*layers, sets=(), task="regression", rows=10_000):
    written, _ = load_settings([DATA, *layers], sets)
    settings = complete(written, task, rows, default_space(written, task, rows))
    check_study(settings)
    return settings


def test_only_active_searched_parameters_are_drawn():
    answers = {"layers": 2, "units_0": 16, "units_1": 32, "optimizer": "SGD", "optimizer.SGD.momentum": 0.5}
    space = Space.model_validate(SPACE)
    assert space.sample(lambda name, _: answers[name]) == answers
    config = space.configure(answers)
    assert (config.hidden_units, config.optimizer.settings) == (
        ((16, "relu"), (32, "relu")),
        {"momentum": 0.5},
    )


def test_two_whole_ends_make_an_integer_range():
    space = Space.model_validate({"l1": {"min": 0, "max": 2}, "l2": {"min": 0, "max": 2, "step": 0.5}})
    assert (space.l1.is_integer, space.l2.is_integer) == (True, False)


@pytest.mark.parametrize(
    "written", [SPACE, {"hidden_units": {"values": [[64], [[8, "elu"], 4], []]}}], ids=str
)
def test_a_space_survives_being_stored(written):
    space = Space.model_validate(written)
    assert Space.model_validate(space.model_dump(mode="json")).model_dump() == space.model_dump()


def test_the_order_of_choices_does_not_matter():
    assert Space(optimizer=["SGD", "adam"]) == Space(optimizer=["Adam", "SGD"])


def test_the_builtin_space_follows_the_rows_and_the_time():
    usual, small = builtin(), builtin(rows=500)
    hurried = builtin({"study": {"timeout": "1m"}}, rows=1_000_000)
    assert (usual.data.folds, small.data.folds) == (None, 5)
    assert (usual.space.heads.values, hurried.space.heads) == ((1, 4, 8), fixed(1))
    assert (usual.export.ensemble, len(usual.space.starts())) == (6, 17)
    assert builtin({"data": {"validation": 0.3}}, rows=500).data.folds is None
    assert "label_smoothing" in builtin({"objective": "f1"}, task="binary").space.dimensions()


def test_the_builtin_space_can_be_named_and_overridden():
    named = builtin({"space": {"preset": "light", "hidden_units": [32], "dropout": {"min": 0.5, "max": 0.6}}})
    assert (named.space.heads, named.space.dropout) == (fixed(1), Range(0.5, 0.6))
    assert builtin({"space": "light"}, {"training": {"epochs": 3}}).space.epochs == fixed(3)
    assert builtin(sets=["space.dropout=0"]).space.schedule == fixed("cosine")


RATE = {"min": 1e-4, "max": 0.1, "log": True, "default": 0.003}


@pytest.mark.parametrize(
    ("written", "first"),
    [
        ({"learning_rate": RATE, "dropout": [0, 0.1]}, {"learning_rate": 0.003}),
        ({"optimizer": {"values": ["Adam", "SGD"], "default": "sgd"}}, {"optimizer": "SGD"}),
        (
            {"optimizer": {"Adam": {}, "SGD": {"momentum": {"values": [0, 0.9], "default": 0.9}}}},
            {"optimizer": "SGD", "optimizer.SGD.momentum": 0.9},
        ),
        (
            {
                "optimizer": {
                    "Adam": {},
                    "SGD": {"momentum": {"values": [0, 1], "default": 1}},
                    "default": "Adam",
                }
            },
            {"optimizer": "Adam"},
        ),
        ({"hidden_units": {"values": [[8], [16, 8]], "default": [16, 8]}}, {"hidden_units": "16-8"}),
        (
            {
                "hidden_units": {
                    "layers": {"min": 1, "max": 3, "default": 2},
                    "units": {"values": [8, 16], "default": 8},
                }
            },
            {"layers": 2, "units_0": 8, "units_1": 8},
        ),
        ({"family": ["mlp", "trees"], "learning_rate": RATE}, {"family": "mlp", "learning_rate": 0.003}),
        ({"preset": "light", "learning_rate": RATE}, {"learning_rate": 0.003}),
        (
            {"preset": "light", "family": {"values": ["mlp", "trees"], "default": "trees"}},
            {"family": "trees"},
        ),
    ],
)
def test_defaults_are_the_first_trial_and_what_train_takes(written, first):
    space = builtin({"space": written}).space
    assert starts_of(space)[0] == first and '"default"' not in space.model_dump_json()
    alone, _ = load_settings([DATA, {"space": written}])[0].space.without_searched()
    assert first.items() <= alone.spell_out({}).items()


def test_defaults_leave_the_methods_as_they_are_and_must_lie_in_the_space():
    assert builtin({"space": {"learning_rate": RATE}}).default_methods()["sampler"] == "auto"
    layered = builtin({"space": {"learning_rate": RATE}}, {"space": {"learning_rate": {"default": 0.01}}})
    assert layered.space.defaults() == {"learning_rate": 0.01}
    with pytest.raises(InputError, match=r"learning_rate\.default: 0\.5 is outside the space: a number from"):
        builtin({"space": {"learning_rate": RATE | {"default": 0.5}}})
    with pytest.raises(InputError, match="learning_rate: a range needs both min and max"):
        builtin(sets=["space.learning_rate.default=0.01"])


def test_a_written_space_means_what_it_says():
    settings = builtin({"space": {"dropout": 0.1}})
    assert (settings.space.dimensions(), settings.export.ensemble, settings.space.starts()) == ({}, 1, ())


@pytest.mark.parametrize(
    "layer",
    [
        {"space": {"preset": "auto", "dropout": 0}},
        {"training": {"epochs": 3}},
        {"export": {"ensemble": 1}},
        {"study": {"pruner": "asha"}},
        {"objective": "val_loss"},
    ],
    ids=str,
)
def test_a_file_that_speaks_of_one_network_gets_no_other_family(layer):
    assert set(builtin().space.family.values) == {"mlp", "radial", "sparse", "trees"}
    assert builtin(layer).space.family == fixed("mlp")


def test_families_that_are_named_get_the_builtin_ranges_and_starts():
    space = builtin(sets=["space.family=[mlp,trees,kernel]"]).space
    assert space.dimensions()["family.kernel.prior"] == Range(0.25, 8, log=True)
    assert [each["family"] for each in space.starts()[:3]] == ["mlp", "kernel", "trees"]
    own = builtin({"space": {"preset": "auto", "family": {"mlp": {}, "kernel": {"prior": [1, 2]}}}}).space
    assert [name for name in own.dimensions() if "kernel" in name] == ["family.kernel.prior"]


def test_a_family_draws_only_its_own_parameters():
    space = Space.model_validate(SPACE | {"family": {"mlp": {}, "trees": {"depth": [3, 4]}}})
    answers = {"family": "trees", "family.trees.depth": 4}
    assert space.sample(lambda name, _: answers[name]) == answers
    assert space.with_implied({"layers": 1}) == {"layers": 1, "family": "mlp"}
