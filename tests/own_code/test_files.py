"""Nothing that a user or their code wrote is lost, and the winner is stored once."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.in_process import succeeding
from tests.own_code.test_winner import exported, in_own_folder, run, scaled, trials, write  # noqa: F401
from tests.small_tables import space_file
from tests.study.searching import wait_until

BEST, TRIALS = Path("runs/space/best"), Path("runs/space/trials/space")


def models():
    return sorted(float(path.read_text()) for path in TRIALS.glob("*/model"))


def started(**variables):
    command = [sys.executable, "-m", "hpsearch", "run", "space.yaml", "--workers=1"]
    return subprocess.Popen(command, env=os.environ | variables, stderr=subprocess.PIPE, text=True)


def test_every_trials_folder_stays_and_the_winner_takes_no_more_disk():
    write("cd $HPSEARCH_TRIAL_DIR; head -c 20000000 /dev/zero > weights; echo $1 > model; echo loss=$1")
    done = run("--trials=2")
    assert models() == sorted(each["value"] for each in trials())
    assert (BEST / "weights").samefile(TRIALS / str(done["best"]["trial"]) / "weights")
    assert 40e6 < done["disk_bytes"] < 50e6


def test_keep_leaves_the_best_folders_and_every_log():
    scaled(1)
    run("--trials=6", "--set=study.keep=2")
    assert models() == sorted(each["value"] for each in trials())[:2]
    assert [path.read_text()[:5] for path in Path("runs/space/logs/space").iterdir()] == ["loss="] * 6


def test_links_and_pipes_break_nothing():
    Path("data").write_text("rows")
    write(
        "data=$PWD/data; cd $HPSEARCH_TRIAL_DIR; mkdir step-5; echo w > step-5/weights\n"
        "chmod a-w step-5/weights; mkfifo pipe\n"
        "ln -s $PWD/step-5 latest; ln -s $data data; ln -s gone dead; ln -s loop loop; echo loss=$1"
    )
    run("--trials=1")
    moved = BEST.rename("moved")
    shutil.rmtree("runs")
    names = {path.name for path in moved.iterdir()}
    assert names == {".sizes.json", "info.json", "output.log", "step-5", "latest", "data"}
    assert ((moved / "latest/weights").read_text(), (moved / "data").read_text()) == ("w\n", "rows")


@pytest.mark.parametrize("name", ["model.pt", "info.json"])
def test_a_best_folder_that_is_not_ours_is_set_aside(name):
    scaled(1)
    BEST.mkdir(parents=True)
    (BEST / name).write_text('{"mine": 1}')
    assert "has been moved" in succeeding("run", "space.yaml")[1]
    assert (Path("runs/space/earlier/best", name).read_text(), exported()) == ('{"mine": 1}', models()[0])


def test_notes_in_best_stay_through_later_exports():
    scaled(1)
    run("--trials=1")
    (BEST / "plots").mkdir()
    (BEST / "plots/notes.md").write_text("mine")
    for budget in (3, 8):
        run(f"--trials={budget}")
    assert ((BEST / "plots/notes.md").read_text(), exported()) == ("mine", models()[0])
    assert not Path("runs/space/earlier").exists()


def test_best_is_kept_when_it_is_the_only_copy_of_a_trials_files():
    scaled(1, study={"start_with": [{"x": 1.5}, {"x": 1.9}, {"x": 1.1}]})
    run("--trials=1")
    shutil.rmtree(TRIALS / "0")
    assert "value_in_search" not in run("--trials=2")["info"] and exported() == 1.5
    run("--trials=3")
    assert ([path.read_text() for path in Path("runs/space/earlier").glob("*/model")], exported()) == (
        ["1.5\n"],
        1.1,
    )


def test_a_new_study_does_not_go_on_in_an_old_ones_folders():
    write("ls $HPSEARCH_TRIAL_DIR/model && exit 1; touch $HPSEARCH_TRIAL_DIR/model; echo loss=$1")
    run("--trials=1")
    for path in Path("runs/space").glob("study.db*"):
        path.unlink()
    assert run("--trials=1")["outcomes"] == {"completed": 1}
    assert Path("runs/space/earlier/space-trials/0/model").exists()


def test_a_model_from_train_is_kept_when_a_search_takes_its_place(tmp_path):
    space = space_file(tmp_path) | {"export": {"formats": "keras"}, "training": {"epochs": 1}}
    Path("space.yaml").write_text(json.dumps(space))
    Path("params.json").write_text("{}")
    succeeding("train", "space.yaml", "--params=params.json")
    trained = Path("out/best/model.keras").read_bytes()
    run()
    assert [path.read_bytes() for path in Path("out/earlier").glob("*/model.keras")] == [trained]


def test_a_stopped_program_is_waited_for_and_its_log_can_be_read_meanwhile():
    write(
        'cd $HPSEARCH_TRIAL_DIR; trap "echo half > model; sleep 2.5; echo whole > model; exit" TERM\n'
        "echo step=1 loss=$1; sleep 60 & wait"
    )
    log = Path("runs/space/logs/space/trial-0.log")
    with started() as search:
        wait_until(lambda: log.exists() and "step=1" in log.read_text())
        search.send_signal(signal.SIGTERM)
        assert "study.grace" in search.stderr.read()
    assert (search.returncode, (TRIALS / "0/model").read_text()) == (130, "whole\n")


@pytest.mark.slow
def test_a_trial_that_advances_between_kills_is_not_given_up():
    write("echo . >> $HPSEARCH_TRIAL_DIR/saved; echo step=1 loss=$1; sleep $PAUSE", study={"trials": 1})
    for count in range(1, 5):
        with started(PAUSE="60") as search:
            wait_until(
                lambda size=2 * count: [each.stat().st_size for each in TRIALS.glob("*/saved")] == [size]
            )
            search.kill()
    with started(PAUSE="0") as search:
        search.communicate()
    assert [each["outcome"] for each in trials()] == ["lost"] * 4 + ["completed"]
    assert (BEST / "saved").read_text() == ".\n" * 5
