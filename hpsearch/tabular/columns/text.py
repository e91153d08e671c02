"""Columns of free text, each a set of terms: words, pairs of words and character n-grams.

The terms are those of Keras's `TextVectorization`, which knows letter case and punctuation in ASCII only.
"""

from __future__ import annotations

import string
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from hpsearch.base.objective import Array
from hpsearch.tabular.columns.base import ColumnKind, Fitted, IndexInput, LeftOut, Tensors
from hpsearch.tabular.columns.categories import LEAST_ROWS
from hpsearch.tabular.columns.values import Cells, Content, Values, texts_and_codes
from hpsearch.tabular.metrics import Tensor

if TYPE_CHECKING:
    import polars as pl

MAX_TERMS = 40_000
MAX_ROW_TERMS = 256

_FITTED_TEXTS = 20_000
_WORD_SIZES, _WORDS_READ = (1, 2), 2048
_NGRAMS_READ = 512
_WORDS_THAT_SUFFICE = 25
"""In longer texts, character n-grams add more noise than the misspelt words that they make up for."""
_LEAST_SIZE = 16
_DROPOUT = 0.5
_SCALE = 1.0
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
"""A character of a script that puts no spaces between words."""


class Text(ColumnKind, frozen=True):
    """Free text, as a weighted sum of learned vectors of its words and character n-grams."""

    kind: str = "text"
    ngram_sizes: tuple[int, ...] = (4, 3)
    row_terms: int = 1
    """How many of a text's terms are kept: the rarest, as the vocabulary starts with the commonest."""

    is_text = True
    refusing_formats = ("litert", "onnx")
    least_rows: ClassVar[int] = 2
    """That have a term, for it to be in the vocabulary."""

    @classmethod
    def fit(cls, cells: Cells, rows: Array, content: Content | None) -> Fitted | LeftOut | None:
        if content not in (None, "text"):
            return None
        values = cells.texts()
        repeats = values[rows].counts() * (values.texts != "").to_numpy()
        places = np.flatnonzero(repeats)[:: np.count_nonzero(repeats) // _FITTED_TEXTS + 1]
        texts = values.texts.gather(places)
        is_unspaced = 2 * texts.str.count_matches(_UNSPACED).sum() > texts.str.len_chars().sum()
        if content and not _is_prose(texts, is_unspaced):
            return None
        is_long = np.median(texts.str.count_matches(r"\S+").to_list() or 0) >= _WORDS_THAT_SUFFICE
        feature = cls(column=cells.name, ngram_sizes=(2, 1) if is_unspaced else () if is_long else (4, 3))
        counts: Counter[str] = Counter()
        for text, repeat in zip(texts, repeats[places].tolist(), strict=True):
            counts.update(dict.fromkeys(feature.terms(text), repeat))
        # NumPy would drop a final NUL from a term, on its way into the lookup layer.
        usable = [term for term, count in counts.items() if count >= cls.least_rows and "\0" not in term]
        if content and not usable:
            return None
        vocabulary = sorted(usable, key=lambda term: (-counts[term], term))[:MAX_TERMS] or ["a"]
        known = set(vocabulary)
        some = texts.gather_every(len(texts) // 1000 + 1)
        lengths = [len(known.intersection(feature.terms(text))) for text in some]
        row_terms = int(np.clip(np.quantile(lengths or [0], 0.95), 1, MAX_ROW_TERMS))
        update = {"vocabulary": tuple(vocabulary), "row_terms": row_terms}
        return Fitted(feature.model_copy(update=update), values)

    def terms(self, text: str) -> Iterator[str]:
        lower = text.encode().lower()
        words = [word.decode() for word in lower.translate(None, string.punctuation.encode()).split()]
        return chain(
            islice(_ngrams(words, _WORD_SIZES), _WORDS_READ),
            islice(_ngrams(lower.decode(), self.ngram_sizes), _NGRAMS_READ),
        )

    def read(self, cells: Cells) -> Values:
        return cells.texts()

    def after(self, earlier: ColumnKind) -> ColumnKind:
        """New terms come after the earlier ones, whose places set their weights."""
        if not isinstance(earlier, Text):
            return self
        merged = tuple(dict.fromkeys([*earlier.vocabulary, *self.vocabulary]))
        return earlier.model_copy(update={"vocabulary": merged, "row_terms": self.row_terms})

    @property
    def categories(self) -> tuple[str, ...]:
        return ()

    @property
    def description(self) -> str:
        return f"{self.kind}, {len(self.vocabulary):,} terms"

    @property
    def measure_names(self) -> Sequence[Hashable]:
        return []

    @property
    def index_count(self) -> int:
        return self.row_terms

    def indices(self, values: Values) -> Array:
        """A term's is 1 + its place in the vocabulary. They fall along a row, which is filled up with 0."""
        index_of = {term: index for index, term in enumerate(self.vocabulary, 1)}
        texts, codes = texts_and_codes(values)
        codes, places = np.unique(codes, return_inverse=True)
        matrix = np.zeros((len(codes), self.row_terms), np.int32)
        for row, text in zip(matrix, texts[codes], strict=True):
            found = sorted(filter(None, set(map(index_of.get, self.terms(text)))), reverse=True)
            row[: len(found)] = found[: self.row_terms]
        return matrix[places]

    @staticmethod
    def index_layers(features: Sequence[Text], raw: Tensors) -> Tensor:
        from keras import layers, ops

        matrices = []
        for feature in features:
            text = raw[feature.column]
            tokenizers = [
                layers.TextVectorization(
                    standardize=standardize,
                    split=split,
                    ngrams=sizes,
                    output_sequence_length=length,
                    vocabulary=list(feature.vocabulary),
                    name=f"{split}-{text.name}",
                )
                for standardize, split, sizes, length in (
                    ("lower_and_strip_punctuation", "whitespace", _WORD_SIZES, _WORDS_READ),
                    ("lower", "character", feature.ngram_sizes, _NGRAMS_READ),
                )
                if sizes
            ]
            found = ops.cast(ops.concatenate([each(text) for each in tokenizers], axis=1), "int32")
            # The layer's 0 is padding, and its 1 an unknown term.
            found = ops.pad(ops.sort(ops.maximum(ops.subtract(found, 1), 0), axis=1), ((0, 0), (1, 0)))
            distinct = ops.where(ops.equal(found[:, 1:], found[:, :-1]), 0, found[:, 1:])
            matrices.append(ops.top_k(distinct, feature.row_terms)[0])
        return ops.concatenate(matrices, axis=1)

    @staticmethod
    def embed(inputs: Sequence[IndexInput], matrix: Tensor, size: int, seeds: Iterator[int]) -> list[Tensor]:
        """A linear map of the text's TF-IDF vector, without that long vector ever being made."""
        from keras import initializers, layers, ops

        vectors = []
        for each in inputs:
            indices = matrix[:, each.place : each.place + each.feature.index_count]
            # By Zipf's law, the logarithm of a term's rank is its inverse document frequency.
            weights = ops.log1p(ops.cast(indices, "float32"))
            length = ops.sqrt(ops.sum(ops.square(weights), axis=1, keepdims=True))
            weights = ops.divide(weights, ops.maximum(length, 0.1)) * _SCALE
            weights = layers.Dropout(_DROPOUT, seed=next(seeds), name=f"dropout_of_{each.name}")(weights)
            table = layers.Embedding(
                len(each.feature.vocabulary) + 1,
                max(size, _LEAST_SIZE),
                embeddings_initializer=initializers.RandomUniform(-0.01, 0.01, seed=next(seeds)),
                name=f"embedding_{each.name}",
            )
            vectors.append(ops.einsum("bt,btd->bd", weights, table(indices)))
        return vectors

    def vector_names(self, size: int) -> Sequence[Hashable]:
        return range(max(size, _LEAST_SIZE))

    def parameter_count(self, size: int) -> int:
        return (len(self.vocabulary) + 1) * max(size, _LEAST_SIZE)


class ShortText(Text, frozen=True):
    """Loosely typed names or titles, read as text is. A rare term is not kept, as a rare category is not."""

    kind: str = "short_text"

    least_rows = LEAST_ROWS

    @classmethod
    def fit(cls, cells: Cells, rows: Array, content: Content | None) -> Fitted | LeftOut | None:
        """Inferring it takes the labels: see `data/pieces.py`."""
        return None if content else super().fit(cells, rows, None)


def _ngrams(tokens: Sequence[str], sizes: Sequence[int]) -> Iterator[str]:
    for size in sizes:
        yield from map(" ".join, zip(*(tokens[start:] for start in range(size)), strict=False))


def _is_prose(texts: pl.Series, is_unspaced: bool) -> bool:
    """Not codes, and not a few phrases."""
    words = texts.str.count_matches(_UNSPACED if is_unspaced else r"\S*\p{L}{2}\S*").to_numpy()
    return len(texts) > 5 and bool(words.mean() >= 5)
