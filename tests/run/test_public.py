import pytest

import hpsearch
from tests.export.exports import jobs_in_process
from tests.small_tables import space_file, table


def test_the_builtin_space_from_frames(tmp_path):
    """A small table: cross-validated, from the strong configurations, and averaged."""
    frame = table().drop("price", "grade")
    result = hpsearch.run(
        {"data": {"train": frame.to_pandas(), "test": 0.2, "label": "sold"}, "objective": "auc"},
        {"training": {"epochs": 3}, "export": {"formats": "keras"}},
        trials=2,
        workers=1,
        output=tmp_path,
    )
    assert result.trials["value"].max() == result.best.value == result.study.best_value
    assert result.trials["params.numeric_embedding"].to_list() == ["piecewise_linear", "none"]
    assert result.study.user_attrs["settings"]["data"]["folds"] == 5
    assert result.model.info["test"]["auc"] > 0.8
    predictions = hpsearch.load(tmp_path).predict(frame.drop("sold"))
    assert (predictions.columns, len(predictions)) == (
        ["prediction", "probability_no", "probability_sí"],
        300,
    )


@pytest.mark.parametrize("options", [{}, {"verbose": False}])
def test_progress_is_printed_unless_it_is_turned_off(tmp_path, capsys, options):
    with jobs_in_process():
        result = hpsearch.run(space_file(tmp_path), trials=1, export=False, **options)
    out, err = capsys.readouterr()
    assert result.best and not out
    assert err == "" if options else "trial 0 completed" in err


def test_wrong_input_raises():
    with pytest.raises(hpsearch.InputError, match=r"study\.trials"):
        hpsearch.run({"data": {"train": table(), "label": "sold"}}, trials=0)
    with pytest.raises(hpsearch.InputError, match="not a model folder"):
        hpsearch.load("nowhere")
