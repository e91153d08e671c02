"""The serving model encodes the columns of a kind together."""

import keras
import numpy as np
import pytest

from hpsearch.models.export.encoding_layers import EncodedColumns
from hpsearch.models.export.end_to_end import as_tensors
from hpsearch.models.export.names import input_names
from hpsearch.tabular.columns.registry import KINDS
from hpsearch.tabular.columns.scaling import AffineScaling
from hpsearch.tabular.data.encoding import Encoding
from hpsearch.tabular.data.transform import encode_inputs
from hpsearch.tabular.tasks.regression import Regression

MEASURED = [
    {"kind": "datetime", "periods": (675, 4725), "flags_missing": True},
    {"kind": "numeric"},
    {"kind": "datetime"},
    {"kind": "numeric", "flags_missing": True},
    {"kind": "datetime", "periods": (675,)},
]
TEXTS = [
    {"kind": "ordinal", "vocabulary": ("a", "b", "c"), "flags_missing": True},
    {"kind": "one_hot", "vocabulary": ("c", "a")},
    {"kind": "embedding", "vocabulary": ("b",), "aliases": {"c": "b"}},
]


def encoder(kinds):
    features = tuple(KINDS[kind["kind"]](column=f"c{at}", **kind) for at, kind in enumerate(kinds))
    count = sum(len(feature.measure_names) for feature in features)
    scaling = AffineScaling(center=np.linspace(0, 1, count).tolist(), spread=range(1, count + 1))
    encoding = Encoding(features=features, scalings={"robust": scaling}, label=Regression(column="y"))
    columns = {
        each.column: keras.Input((), dtype="string" if each.is_text else "float32", name=each.column)
        for each in features
    }
    return encoding, keras.Model(columns, EncodedColumns(columns, encoding).network_inputs("robust"))


@pytest.mark.parametrize(
    ("kinds", "per_column"), [(MEASURED, 1), (TEXTS, 3)], ids=["numbers and dates", "texts"]
)
def test_a_column_adds_its_input_and_at_most_a_lookup(kinds, per_column):
    narrow, wide = (len(encoder(kinds * copies)[1].operations) for copies in (2, 10))
    assert wide - narrow == 8 * len(kinds) * per_column


def test_kinds_in_any_order_are_encoded_as_in_training():
    random = np.random.default_rng(0)
    encoding, model = encoder(random.permutation((MEASURED + TEXTS) * 3))
    inputs = {
        feature.column: random.choice(np.array(["a", "b", "c", "", "new"], object), 40)
        if feature.is_text
        else random.choice(
            [*random.uniform(0, 5e4 if feature.kind == "datetime" else 9, 9), np.nan], 40
        ).astype("f4")
        for feature in encoding.features
    }
    numbers, categories = encode_inputs(inputs, encoding, "robust")
    served = model(as_tensors(inputs))
    np.testing.assert_allclose(served["numbers"], numbers, atol=1e-5)
    np.testing.assert_array_equal(served["categories"], categories)


def test_columns_with_one_stem_are_numbered_around_the_names_that_are_taken():
    features = tuple(KINDS["numeric"](column=name) for name in ("一", "二", "Column_3", "三", "四"))
    encoding = Encoding(features=features, scalings={}, label=Regression(column="y"))
    assert list(input_names(encoding).values()) == ["column", "column_2", "Column_3", "column_4", "column_5"]
