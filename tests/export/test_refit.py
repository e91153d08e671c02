"""An exported model, trained again from its folder alone."""

import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

import hpsearch
from hpsearch.config.loading import load_settings
from hpsearch.job.steps import run_search
from hpsearch.models.settings.fixed_params import read_exported
from hpsearch.models.settings.recipe import configs_of, members_of
from hpsearch.models.settings.space import Space
from tests.cli import in_process
from tests.cli.in_process import succeeding
from tests.export.exports import jobs_in_process
from tests.small_tables import space_file, table

RELEASE = Path(__file__).parents[1] / "release"
KERAS_ONLY = "--set=export.formats=keras"


def shares(info):
    return [
        (each["trial"], pytest.approx(each["share"]), each["config"]) for each in info["ensemble"]["members"]
    ]


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """The space file of an average of two families, which has been run."""
    folder = tmp_path_factory.mktemp("searched")
    space = space_file(folder, "binary") | {
        "study": {"trials": 2, "sampler": "grid", "pruner": "none", "seed": 3},
        "export": {"ensemble": 2, "formats": ["keras"], "threshold": "f1"},
    }
    space["data"] |= {"test": 0.2, "class_weight": "balanced", "positive": "no", "seed": 5}
    space["space"] |= {"family": {"mlp": {}, "trees": {"depth": 2, "learning_rate": 0.5}}}
    with jobs_in_process():
        run_search(load_settings([space])[0], [], export=True)
    (folder / "space.json").write_text(json.dumps(space))
    return folder


def test_on_the_same_rows_the_average_comes_out_the_same(searched, tmp_path):
    old = hpsearch.load(searched / "out")
    out, _ = succeeding("refit", searched / "out", searched / "table.csv", "--to", tmp_path / "new")
    new = hpsearch.load(tmp_path / "new")
    assert "an average of trials" in out and str(new.path) in out
    assert len(shares(old.info)) == 2 and shares(new.info) == shares(old.info)
    assert new.info["test"] == pytest.approx(old.info["test"], rel=1e-3)
    assert new.info["threshold"]["value"] == pytest.approx(old.info["threshold"]["value"], rel=1e-3)
    assert (new.info["recipe"], new.info["classes"]) == (old.info["recipe"], ["sí", "no"])
    assert str(searched) not in json.dumps(old.info)


def test_a_frame_of_new_rows_gives_new_weights_for_as_many_seeds(searched, tmp_path):
    old = shutil.copytree(searched / "out/best", tmp_path / "old")
    info = json.loads((old / "info.json").read_bytes())
    next(each for each in info["ensemble"]["members"] if each["params"]["family"] == "mlp")["seeds"] = 2
    (old / "info.json").write_text(json.dumps(info))
    rows = table(seed=1, colours=["a", "b", "c"])
    rows = rows.with_columns(sold=(rows["price"] < 5500).replace_strict({True: "sí", False: "no"}))
    with jobs_in_process():
        new = hpsearch.refit(
            hpsearch.load(old), rows, {"data": {"test": None}}, to=tmp_path / "new", verbose=False
        )
    assert new.info["vocabularies"] == {"colour": 3, "shop": 6} and new.info["test"] == {}
    seeds = {each["params"]["family"]: each.get("seeds", 1) for each in new.info["ensemble"]["members"]}
    assert seeds == {"mlp": 2, "trees": 1}
    assert new.evaluate(rows)["accuracy"] > 0.8


def test_a_column_that_has_lost_its_categories_is_named(searched, tmp_path):
    table().with_columns(colour=None).write_csv(rows := tmp_path / "rows.csv")
    with jobs_in_process():
        printed = "".join(succeeding("refit", searched / "out", rows, "--to", tmp_path / "new"))
    assert '"colour" had' in printed and '"shop" had' not in printed


@pytest.mark.slow
def test_train_takes_an_info_json_and_overrides_hold_for_every_member(searched, tmp_path):
    given = "--params", searched / "out/best/info.json", "--set=space.scaling=standard"
    succeeding("train", searched / "space.json", *given, "--output", tmp_path)
    expected = [
        (*rest, own | {"scaling": "standard"}) for *rest, own in shares(hpsearch.load(searched / "out").info)
    ]
    assert shares(hpsearch.load(tmp_path).info) == expected
    assert "An average of 2 trials" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("recorded", [{"split": {"time": "age"}}, {"folds": 5}])
def test_train_splits_as_the_search_did_unless_the_file_says_how(searched, tmp_path, recorded):
    info = json.loads((searched / "out/best/info.json").read_bytes())
    info["recipe"]["data"] |= recorded
    (tmp_path / "info.json").write_text(json.dumps(info))

    def split(**written):
        settings, _ = load_settings([{"data": {"train": "rows.csv", "label": "y", **written}}])
        data = read_exported(tmp_path, has_model=False).split_alike(settings).data
        return data.model_dump(include={"split", "folds"}, exclude_none=True)

    assert split() == {"split": {}} | recorded
    assert split(split="random") == split(validation=0.3) == {"split": {}}


def test_what_cannot_work_is_refused_before_anything_is_written(searched, tmp_path):
    def refusal(folder, rows, to=tmp_path / "new"):
        status, _, err = in_process.hpsearch("refit", folder, rows, "--to", to)
        assert status == 2 and not (tmp_path / "new").exists()
        return err

    table().drop("age").write_csv(few := tmp_path / "few.csv")
    lacking = refusal(searched / "out", few)
    assert 'few.csv has no column "age"' in lacking and "--set 'data.features.numeric=[...]'" in lacking
    assert "holds other files" in refusal(searched / "out", few, to=searched)
    assert "--set model=model.py:Margins" in refusal(RELEASE / "frozen/user_model", few)
    assert "your own code" in refusal(RELEASE / "frozen/function", few)

    copy = shutil.copytree(searched / "out/best", tmp_path / "copy")
    info = json.loads((copy / "info.json").read_bytes())
    (copy / "info.json").write_text(json.dumps(info | {"recipe": info["recipe"] | {"is_fine_tuned": True}}))
    assert "training.init_from" in refusal(copy, few)
    (copy / "info.json").write_text(json.dumps(info | {"ensemble": {}}))
    assert "info.json is damaged" in refusal(copy, few)


@pytest.mark.parametrize("name", ["regression", "classes", "ensemble", "builtin", "families_threshold"])
def test_every_released_configuration_is_read_back_as_it_was(name):
    info = json.loads((RELEASE / "frozen" / name / "best/info.json").read_bytes())
    members = members_of(info)
    configs = configs_of(members, Space.model_validate(members[0].space))
    for config, trial in zip(configs, info.get("ensemble", {}).get("members", [info]), strict=True):
        assert json.loads(json.dumps(asdict(config))).items() >= trial["config"].items()


@pytest.mark.parametrize(
    "name",
    [
        "regression",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("user_model", "ensemble", "families_threshold", "families_intervals")
        ),
    ],
)
def test_a_released_folder_is_trained_again(name, tmp_path):
    old = hpsearch.load(RELEASE / "frozen" / name).info
    code = [f"--set=model={RELEASE}/inputs/{old['model']}"] if "model" in old else []
    rows = RELEASE / "inputs" / ("reviews.csv" if "review" in old["inputs"] else "sales.csv")
    given = "--to", tmp_path / "new", "--set=data.test=0.15", KERAS_ONLY, *code
    _, err = succeeding("refit", RELEASE / "frozen" / name, rows, *given)
    new, metric = hpsearch.load(tmp_path / "new").info, old["objective"]["name"]
    assert "earlier release" in err and not new["holds_training_rows"]
    assert all(new[key] == old[key] for key in ("inputs", "classes", "label", "task"))
    assert all((key in new) == (key in old) for key in ("threshold", "intervals", "ensemble"))
    assert new["test"][metric] < 0.6 * new["test_constant"][metric]
