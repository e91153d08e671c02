import pytest

from hpsearch.base.errors import InputError
from hpsearch.config.loading import load_settings
from hpsearch.trials.base import trainable_for
from tests.study.searching import trials_of
from tests.user_models.running import run, settings_with

GOOD = """
def model(hp):
    model = keras.Sequential([layers.Dense(1)])
    model.compile("sgd", "mse")
    return model
"""
X = "np.zeros((8, 2))"
DATASET = f"tf.data.Dataset.from_tensor_slices(({X}, np.arange(8.0)))"


def accept(tree, *sets):
    trainable_for(load_settings([tree], sets)[0])


def loading(returned):
    return f"{GOOD}\ndef load():\n    return {returned}"


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model=model.py", "model: expected a Python file and a name in it"),
        ("space.dropout=0.1", "space.dropout: model.py:build declares what is searched"),
        ("space=full", "space.preset: model.py:build declares"),
        ("training.init_from=runs/old", "training.init_from: this does not work"),
        ("data.loader=model.py:load", "it describes a table"),
    ],
)
def test_settings_that_cannot_work(setting, message):
    with pytest.raises(InputError, match=message):
        accept({"data": {"train": "a.csv", "label": "y"}, "model": "model.py:build"}, setting)


def test_a_loader_needs_a_model():
    with pytest.raises(InputError, match="Name yours under model"):
        accept({"data": {"loader": "a.py:load"}})


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def modle(hp): pass", 'has no "model". Did you mean "modle"'),
        ("import missing_package", r"mine.py:3: ModuleNotFoundError"),
        ("model = 3", "expected a HyperModel or a function"),
        ("def model(hp): 1 / 0", r"mine.py:3: ZeroDivisionError"),
        ("def model(hp): pass", "must return a keras.Model"),
        ("def model(hp): return keras.Sequential([layers.Dense(1)])", "must compile"),
        (GOOD.replace("Dense(1)", "Dense(2)"), "needs 1 output, but the model gives 2"),
        (GOOD.replace("[layers", "[keras.Input((99,)), layers"), r"cannot take rows of shape \(13,\)"),
        (loading(f"{X}, {X}"), "it returned a tuple"),
        (loading(f"{{'train': ({X}, {X}), 'valid': None}}"), 'Did you mean "validation"'),
        (loading(f"{{'train': ({X}, np.zeros(7))}}"), "has 8 inputs, 7 labels"),
        (loading(f"{{'train': ({X}, np.ones(8), -np.ones(8))}}"), "none negative"),
        (loading(f"{{'train': ({X}, np.ones(8)), 'validation': ({X},)}}"), "the same inputs and labels"),
        (loading(f"{{'train': ({X}, ['a'] * 8)}}"), "must be finite numbers"),
        (loading(f"{{'train': {DATASET}}}"), r"Add .batch"),
        (loading(f"{{'train': {DATASET}.batch(2)}}"), "cannot be split"),
        (loading(f"{{'train': {DATASET}.batch(2).repeat()}}"), "repeats for ever"),
    ],
    ids=lambda given: given[-30:],
)
def test_a_mistake_in_the_code_costs_no_trial(tmp_path, code, message):
    settings = settings_with(tmp_path, code)
    with pytest.raises(InputError, match=message):
        run(settings)
    assert trials_of(settings) == []


SEVERAL = loading(f"{{'train': ({X}, [np.zeros(8), np.ones(8)])}}")
SHUFFLED = loading(f"dict.fromkeys(['train', 'validation'], {DATASET}.shuffle(8).batch(2))")
UNDIVIDED = f"""{GOOD}
class model(keras_tuner.HyperModel):
    build = staticmethod(model)

    def fit(self, hp, model, x, y):
        model(x)
"""
MINE = {"name": "val_mea", "direction": "minimize"}


@pytest.mark.parametrize(
    ("code", "layer", "message"),
    [
        (GOOD.replace('"mse"', '"mse", metrics=["mae"]'), {"objective": MINE}, 'Did you mean "val_mae"'),
        (GOOD, {"objective": MINE, "export": {"ensemble": 2}}, "an average has no val_mea"),
        (SEVERAL, {"objective": "mae"}, "mae needs one array of labels"),
        (SHUFFLED, {"export": {"ensemble": 2}}, "while validation is shuffled"),
        (SHUFFLED, {"data": {"folds": 2}}, "cannot be split into folds"),
        (UNDIVIDED, {"training": {"distribute_strategy": "mirror"}}, "the whole batch on every device"),
    ],
    ids=lambda given: given if isinstance(given, str) and len(given) < 40 else "",
)
def test_what_the_model_cannot_do_costs_no_trial(tmp_path, code, layer, message):
    settings = settings_with(tmp_path, code, layer)
    with pytest.raises(InputError, match=message):
        run(settings)
    assert trials_of(settings) == []
