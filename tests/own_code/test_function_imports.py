"""A function's file runs as it would under `python tune.py`."""

import pickle
import subprocess
import sys
from textwrap import dedent

import pytest

from hpsearch.config.code import Code
from hpsearch.trials.own_code.importing import look_up
from tests.own_code.searches import searched

DEFAULTS = {"sampler": "auto", "pruner": "auto"}


def write(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.py").write_text(dedent(text))
    return folder


def python(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=90
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_it_has_its_name_its_siblings_and_no_arguments(tmp_path):
    tune = """
        import argparse, os, pickle, sys
        import psutil, random  # The worker has imported others of these names.
        import colorsys  # It has not.

        class Net:
            scale = random.SCALE

        def objective(trial):
            import statistics  # which imports Python's own random
            import random as again

            parser = argparse.ArgumentParser()
            parser.add_argument("--offset", default=0.5)
            assert sys.argv == [__file__] and sys.path[0] == os.path.dirname(__file__)
            assert statistics.NormalDist().samples(1, seed=0) and again is random
            with open(os.environ["HPSEARCH_TRIAL_DIR"] + "/model.pkl", "wb") as file:
                pickle.dump((Net(), psutil.Part()), file)
            return trial.suggest_int("n", 1, 2) * random.SCALE * colorsys.SCALE + parser.parse_args().offset
    """
    write(tmp_path, tune=tune, random="SCALE = 10", colorsys="SCALE = 3", psutil="class Part: ...")
    summary = searched(tmp_path, function=f"{tmp_path}/tune.py:objective", study=DEFAULTS, export=True)
    assert sorted(trial.value or trial.reason for trial in summary.trials) == [30.5, 60.5]
    load = "import pickle; print(pickle.load(open('out/best/model.pkl', 'rb'))[0].scale)"
    assert python(tmp_path, "-c", load) == "10"


def test_pools_work_and_see_each_trial_anew(tmp_path):
    tune = """
        import multiprocessing, os
        import joblib

        POWER = 1

        def load(index):
            return index**POWER + 100 * int(os.environ["HPSEARCH_TRIAL"])

        def objective(trial):
            global POWER
            trial.suggest_int("n", 0, 1)
            POWER = 2
            sums = {"joblib": sum(joblib.Parallel(2)(joblib.delayed(load)(each) for each in range(4)))}
            for how in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(how).Pool(1) as pool:
                    sums[how] = sum(pool.map(load, range(4)))
            return {name: each - 400 * trial.number for name, each in sums.items()} | {"value": 0}
    """
    summary = searched(write(tmp_path, tune=tune), function=f"{tmp_path}/tune.py:objective", study=DEFAULTS)
    # As in any script, a spawned process imports the file again, and so has its first POWER.
    expected = {"value": 0, "joblib": 14, "fork": 14, "spawn": 6, "forkserver": 6}
    assert [trial.metrics or trial.reason for trial in summary.trials] == [expected] * 2


def test_a_script_that_calls_run_is_the_main_program_of_its_trials(tmp_path):
    tune = """
        import multiprocessing, pickle, sys

        class Net:
            pass

        def build(index):
            return Net()

        def objective(trial):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                [net] = pool.map(build, [0])
            assert type(pickle.loads(pickle.dumps(net))) is Net
            return float(sys.argv[1])

        if __name__ == "__main__":
            import hpsearch

            print(hpsearch.run({"function": objective}, trials=1, verbose=False).best.value)
    """
    assert python(write(tmp_path, tune=tune), "tune.py", "7") == "7.0"


def test_two_folders_keep_their_modules_apart_in_one_process(tmp_path):
    tune = """
        class Net: ...
        def objective():
            import utils
            return utils.NAME, Net()
    """
    arguments = sys.argv.copy()
    codes = [
        Code(write(tmp_path / n, tune=tune, utils=f"NAME = {n!r}") / "tune.py", "objective") for n in "ab"
    ]
    functions = [look_up(code, ()) for code in codes]
    assert [each()[0] for each in (*functions, *functions)] == [*"abab"]
    for code in codes:
        net = look_up(code, ())()[1]
        assert type(pickle.loads(pickle.dumps(net))) is type(net)
    assert sys.argv == arguments


@pytest.mark.parametrize("name", ["wave", "os", "__main__"])
def test_a_file_may_be_named_like_a_module_that_it_imports(tmp_path, name):
    write(tmp_path, **{name: f"import {name}\ndef objective(): return {name}"})
    for _ in range(2):
        module = look_up(Code(tmp_path / f"{name}.py", "objective"), ())()
        assert module is sys.modules[name] and not hasattr(module, "objective")


def test_a_file_that_another_has_imported_runs_once(tmp_path):
    write(tmp_path, first="from second import Layer", second="class Layer: ...")
    one, other = (look_up(Code(tmp_path / f"{name}.py", "Layer"), ()) for name in ("first", "second"))
    assert one is other


def test_the_releases_pickles_load(tmp_path):
    code = Code(write(tmp_path, tune="class Net: ...") / "tune.py", "Net")
    kind = look_up(code, ())
    assert pickle.loads(f"chpsearch_user_tune_{code.digest(())}\nNet\n.".encode()) is kind
