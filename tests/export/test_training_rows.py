"""Training rows must not be readable from an export, unless the space file asks for a kernel network."""

import json
from pathlib import Path

import keras
import numpy as np
import polars as pl
import pytest
from scipy.spatial.distance import cdist

from hpsearch.models.built_in.kernel.drawn import GROUP_ROWS, _groups, draw_centers
from tests.cli.in_process import succeeding
from tests.export.exports import jobs_in_process

ROWS, COLUMNS = 157, 6


@pytest.fixture
def rows(tmp_path, monkeypatch):
    """The training rows, and as many others. The label is smooth, so that radial units win."""
    monkeypatch.chdir(tmp_path)
    values = np.random.default_rng(0).normal(size=(2 * ROWS, COLUMNS))
    frame = pl.DataFrame(values).with_columns(
        town=np.array(["Oslo", "Lima"] * ROWS),
        person=np.array([f"secret{at}" for at in range(2 * ROWS)]),
        y=np.linalg.norm(values, axis=1),
    )
    frame[:ROWS].write_csv("train.csv")
    frame[ROWS:].write_csv("validation.csv")
    space = {
        "data": {"train": "train.csv", "validation": "validation.csv", "label": "y"},
        "study": {"trials": 2, "workers": 1},
        "export": {"formats": "keras", "retrain_on": "train"},
    }
    (tmp_path / "space.yaml").write_text(json.dumps(space))
    with jobs_in_process():
        yield frame


def distances_to_units(folder, frame):
    """For the training rows and for the others: how near the model's nearest radial unit is to each.

    The units' places are taken from the weights, and the model's own layers say where a row lies.
    """
    model = keras.models.load_model(f"{folder}/model.keras")
    [network] = [
        each
        for each in model.layers
        if isinstance(each, keras.Model) and "centers" in [layer.name for layer in each.layers]
    ]
    encode = keras.Model(model.input, network._inbound_nodes[-1].arguments.args[0])
    locate = keras.Model(network.input, network.get_layer("coordinates").output)
    columns = {name: keras.ops.convert_to_tensor(frame[name].to_list()) for name in model.input}
    points = locate(encode(columns)).numpy()
    centers = network.get_layer("centers").get_weights()[0][:-2].T / -2 + points[:ROWS].mean(axis=0)
    return np.split(cdist(points, centers).min(axis=1), 2)


def test_the_default_export_holds_no_rows(rows):
    done = json.loads(succeeding("run", "space.yaml", "--json")[0])
    assert (done["info"]["holds_training_rows"], done["info"]["vocabularies"]) == (False, {"town": 2})
    assert "holds the training rows" not in succeeding("check", "space.yaml")[0]

    trained, others = distances_to_units(done["model"], rows)
    assert trained.min() > others.min() / 2
    # The groups' means follow the training rows, so those are somewhat nearer. Rows read back would be at 0.
    assert np.median(trained) > 2 / 3 * np.median(others)
    weights = keras.models.load_model(f"{done['model']}/model.keras").get_weights()
    assert not any(ROWS in each.shape for each in weights)
    assert not any(b"secret" in each.read_bytes() for each in Path(done["model"]).rglob("*.*"))


def test_a_kernel_network_by_name_gives_them_back_and_is_said_to(rows):
    named = "--set=space.family=[mlp,trees,kernel]"
    assert "holds the training rows" in succeeding("check", "space.yaml", named)[0]
    assert "It holds the training rows" in succeeding("run", "space.yaml", named)[0]
    trained, others = distances_to_units("runs/space/best", rows)
    assert trained.max() < others.min() / 100
    assert json.loads(Path("runs/space/best/info.json").read_bytes())["holds_training_rows"] is True
    assert "holds the training rows" in Path("runs/space/report.html").read_text("utf-8")


def test_drawn_units_depend_on_no_row_but_through_its_groups_mean_and_spread(monkeypatch):
    """So even the seed does not help: other rows give the very same units."""
    points = np.random.default_rng(0).normal(size=(ROWS, COLUMNS))
    groups, mirrored = _groups(points), points.copy()
    assert min(map(len, groups)) >= GROUP_ROWS and sorted(np.concatenate(groups)) == list(range(ROWS))
    for group in groups:
        mirrored[group] = 2 * points[group].mean(axis=0) - points[group]
    monkeypatch.setattr("hpsearch.models.built_in.kernel.drawn._groups", lambda _: groups)
    drawn = [draw_centers(each, 300, np.random.default_rng(1)) for each in (points, mirrored)]
    np.testing.assert_allclose(*drawn, atol=1e-5)
