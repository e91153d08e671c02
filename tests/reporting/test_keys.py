import math

from hypothesis import example, given, settings
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name, _validate_param_name

from hpsearch.reporting.tracking.keys import fit_key, fit_metrics, fit_params
from hpsearch.reporting.tracking.tracker import cause_of

NAMES = st.text("ab./ (é\n", max_size=6) | st.text(max_size=5).map(lambda end: "x" * 248 + end)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.sets(NAMES, max_size=8))
@example({"", ".", "../a", "a//b", "a/", "/a", "a(b", "a)b", "a_b"})
def test_any_names_become_distinct_keys_that_mlflow_takes(names):
    names |= {fit_key(name) for name in names}
    keys = {fit_key(name) for name in names}
    assert len(keys) == len(names)
    for key in keys:
        _validate_metric_name(key)
        _validate_param_name(key)


def test_parameters_are_flattened_and_cut_and_lists_are_skipped():
    fitted = fit_params(
        {"optimizer.SGD.momentum": 0.5, "a": {"b": {"c": True}, "d": [1], "e": None}, "f": "x" * 7000}
    )
    assert fitted == {"optimizer.SGD.momentum": "0.5", "a.b.c": "True", "a.e": "None", "f": "x" * 6000}


def test_a_nested_key_does_not_replace_a_dotted_one():
    fitted = fit_params({"a.b": 1, "a": {"b": 2}})
    assert fitted["a.b"] == "1"
    assert sorted(fitted.values()) == ["1", "2"]


def test_metrics_are_finite_numbers_with_milliseconds():
    values = {"mae": 2, "nan": math.nan, "inf": math.inf, "list": [1.0], "none": None}
    assert fit_metrics(values, 1.5, 3) == [{"key": "mae", "value": 2.0, "timestamp": 1500, "step": 3}]


def test_a_warning_never_shows_a_password():
    assert (
        cause_of(ValueError("http://me:se@cret@127.0.0.1:1/api\nfailed."))
        == "http://me:***@127.0.0.1:1/api failed"
    )
