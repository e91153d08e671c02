from pathlib import Path

import pytest

from hpsearch.base.errors import InputError
from hpsearch.config.dimensions import Range, fixed
from hpsearch.config.loading import load_settings
from hpsearch.models.built_in.default_spaces import default_space
from hpsearch.models.built_in.trainable import complete
from hpsearch.models.settings.fixed_params import read_fixed_params

DATA = "data: {train: a.csv, label: y}\n"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(*texts, sets=(), task="regression"):
    paths = [Path(f"{name}.yaml") for name in ("space", "second")[: len(texts)]]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    settings, origins = load_settings(paths, sets)
    with origins.locating():
        return complete(settings, task, 10_000, default_space(settings, task, 10_000))


def test_defaults():
    settings = load(DATA + "space: {}", task="binary")
    assert (settings.study.name, settings.objective) == ("space", "log_loss")
    assert settings.output == Path("runs/space").resolve()
    assert (settings.space.loss, settings.space.dimensions()) == (fixed("BinaryCrossentropy"), {})


def test_scalars_are_yaml_1_2():
    settings = load("data: {train: a.csv, label: no, drop: [007, on, 2020]}\nspace: {learning_rate: 1e-3}")
    assert (settings.data.label, settings.data.drop) == ("no", ("007", "on", "2020"))
    assert settings.space.learning_rate == fixed(0.001)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_from_windows_editors(encoding):
    assert load("data:\r\n  train: a.csv\r\n  label: Größe\r\n".encode(encoding)).data.label == "Größe"


def test_no_break_spaces_from_a_web_page():
    assert load("data:\n\xa0\xa0train:\xa0a.csv\n\xa0 label: a\xa0b").data.label == "a\xa0b"


def test_paths_follow_their_file_or_the_working_folder(tmp_path):
    Path("inner").mkdir()
    Path("inner/space.yaml").write_text(DATA + "output: here")
    settings, _ = load_settings(["inner/space.yaml"], ["data.test=b.csv"])
    assert (settings.data.train, settings.data.test) == ((f"{tmp_path}/inner/a.csv",), (f"{tmp_path}/b.csv",))
    assert settings.output == tmp_path / "inner/here"


def test_layers_merge_sections_and_replace_choices():
    settings = load(
        DATA + "space: {learning_rate: {min: 0.1, max: 0.2, log: true}, optimizer: {Adam: {}}, l2: [0, 1]}",
        "space: {learning_rate: {max: 0.5}, optimizer: {SGD: , RMSprop: }, l2: {values: [2]}}",
        sets=["space.optimizer.SGD.momentum=[0, 0.9]", "study.timeout=1h30m"],
    )
    assert settings.space.learning_rate == Range(0.1, 0.5, log=True)
    assert list(settings.space.dimensions()) == ["optimizer", "optimizer.SGD.momentum", "learning_rate"]
    assert (settings.space.l2, settings.study.timeout) == (fixed(2), 5400)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "space:\n  optimizer:\n  - SGD\n  - Adamm",
            '5: space.optimizer: "Adamm" is not an optimizer. Did you',
        ),
        ("space:\n  loss: MeanSquareError", '3: space.loss: .* Did you mean "MeanSquaredError"'),
        ("space:\n  loss: BinaryCrossentropy", "3: space.loss: .* does not fit a regression label"),
        ("trainig: {}", '2: trainig: unknown key. Did you mean "training"'),
        ("study:\n  seed: 1\n  seed: 2", "4: study.seed: repeated key. It was first set at space.yaml:3"),
        ("objective: rsme", '2: objective: .* Did you mean "rmse"'),
        ("objective: auc", "2: objective: .* does not fit"),
        ("objective: [latency]", "2: objective: name a metric"),
        ("objective: val_loss\nspace: {loss: [mse, mae]}", "2: objective: .* several losses compete"),
        ("space:\n  l2: {min: 2, max: 1}", "3: space.l2: min .* is above max"),
        ("space:\n  l2: {min: 0, max: 1, log: true}", "3: space.l2: a log range must start above 0"),
        ("space:\n  l2: {min: 0, max: 1, step: 0.3}", "3: space.l2: steps of 0.3"),
        ("space:\n  l2: {min: 0, mx: 1}", '3: space.l2.mx: unknown key. Did you mean "max"'),
        ("space:\n  batch_size: [32, 0.5]", "3: space.batch_size: expected a whole number"),
        ("space:\n  optimizer: {Adam: {momentum: 1}}", "3: space.optimizer.Adam.momentum: unknown key"),
        ("space:\n  hidden_units: [[64], [32, 16]]", "3: space.hidden_units: .* write {values:"),
        ("training: {epochs: true}", "2: training.epochs: expected a number"),
        ("training: {freeze: a}", "2: training.freeze: only layers that training.init_from"),
        ("study: {timeout: soon}", "2: study.timeout: .* not a duration"),
        ("study: {constraints: {params: {max: 1}}}", '2: study.constraints.params: .* mean "parameters"'),
        ("study:\n\tseed: 1", "3: not valid YAML: .* Indent with spaces"),
        ("output: !!python/object/apply:os.getcwd []", "2: the YAML tag .* is not allowed"),
        ("output: " + "[" * 500 + "]" * 500, "2: nested deeper"),
        ("output: &a [*a]", "2: nested deeper"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(25)),
            r"\d+: expands to more than",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes_name_their_file_and_line(text, message):
    with pytest.raises(InputError, match=rf"^space\.yaml:{message}"):
        load(DATA + text)


def test_mistakes_in_later_layers_point_there():
    with pytest.raises(InputError, match=r"^second\.yaml:1: training\.epochs"):
        load(DATA + "training: {epochs: 1}", "training: {epochs: 0}")
    with pytest.raises(InputError, match=r"^--set: training\.epochs"):
        load(DATA + "training: {epochs: 1}", sets=["training.epochs=x"])
    with pytest.raises(InputError, match=r"^space\.yaml:1: data\.label: this key is required"):
        load("data: {train: a.csv}")
    with pytest.raises(InputError, match="larger than the limit"):
        load("#" * 1_000_001)


def test_vertex_ai_parameters():
    Path("space.yaml").write_text(DATA + "space: {dropout: [0, 0.5], l2: 0.1}")
    Path("params.json").write_text(
        '{"batch_size": 100, "epochs": 2, "loss_fn": "MeanAbsoluteError", "optimizer": "Adamax",\n'
        '"learning_rate": 1e-2, "metrics": ["RootMeanSquaredError"], "distribute_strategy": "single",\n'
        '"hidden_units": [[64, "relu"], [32, "elu"]], "early_stopping_epochs": 3}'
    )
    settings, _ = load_settings(["space.yaml", read_fixed_params(Path("params.json"))])
    space, searched = settings.space.without_searched()
    config = space.configure({})
    assert (config.hidden_units, config.loss.name) == (((64, "relu"), (32, "elu")), "MeanAbsoluteError")
    assert (config.epochs, config.l2, config.dropout, searched) == (2, 0.1, 0, ["dropout"])
    assert (settings.training.metrics, settings.training.early_stopping_epochs) == (("rmse",), 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "written",
    [
        {"data": {"label": ["a", "b"]}},
        {"data": {"class_weight": {"yes": 2}, "header": 2, "stream": True}},
        {"export": {"threshold": {"recall": 0.9}}},
        {"objective": ["mae", {"name": "profit", "direction": "maximize"}]},
    ],
)
def test_settings_are_stored_without_warnings(written):
    settings, _ = load_settings([{"data": {"train": "rows.csv", "label": "y"}}, written])
    stored = settings.model_dump(mode="json")
    assert stored["data"]["label"] == written.get("data", {}).get("label", "y")
