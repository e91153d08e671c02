"""Columns of categories. A category's index is 1 + its place in the vocabulary, or 0 if rare or unseen."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hpsearch.base.errors import SettingError, quoted
from hpsearch.base.objective import Array
from hpsearch.tabular.columns.base import IDENTIFIER, ColumnKind, Fitted, IndexInput, LeftOut, Tensors
from hpsearch.tabular.columns.drift import Drift
from hpsearch.tabular.columns.spellings import (
    BOOLEAN_ALIASES,
    BOOLEANS,
    NO_VALUE,
    TRUTH,
    has_lone_truth,
    in_natural_order,
    is_boolean,
    is_no_value,
    unused_token,
)
from hpsearch.tabular.columns.values import Cells, Coded, Content, Values, texts_and_codes
from hpsearch.tabular.metrics import Tensor

if TYPE_CHECKING:
    import polars as pl

INFERRED_ONE_HOT = 32
MAX_ONE_HOT = 2000
MAX_VOCABULARY = 50_000
LEAST_ROWS = 5
"""A rarer category is treated as unseen, unless the table is tiny."""


class Categories(ColumnKind, frozen=True):
    is_text = True

    @classmethod
    def fit(cls, cells: Cells, rows: Array, content: Content | None) -> Fitted | LeftOut | None:
        """Where no kind was declared, `Ordinal` chooses among all three."""
        if content and (content != "text" or cls is not Ordinal):
            return None
        values = cells.texts()
        aliases = cells.respellings
        counts = values[rows].counts()
        seen = values.texts.filter(counts > 0)
        is_flag = len(seen) < 50 and is_boolean(seen.to_list())
        if is_flag and has_lone_truth(seen.to_list()):
            is_flag, cells.found_lone_truth = cells.lone_truth_is_boolean, True
        if is_flag:
            plain = {
                text: BOOLEANS[TRUTH[text.lower()]] if text.lower() in TRUTH else "" for text in values.texts
            }
            aliases = BOOLEAN_ALIASES | plain | {written: plain[text] for written, text in aliases.items()}
            values = values.respelled(list(plain.values()))
            counts = values[rows].counts()
        is_known = (values.texts != "").to_numpy()
        least = 1 if len(rows) < 50 else 2 if len(rows) < 200 else LEAST_ROWS
        if content and (
            reason := _why_useless(values.texts.filter(is_known), counts[is_known], least, len(rows))
        ):
            return LeftOut(reason)

        if len(seen) <= MAX_ONE_HOT and not is_flag:
            alike = seen.filter(seen.str.to_lowercase().is_duplicated()).sort(descending=True).to_list()
            if alike:
                pair = [text for text in alike if text.lower() == alike[0].lower()]
                cells.notes.append(
                    f"{quoted(cells.name)} has categories that differ in letter case only, such as "
                    f"{' and '.join(map(quoted, pair[:2]))}. They are kept apart."
                )

        if (kind := cls) is Ordinal and (is_flag or not content):
            named = values.texts.filter((counts > 0) & is_known)
            vocabulary = list(BOOLEANS) if is_flag else in_natural_order(named.to_list())
        else:
            kept = min(int((counts >= least).sum()), MAX_VOCABULARY)
            vocabulary = values.texts.gather(np.argsort(-counts, kind="stable")[:kept]).to_list()
            kind = cls if not content else OneHot if kept <= INFERRED_ONE_HOT else Embedding
        feature = kind(
            column=cells.name,
            vocabulary=tuple(vocabulary) or ("",),  # a lookup layer needs an entry
            aliases=_aliases(aliases, vocabulary, values),
            flags_missing=kind is Ordinal and bool(counts[~is_known].any()),
        )
        if len(vocabulary) > (limit := MAX_ONE_HOT if kind is OneHot else MAX_VOCABULARY):
            problem = (
                f"{quoted(cells.name)} has {len(vocabulary):,} categories, more than the limit of {limit:,}."
            )
            raise SettingError(("data", "features", feature.kind), f"{problem} List it under embedding.")
        return Fitted(feature, values)

    def read(self, cells: Cells) -> Values:
        values = cells.texts()
        if not self._is_boolean:
            return values
        plain = [BOOLEANS[TRUTH[text.lower()]] if text.lower() in TRUTH else text for text in values.texts]
        return values.respelled(plain)

    @property
    def _is_boolean(self) -> bool:
        return 0 < len(self.vocabulary) <= 3 and set(self.vocabulary) <= {*BOOLEANS, ""}

    def check_new(self, values: Values) -> list[Drift]:
        """Mostly unknown categories are a sign of another spelling, or of the wrong column."""
        assert isinstance(values, Coded)
        drifts, rows = super().check_new(values), len(values)
        is_known = values.texts.is_in([*self.vocabulary, *self.aliases]).to_numpy()
        counts = values.counts() * ~(is_known | self._are_gaps(values.texts))
        if count := int(counts.sum()):
            problem = "has a category that was rare or unseen in training"
            example = quoted(values.texts[int((counts > 0).argmax())])
            drifts.append(Drift(self.column, problem, count, rows, example, is_notable=count > rows / 2))
        return drifts

    def is_missing(self, values: Values) -> Array:
        assert isinstance(values, Coded)
        return np.asarray(self._are_gaps(values.texts)[values.codes])

    def _are_gaps(self, texts: pl.Series) -> Array:
        if self._is_boolean and set(BOOLEANS) <= set(self.vocabulary):
            return np.array([text.lower() in NO_VALUE for text in texts.to_list()], bool)
        return np.asarray((texts == "").to_numpy())

    def after(self, earlier: ColumnKind) -> ColumnKind:
        """New categories come after the earlier ones."""
        if not isinstance(earlier, Categories):
            return self
        merged = {
            "vocabulary": tuple(dict.fromkeys([*earlier.vocabulary, *self.vocabulary])),
            "aliases": earlier.aliases | self.aliases,
            "flags_missing": self.flags_missing or (earlier.flags_missing and not self.index_count),
        }
        # One-hot or embedding is chosen by the vocabulary's size, which must not cost the learned weights.
        return (earlier if self.index_count and earlier.index_count else self).model_copy(update=merged)

    @property
    def description(self) -> str:
        return f"{self.kind}, {len(self.vocabulary):,} categories"

    @property
    def measure_names(self) -> Sequence[Hashable]:
        return [] if self.index_count else ["value"]

    @property
    def index_count(self) -> int:
        return 1

    @property
    def index_of(self) -> dict[str, int]:
        indices = {word: index + 1 for index, word in enumerate(self.vocabulary)}
        return indices | {
            alias: indices[word] for alias, word in self.aliases.items() if alias not in indices
        }

    def indices(self, values: Values) -> Array:
        index_of, (texts, codes) = self.index_of, texts_and_codes(values)
        of_text = np.array([index_of.get(text, 0) for text in texts], np.int32)
        return np.asarray(of_text.take(codes)[:, None])

    @staticmethod
    def index_layers(features: Sequence[Categories], raw: Tensors) -> Tensor:
        from keras import layers, ops

        lookups, tables = [], []
        for feature in features:
            text, indices = raw[feature.column], feature.index_of
            words, token = list(indices), unused_token(indices)
            lookup = layers.StringLookup(vocabulary=words, oov_token=token, name=f"lookup-{text.name}")
            # LiteRT loses the rank of a lookup, and then takes a batch of one row for a scalar.
            lookups.append(ops.reshape(lookup(text), (-1,)))
            tables.append([0, *indices.values()])
        found = ops.cast(ops.stack(lookups, axis=1), "int32")
        if not any(feature.aliases for feature in features):
            return found
        starts = np.cumsum([0, *map(len, tables[:-1])], dtype=np.int32)
        # Keras would add a vector as a bias, which LiteRT cannot do for integers.
        return ops.take(np.concatenate(tables, dtype=np.int32), ops.add(found, starts[None]), axis=0)


class Ordinal(Categories, frozen=True):
    """Categories, each as its index in sorted order."""

    kind: str = "ordinal"

    @property
    def index_count(self) -> int:
        return 0

    def floats(self, values: Values) -> Array:
        """The place in the vocabulary; missing if it is not there."""
        indices = self.indices(values)[:, 0].astype(np.float32)
        return np.where(indices, indices - 1, np.float32(np.nan))

    @staticmethod
    def measure_layers(features: Sequence[Categories], raw: Tensors) -> tuple[Tensor, Tensor]:
        from keras import ops

        indices = ops.cast(Categories.index_layers(features, raw), "float32")
        return ops.subtract(indices, 1.0), ops.minimum(indices, 1.0)


class OneHot(Categories, frozen=True):
    """Categories, one input each."""

    kind: str = "one_hot"

    @staticmethod
    def embed(inputs: Sequence[IndexInput], matrix: Tensor, size: int, seeds: Iterator[int]) -> list[Tensor]:
        from keras import ops

        # Index 0 (rare or unseen) has no slot, so it never meets a weight that training did not touch.
        slots = [(each.place, at + 1) for each in inputs for at in range(len(each.feature.vocabulary))]
        places, indices = np.array(slots, np.int32).T.copy()
        # TensorFlow copies rows whole but columns number by number, which takes four times as long.
        repeated = ops.transpose(ops.take(ops.transpose(matrix), places, axis=0))
        return [ops.cast(ops.equal(repeated, indices), "float32")]

    def vector_names(self, size: int) -> Sequence[Hashable]:
        return self.vocabulary


class Embedding(Categories, frozen=True):
    """Categories, each as a learned vector."""

    kind: str = "embedding"

    @staticmethod
    def embed(inputs: Sequence[IndexInput], matrix: Tensor, size: int, seeds: Iterator[int]) -> list[Tensor]:
        from keras import initializers, layers

        vectors = []
        for each in inputs:
            rows, start = len(each.feature.vocabulary) + 1, initializers.RandomUniform(seed=next(seeds))
            table = layers.Embedding(rows, size, embeddings_initializer=start, name=f"embedding_{each.name}")
            vectors.append(table(matrix[:, each.place]))
        return vectors

    def vector_names(self, size: int) -> Sequence[Hashable]:
        return range(size)

    def parameter_count(self, size: int) -> int:
        return (len(self.vocabulary) + 1) * size


def _why_useless(texts: pl.Series, counts: Array, least: int, rows: int) -> str | None:
    texts, counts = texts.filter(counts > 0), counts[counts > 0]
    known = int(counts.sum())
    if not known:
        return "empty"
    if len(texts) == 1 and known == rows:
        return "constant"
    if len(texts) > 5 and np.median(counts) < max(least, 2):
        is_written = ~is_no_value(texts, ()).to_numpy()
        words = texts.head(1000).str.count_matches(r"\p{L}{2,}").to_numpy()
        if len(texts) > counts[is_written].sum() / 10 and words.mean() >= 5:
            return "free text"
    if counts[counts >= max(least, 2)].sum() < known / 10 and known >= 5:
        return IDENTIFIER
    return None if counts.max() >= least else "nearly empty"


def _aliases(spellings: dict[str, str], vocabulary: list[str], values: Coded) -> dict[str, str]:
    entries = set(vocabulary)
    # A spreadsheet that opens a file of codes saves it without their leading zeros.
    stripped = {
        text.lstrip("0") or "0": text for text in vocabulary if text.startswith("0") and text.isdecimal()
    }
    distinct = set(values.texts.filter(values.texts.is_in(list(stripped)))) if stripped else set()
    spellings = {short: text for short, text in stripped.items() if short not in distinct} | spellings
    return {alias: text for alias, text in spellings.items() if text in entries and alias not in entries}
