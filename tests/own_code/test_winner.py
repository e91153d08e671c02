"""A user's own code gets the right winner, with its own score. All under the default sampler and pruner."""

import json
import shutil
from pathlib import Path

import optuna
import pytest

from tests.cli.in_process import hpsearch, succeeding

LOSS = {"name": "loss", "direction": "minimize"}
UNIT = {"min": 1.0, "max": 2.0}
SCALED = 'loss=$(awk "BEGIN { print SCALE * $1 }"); echo $loss > $HPSEARCH_TRIAL_DIR/model; echo loss=$loss'


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(script, folder=".", name="train.sh", **keys):
    Path(folder).mkdir(exist_ok=True)
    Path(folder, name).write_text(script)
    space = {"command": f"sh {name} {{x}}", "objective": LOSS, "space": {"x": UNIT}, "study": {"trials": 4}}
    Path(folder, "space.yaml").write_text(json.dumps(space | keys))


def scaled(scale, **keys):
    write(SCALED.replace("SCALE", str(scale)), **keys)


def run(*options, verb="run"):
    return json.loads(succeeding(verb, "space.yaml", "--json", *options)[0])


def trials():
    return run(verb="trials")


def exported():
    return float(Path("runs/space/best/model").read_text())


def test_after_an_edit_the_leaders_run_again_outside_the_budget_and_only_new_results_win():
    scaled(0.1)
    run()
    leaders = sorted(trials(), key=lambda each: each["value"])[:3]
    scaled(1)
    done = run("--trials=5")
    later = trials()[4:]
    assert [(each["rerun_of"], each["params"]) for each in later[:3]] == [
        (each["number"], each["params"]) for each in leaders
    ]
    assert [each["is_outdated"] for each in trials()] == [True] * 4 + [False] * 4
    assert len({each["version"] for each in trials()}) == 2
    assert done["best"]["value"] == min(each["value"] for each in later) == exported() >= 1
    assert run(verb="status")["best"]["number"] == run("--top=1", verb="trials")[0]["number"] >= 4

    scaled(0.1)
    assert (run("--trials=5")["best"]["trial"], exported()) != (done["best"]["trial"], done["best"]["value"])
    assert exported() < 1


@pytest.mark.parametrize(
    "edit",
    [
        lambda: Path("common.sh").write_text("extra=2"),
        lambda: Path("conf.yaml").write_text("depth: 2"),
        lambda: write(
            Path("train.sh").read_text(),
            command="sh train.sh {x} conf.yaml {y} -q",
            space={"x": UNIT, "y": 1},
        ),
        lambda: write(
            Path("train.sh").read_text(), command="sh train.sh {x} conf.yaml {y}", space={"x": UNIT, "y": 2}
        ),
    ],
    ids=["a script that it runs", "its configuration", "its words", "a fixed value"],
)
def test_keep_results_says_that_an_edit_changed_nothing(edit):
    Path("common.sh").write_text("extra=1")
    Path("conf.yaml").write_text("depth: 1")
    write(". ./common.sh; echo loss=$1", command="sh train.sh {x} conf.yaml {y}", space={"x": UNIT, "y": 1})
    best = run("--trials=1")["best"]
    edit()
    shutil.copytree("runs/space", "copy")
    assert run("--trials=1", "--output=copy")["outcomes"] == {"outdated": 1, "completed": 1}
    assert run("--trials=1", "--keep-results")["best"] == run("--trials=1")["best"] == best
    assert len(trials()) == 1


def test_keep_results_does_not_reach_back_to_an_earlier_edit():
    for scale, options in (("0.1", ()), ("1", ()), ("1.0", ["--keep-results"]), ("1.0", ["--keep-results"])):
        scaled(scale)
        run("--trials=1", *options)
    assert [each["is_outdated"] for each in trials()] == [True, False]


def test_status_counts_reruns_apart_from_the_budget_and_the_notice_names_env():
    scaled(1)
    run("--trials=1")
    assert "training or env has changed" in succeeding("run", "space.yaml", "--trials=1", "--set=env.A=b")[1]
    status = succeeding("status", "space.yaml")[0]
    assert "1 of 1 done: 1 outdated\nReruns     1 completed" in status


def test_links_added_to_best_pass_to_the_next_winner_and_the_old_winners_own_do_not():
    write("ln -s $PWD $HPSEARCH_TRIAL_DIR/own$HPSEARCH_TRIAL; echo loss=-$HPSEARCH_TRIAL $1")
    run("--trials=1")
    added = {"file": Path("space.yaml").absolute(), "folder": Path.cwd(), "dangling": Path("../nowhere")}
    for name, goal in added.items():
        Path("runs/space/best", name).symlink_to(goal)
    assert run("--trials=2")["best"]["trial"] == 1
    links = {path.name: path.readlink() for path in Path("runs/space/best").iterdir() if path.is_symlink()}
    assert links == added | {"own1": Path.cwd()}


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")], ids=["gone", "emptied"])
def test_a_repeated_run_names_the_export_or_says_that_it_was_damaged(damage):
    scaled(1, study={"trials": 1})
    run()
    assert f"already exported, in {Path.cwd()}/runs/space." in succeeding("run", "space.yaml")[1]
    damage(Path("runs/space/best/model"))
    assert "best was damaged or changed" in succeeding("run", "space.yaml")[1]


def test_the_report_does_not_claim_to_know_the_limits_of_the_users_code():
    Path("tune.py").write_text("def objective(trial): return trial.suggest_float('x', 0, 1)")
    starts = [{"x": x} for x in (0, 0.01, 0.02, 0.5, 0.7, 0.9)]
    study = {"trials": 6, "start_with": starts}
    Path("space.yaml").write_text(json.dumps({"function": "tune.py:objective", "study": study}))
    run()
    page = Path("runs/space/report.html").read_text()
    assert "If your code allows values beyond that end" in page
    assert "at its limit" not in page and "can go no further" not in page


def test_a_wider_range_is_no_edit():
    scaled(1)
    best = run()["best"]
    assert run("--set=space.x.max=3.0")["best"] == run("--set=space.x.min=1.99")["best"] == best
    assert len(trials()) == 4


def test_an_edit_of_an_imported_module_counts():
    Path("parts").mkdir()
    Path("parts/loss.py").write_text("from .scale import SCALE")
    Path("parts/scale.py").write_text("SCALE = 1")
    script = "import sys\nfrom parts import loss\nprint('loss:', loss.SCALE * float(sys.argv[1]))"
    write(script, name="train.py", command="python -B -m train {x}")
    before = run("--trials=1")["best"]["value"]
    Path("parts/scale.py").write_text("SCALE = 10")
    assert run("--trials=1")["best"]["value"] == pytest.approx(10 * before)


def test_an_edit_in_the_middle_of_a_search_takes_effect_at_once():
    write(
        "echo loss=0.0$HPSEARCH_TRIAL $1\n"
        '[ $HPSEARCH_TRIAL != 1 ] || { echo "echo loss=5" > new; mv new train.sh; }'
    )
    done = run("--workers=1")
    assert [each["is_outdated"] for each in trials()] == [True, True, False, False, False, False]
    assert done["best"]["value"] == 5


def test_earlier_results_prune_nothing():
    curve = "for e in 1 2 3 4 5 6 7 8; do echo epoch=$e loss=LOSS; done # $1"
    write(curve.replace("LOSS", "1"))
    run()
    write(curve.replace("LOSS", "9"))
    assert run()["outcomes"] == {"outdated": 4, "completed": 3}


@pytest.mark.parametrize("which", [["--trial=1"], []])
def test_an_export_after_an_edit_has_the_score_of_its_files(which):
    scaled(0.1)
    run()
    scaled(1)
    info = run(*which, verb="export")["info"]
    assert info["objective"]["value"] == exported() == pytest.approx(10 * info["value_in_search"], rel=1e-4)


def test_a_winner_whose_files_are_gone_is_published_with_its_new_score():
    write("echo . >> count; n=$(wc -l < count); echo $n > $HPSEARCH_TRIAL_DIR/model; echo loss=$n $1")
    run("--trials=1", verb="worker")
    shutil.rmtree("runs/space/trials")
    info = run("--trials=1")["info"]
    assert (info["objective"]["value"], info["value_in_search"], exported()) == (2, 1, 2)


@pytest.mark.parametrize("name", ["other.sh", "train.sh"])
def test_another_program_under_the_same_name_is_refused(name):
    write("echo loss=$1", "a")
    write("echo loss=5 $1", "b", name)
    succeeding("run", "a/space.yaml")
    status, _, err = hpsearch("run", "b/space.yaml")
    assert (status, "it ran another program" in err, "study.name=NEW" in err) == (2, True, True)


def test_a_program_that_has_moved_is_the_same():
    write("echo loss=$1", "a")
    succeeding("run", "a/space.yaml")
    shutil.copytree("a", "b")
    assert "4 trials (4 completed)" in succeeding("run", "b/space.yaml")[0]


def test_another_closure_is_refused():
    import hpsearch

    def objective_for(target):
        return lambda trial: abs(trial.suggest_float("x", 0, 1) - target)

    first = hpsearch.run({"function": objective_for(0.2)}, trials=2, workers=1, verbose=False)
    assert (
        hpsearch.run({"function": objective_for(0.2)}, trials=2, workers=1, verbose=False).best == first.best
    )
    with pytest.raises(hpsearch.InputError, match="another program"):
        hpsearch.run({"function": objective_for(0.9)}, trials=2, workers=1, verbose=False)


@pytest.mark.parametrize(
    "fix", [lambda: Path("fixed").touch(), lambda: Path("train.sh").write_text("echo loss=$1")]
)
@pytest.mark.parametrize("budget", [3, 8])
def test_failures_that_stopped_a_run_are_tried_again_and_spend_nothing(fix, budget):
    write("[ -e fixed ] || exit 1; echo loss=$1", space={"x": list(range(1, 9))}, study={"trials": budget})
    assert hpsearch("run", "space.yaml")[0] == hpsearch("run", "space.yaml")[0] == 1
    failed = {each["params"]["x"] for each in trials()}
    fix()
    assert run()["outcomes"] == {"completed": budget}
    assert {each["params"]["x"] for each in trials() if each["value"]} == failed


def test_settings_that_always_fail_do_not_stop_every_later_run():
    study = {"trials": 4, "max_consecutive_failures": 2, "start_with": [{"x": 1}, {"x": 2}]}
    write("[ $1 -gt 2 ] && echo loss=$1", space={"x": [1, 2, 3, 4]}, study=study)
    assert hpsearch("run", "space.yaml")[0] == 1
    assert run()["outcomes"] == {"failed": 2, "completed": 2}


def test_a_study_with_no_result_accepts_any_change():
    write("echo notes > $HPSEARCH_TRIAL_DIR/notes; echo error=$1")
    assert hpsearch("run", "space.yaml")[0] == 1
    study = optuna.load_study(study_name="space", storage="sqlite:///runs/space/study.db")
    study.enqueue_trial({"x": 1.5})
    write("echo score=$1", name="other.sh", objective={"name": "score", "direction": "maximize"})
    assert run()["outcomes"] == {"completed": 4}
    assert trials()[0]["params"] == {"x": 1.5}
    assert Path("runs/space/earlier/space-trials/0/notes").read_text() == "notes\n"


def test_confirm_gives_the_mean_and_spread_and_fails_with_its_reruns():
    write("[ ! -e broken ] && echo loss=$(($1 + HPSEARCH_SEED % 3))", space={"x": [10, 20]})
    info = run("--set=study.confirm=2")["info"]
    assert [(each["mean"], each["std"]) for each in info["confirmation"]] == [(11, 1), (21, 1)]
    out, _ = succeeding("run", "space.yaml", "--set=study.confirm=2")
    assert "mean 11, standard deviation 1 (3 seeds)" in out and "validation" not in out.lower()
    Path("broken").touch()
    status, _, err = hpsearch("export", "space.yaml", "--set=study.confirm=2")
    assert (status, "failed when study.confirm ran it again" in err) == (1, True)


def test_repeats_that_are_identical_are_called_so():
    write("echo loss=$1", space={"x": [1, 2]})
    assert "The repeats are identical" in succeeding("run", "space.yaml", "--set=study.confirm=2")[0]


@pytest.mark.parametrize("first", [0, 1])
def test_setting_the_epochs_leaves_the_pruner_on(first):
    curve = f"for e in $(seq {first} 16); do echo epoch=$e loss=$((100 - e))$1; done"
    write(curve, study={"trials": 12, "cost": "steps"}, training={"epochs": 16})
    assert run()["outcomes"]["pruned"] >= 5


def test_a_worker_that_starts_after_an_edit_runs_the_function_as_it_was():
    import hpsearch

    Path("scale.py").write_text("SCALE = 1")
    Path("tune.py").write_text("""
import os, pathlib, scale
def objective(trial):
    trial.suggest_float("x", 0, 1)
    if trial.number == 0:
        pathlib.Path("scale.py").write_text("SCALE = 100")
        pathlib.Path("tune.py").write_text("half saved (")
        os._exit(1)
    return scale.SCALE
""")
    assert hpsearch.run({"function": "tune.py:objective"}, trials=2, workers=1, verbose=False).best.value == 1


@pytest.mark.parametrize("line", ["step=1 loss=$1 tokens=100", "step=1 loss=$1; echo tokens: 100"])
def test_a_printed_cost_is_summed_wherever_it_stands_and_the_best_trial_wins(line):
    write(f"echo {line}", study={"workers": 1, "cost": {"name": "tokens", "budget": 350}})
    done = run()
    assert done["cost"] == run(verb="status")["cost"] == {"name": "tokens", "budget": 350, "spent": 300}
    assert (done["ended_by"], done["outcomes"]) == ("cost", {"completed": 3})
    assert "300 of 350 tokens" in succeeding("status", "space.yaml")[0]


def test_first_guesses_that_become_the_same_in_a_functions_range_run_once():
    scaled(1, study={"trials": 3, "name": "old"})
    run()
    Path("own.py").write_text("def loss(trial):\n    return trial.suggest_float('x', 5, 6)\n")
    study = {"trials": 3, "workers": 1, "warm_start_from": ["old"]}
    Path("space.yaml").write_text(json.dumps({"function": "own.py:loss", "objective": LOSS, "study": study}))
    run()
    assert [each["params"]["x"] == 5 for each in trials()] == [True, False, False]
