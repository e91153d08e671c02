"""Free text: its terms, where it is inferred, and the example."""

import json
from pathlib import Path

import keras
import numpy as np
import polars as pl
import pytest

from hpsearch.base.errors import SettingError
from hpsearch.config.loading import load_settings
from hpsearch.models.export.end_to_end import as_tensors
from hpsearch.models.export.model import Model
from hpsearch.models.table_reading import read_table
from hpsearch.models.train import train_fixed
from hpsearch.search.opening import open_study
from hpsearch.tabular.columns.text import Text
from hpsearch.tabular.columns.values import Coded
from hpsearch.tabular.data.inference import Inference
from hpsearch.tabular.data.table import load_table
from tests.cli.in_process import succeeding
from tests.data.tables import feature, load
from tests.export.exports import jobs_in_process

EXAMPLES = Path(__file__).parents[2] / "search_spaces"
TICKETS = pl.read_csv(EXAMPLES / "tickets.csv")


def settings_of(folder, *layers):
    plain = {"data": {"train": TICKETS[:200], "label": "team"}, "objective": "accuracy", "output": folder}
    return load_settings([plain, {"space": {"dropout": 0}}, *layers])[0]


def kinds(table):
    return {each.column: each.kind for each in table.features}


def test_terms_are_words_pairs_and_ngrams():
    terms = list(Text(column="a", ngram_sizes=(4,)).terms("No, É!"))
    assert terms == ["no", "É", "no É", "n o ,  ", "o ,   É", ",   É !"]


@pytest.mark.parametrize("sizes", [(4, 3), (2, 1), ()])
def test_the_layers_find_the_same_terms_in_any_text(sizes):
    random, letters = np.random.default_rng(0), [*"aAb éÉİ東京🙂.'[]\\\t\n\r\v\f\x1f\x85\xa0\u2028", "[UNK]"]
    texts = ["".join(random.choice(letters, size)) for size in [*range(40), 700, 9000]] + ["b " + "a " * 3000]
    terms = sorted({term for text in texts[::2] for term in Text(column="a", ngram_sizes=sizes).terms(text)})
    kind = Text(column="a", ngram_sizes=sizes, vocabulary=terms, row_terms=50)
    raw = {"a": keras.Input((), dtype="string", name="a")}
    served = keras.Model(raw, Text.index_layers([kind], raw))(as_tensors({"a": np.array(texts, object)}))
    np.testing.assert_array_equal(served, kind.indices(Coded.of(texts)))


def test_prose_in_any_script_is_inferred_and_codes_are_not(tmp_path):
    random = np.random.default_rng(0)
    columns = {
        "english": TICKETS["message"][:200].to_list(),
        "chinese": ["".join(random.choice([*"我们的包裹没有到请退款谢"], 12)) for _ in range(200)],
        "key": ["-".join(random.bytes(3).hex() for _ in range(8)) for _ in range(200)],
        "y": random.random(200).tolist(),
    }
    table = load(tmp_path, columns)
    assert kinds(table) == {"chinese": "text", "english": "text"}
    assert "请 退" in feature(table, "chinese").vocabulary


def test_a_study_keeps_the_columns_that_it_began_with(tmp_path):
    old, new = settings_of(tmp_path / "old"), settings_of(tmp_path / "new")
    for settings, uninferred in (old, {"text": "free text"}), (new, {}):
        settings.output.mkdir()
        with open_study(
            settings,
            fingerprint := load_table(settings.data, inference=Inference(uninferred=uninferred)).fingerprint,
        ):
            assert read_table(settings, True).fingerprint == fingerprint
    assert read_table(old, True).left_out["message"].reason == "free text, which this study began without"
    with pytest.raises(SettingError, match='onnx cannot hold free text: "message"'):
        read_table(settings_of(tmp_path / "new", {"export": {"formats": ["onnx"]}}), True)


@pytest.mark.parametrize(
    ("formats", "takes_text", "why"),
    [("litert", True, "litert cannot hold"), ("keras", False, "cannot take")],
)
def test_what_cannot_take_text_leaves_it_out_or_refuses_it(tmp_path, formats, takes_text, why):
    export, listed = {"export": {"formats": formats}}, {"data": {"features": {"text": ["message"]}}}
    assert why in read_table(settings_of(tmp_path, export), takes_text).left_out["message"].reason
    with pytest.raises(SettingError, match=why):
        read_table(settings_of(tmp_path, export, listed), takes_text)


def test_the_example_learns_from_the_text(tmp_path):
    """The commonest class scores 0.3, and the other columns add little."""
    layer = {
        "space": {"hidden_units": [[32, "relu"]], "learning_rate": 0.02, "epochs": 6},
        "output": tmp_path,
    }
    with jobs_in_process():
        info = train_fixed(load_settings([EXAMPLES / "text.yaml", layer])[0], ()).info
    assert info["test"]["accuracy"] > 0.85
    assert info["formats"] == ["keras", "saved_model"]
    misspelt = TICKETS[:2].with_columns(message=pl.Series(["INVOISE: ammount?", "pasword expierd"]))
    assert Model(tmp_path).predict(misspelt)["prediction"].to_list() == ["billing", "account"]


@pytest.mark.slow
def test_the_example_is_searched_and_fine_tuned(tmp_path):
    def accuracy(name, *options):
        words = [
            "run",
            EXAMPLES / "text.yaml",
            "--workers=1",
            "--json",
            "--output",
            tmp_path / name,
            *options,
        ]
        return json.loads(succeeding(*words, "--set=export.formats=[keras]")[0])["info"]["test"]["accuracy"]

    assert accuracy("first", "--trials=1") > 0.85
    TICKETS[300:].write_csv(tmp_path / "later.csv")
    sets = [f"training.init_from={tmp_path / 'first'}", f"data.train={tmp_path / 'later.csv'}"]
    sets += ["training.epochs=1", "space.learning_rate=1e-6"]
    assert accuracy("second", "--trials=1", *(f"--set={each}" for each in sets)) > 0.85
