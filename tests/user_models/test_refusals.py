import pytest

from hpsearch.errors import InputError
from hpsearch.run import train_fixed
from hpsearch.spec.loading import load_settings
from hpsearch.trainables.registry import trainable_for
from tests.export.exports import jobs_in_process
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
        ("data.folds=3", "data.folds: this does not work"),
        ("training.distribute_strategy=mirror", "training.distribute_strategy: this does not work"),
        ("training.init_from=runs/old", "training.init_from: this does not work"),
        ("export.ensemble=3", "export.ensemble: this does not work"),
        ("study.sampler=grid", "study.sampler: this does not work"),
        ("objective=[rmse, latency]", "objective: this does not work"),
        ("data.loader=model.py:load", "it describes a table"),
    ],
)
def test_settings_that_cannot_work(setting, message):
    with pytest.raises(InputError, match=message):
        accept({"data": {"train": "a.csv", "label": "y"}, "model": "model.py:build"}, setting)


def test_a_loader_needs_a_model_and_has_no_edge_formats():
    with pytest.raises(InputError, match="Name yours under model"):
        accept({"data": {"loader": "a.py:load"}})
    with pytest.raises(InputError, match="onnx is written only for tables"):
        accept({"data": {"loader": "a.py:load"}, "model": "a.py:b", "export": {"formats": "onnx"}})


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
        (loading(f"{{'train': ({X}, np.zeros(7))}}"), "has 7 labels"),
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


def test_train_is_for_the_built_in_network(tmp_path):
    with pytest.raises(InputError, match=r"Use hp\.Fixed"), jobs_in_process():
        train_fixed(settings_with(tmp_path, GOOD), [])
