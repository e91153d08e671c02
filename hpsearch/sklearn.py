"""scikit-learn estimators whose `fit` is a whole search."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from hpsearch.base.errors import InputError, counted, missing_extra
from hpsearch.config.kinds import require_packages

try:
    require_packages("data")
except InputError as error:
    raise ImportError(str(error)) from None

import polars as pl

from hpsearch.api import SpaceLike, run
from hpsearch.base.objective import Array
from hpsearch.models.export.model import Model
from hpsearch.models.export.native_logs import without_native_logs
from hpsearch.tabular.data.readers.part import is_unnamed, name_key
from hpsearch.tabular.data.rows import MIN_ROWS

try:
    from scipy.sparse import issparse
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError:
    raise ImportError(str(missing_extra("scikit-learn", "sklearn", "hpsearch.sklearn"))) from None

__all__ = ["SearchClassifier", "SearchRegressor"]

_opened: "weakref.WeakKeyDictionary[_Search, Model]" = weakref.WeakKeyDictionary()
"""Outside the estimators, since predicting must not change one."""


class _RefusedInput(InputError, ValueError):
    """scikit-learn and its users expect a ValueError."""


class _Search(BaseEstimator):  # type: ignore[misc]
    verbose: bool | int = False
    """For a pickle that has none."""

    def __init__(
        self,
        space: SpaceLike | None = None,
        *,
        trials: int | None = None,
        timeout: float | str | None = None,
        workers: int | Literal["auto"] | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.space, self.random_state, self.verbose = space, random_state, verbose
        self.trials, self.timeout, self.workers = trials, timeout, workers

    @property
    def model_(self) -> Model:
        """Its folder is temporary. The estimator holds the files, so that a pickle does too."""
        check_is_fitted(self)
        if (model := _opened.get(self)) is None:
            folder = Path(tempfile.mkdtemp(prefix="hpsearch-model-"))
            for name, content in self._files.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(content)
            model = _opened[self] = Model(folder)
            weakref.finalize(model, _remove, folder, os.getpid())
        return model

    def _search(self, X: Any, labels: Array, weights: Any, data: Mapping[str, Any]) -> Self:
        frame = self._as_frame(X, reset=True)
        added = {"label": labels} | ({} if weights is None else {"weight": _weights(weights, len(frame))})
        check_consistent_length(frame, *added.values())
        if len(frame) < MIN_ROWS:
            raise _RefusedInput(
                f"X has {counted(len(frame), 'sample')}, and a search needs at least {MIN_ROWS}."
            )
        names = {key: _unused(key, frame.columns) for key in added}
        columns = {names[key]: values for key, values in added.items()}
        frame = frame.with_columns(**columns) if isinstance(frame, pl.DataFrame) else frame.assign(**columns)
        with tempfile.TemporaryDirectory(prefix="hpsearch-fit-") as output:
            # Every fit is a study of its own, whatever storage the space names.
            study: dict[str, Any] = {"storage": str(Path(output, "study.db"))}
            if (seed := self.random_state) is not None:
                study["seed"] = int(check_random_state(seed).randint(2**31 - 1))
            try:
                result = run(
                    {"data": {"keep_identifiers": True}},
                    self.space or {},
                    {"data": {"train": frame, **names, **data}, "study": study},
                    trials=self.trials,
                    timeout=self.timeout,
                    workers=self.workers,
                    output=output,
                    verbose=bool(self.verbose),
                )
            except InputError as error:
                raise _RefusedInput(str(error)) from None
            assert result.model and result.best
            folder = result.model.path
            files = [path for path in folder.rglob("*") if path.is_file()]
            self._files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
        _opened.pop(self, None)
        self.trials_, self.best_params_ = result.trials, dict(result.best.params)
        return self

    def _predict(self, X: Any) -> pl.DataFrame:
        model = self.model_
        frame = self._as_frame(X, reset=False)
        if not self.verbose and "tensorflow" not in sys.modules:
            with without_native_logs():
                model.load_runtime()
        return model.predict(frame)

    def _as_frame(self, X: Any, *, reset: bool) -> Any:
        """A frame keeps its types. Its columns are named as in `fit`, or else x0, x1 and so on."""
        if not (is_frame := isinstance(X, pl.DataFrame) or (hasattr(X, "iloc") and X.ndim == 2)):
            X = check_array(X, accept_sparse="csr", dtype=None, ensure_all_finite=False, estimator=self)
            X = X.toarray() if issparse(X) else X
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = list(getattr(self, "feature_names_in_", [f"x{at}" for at in range(X.shape[1])]))
        # The reader would take one like "Unnamed: 0" for a saved index.
        names = [_unused(f"x{at}", names) if is_unnamed(name) else name for at, name in enumerate(names)]
        if is_frame and list(X.columns) == names:
            return X
        if isinstance(X, pl.DataFrame):
            return X.rename(dict(zip(X.columns, names, strict=True)))
        if is_frame:
            return X.set_axis(names, axis=1)
        columns = map(_cells, X.T) if X.dtype == object else X.T
        return pl.DataFrame(dict(zip(names, columns, strict=True)), strict=False)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_files")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.input_tags.sparse = True
        return tags


class SearchRegressor(RegressorMixin, _Search):  # type: ignore[misc]
    """Searches for a network that predicts a number, as `hpsearch.run` does.

    `space` is a space file or a mapping, which needs no `data.train` or `data.label`. `random_state` sets
    `study.seed`, and `verbose` shows the progress. No column of X is left out as an identifier or a row
    number. After `fit` there are `model_`, `best_params_` and `trials_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        labels = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=float, input_name="y")
        return self._search(X, labels, sample_weight, {"task": "regression"})

    def predict(self, X: Any) -> Array:
        return self._predict(X)["prediction"].to_numpy().astype(float)


class SearchClassifier(ClassifierMixin, _Search):  # type: ignore[misc]
    """As `SearchRegressor`, for classes. The model knows each by its index in `classes_`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_classification_targets(y := column_or_1d(y, warn=True))
        classes, indices = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has only one class, so there is nothing to learn.")
        self._search(X, indices, sample_weight, {"task": "binary" if len(classes) == 2 else "multiclass"})
        self.classes_ = classes
        return self

    def predict(self, X: Any) -> Array:
        indices = self._predict(X)["prediction"].to_numpy()
        return np.asarray(self.classes_[indices])

    def predict_proba(self, X: Any) -> Array:
        predicted = self._predict(X)
        shares = np.zeros((len(predicted), len(self.classes_)))
        for name in self.model_.info["classes"]:  # One that no training row had stays at 0.
            shares[:, int(name)] = predicted[f"probability_{name}"]
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _weights(given: Any, rows: int) -> Array:
    given = np.full(rows, float(given)) if isinstance(given, Real) else given
    weights = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.min() < 0:
        raise _RefusedInput(f"sample_weight must be 0 or more, but has {weights.min():g}.")
    if not weights.any():
        raise ValueError("Every sample weight is zero.")
    return np.asarray(column_or_1d(weights))


def _cells(objects: Array) -> list[Any]:
    """Among text, NaN would become the category "NaN"."""
    return [None if isinstance(each, float) and np.isnan(each) else each for each in objects]


def _unused(name: str, taken: Any) -> str:
    keys = set(map(name_key, taken))
    return next(each for extra in range(len(keys) + 1) if name_key(each := name + "_" * extra) not in keys)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)
