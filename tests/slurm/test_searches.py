"""Whole searches on real Slurm, and what is done to them."""

import json
import signal
from pathlib import Path

import pytest

from hpsearch.launchers.slurm import mail
from tests.cli import in_process
from tests.slurm.searches import Search
from tests.study.searching import outcomes, wait_until

pytestmark = pytest.mark.slow


def running(cluster, fields="%i"):
    return cluster.jobs("--name=hpsearch-space", "--states=R", fields=fields)


def test_a_trial_goes_on_through_whatever_ends_its_jobs(cluster, tmp_path):
    folder = tmp_path / "it's 100%j $(touch owned) #1"
    search = Search(folder, space={"x": [1]}, slurm={"partition": "gentle"})
    blows = {
        "was preempted": lambda job, node: cluster.preempt(node),
        "time limit": lambda job, node: cluster.run("scancel", "--batch", "--signal=USR2", job),
        "was cancelled": lambda job, node: cluster.run("scancel", job),
    }
    with search.running() as command:
        for count, blow in enumerate(blows.values()):
            wait_until(lambda count=count: len(search.trials()) > count)
            search.wait_for_steps(0)
            blow(*running(cluster, "%i %N")[-1].split())
        wait_until(lambda: len(search.trials()) > len(blows))
        search.let_end()
        assert command.wait() == 0, command.stdout.read()
    *attempts, last = search.trials()
    assert [each.outcome for each in (*attempts, last)] == ["interrupted", "lost", "lost", "completed"]
    assert all(words in each.reason for words, each in zip(blows, attempts, strict=True))
    assert search.trained(0) == search.curve(last.number) == list(range(1, last.epochs + 1))
    assert (search.output / "best" / "step").read_text() == f"{last.epochs}\n"
    assert not running(cluster) and not list(tmp_path.rglob("owned"))
    assert not {"slurm", "study.db-desk"} & {path.name for path in search.output.iterdir()}


FUNCTION = """
import os, pathlib, time

def objective(trial):
    here, x = pathlib.Path(__file__).parent, trial.suggest_float("x", 0, 1)
    with open(here / "begun", "a") as file:
        print(trial.number, x, file=file)
    trial.report(x, 1)
    while not (here / f"go-{trial.number}").exists():
        time.sleep(0.05)
    trial.report(x, 2)
    (here / f"ended-{trial.number}").touch()
    return x
"""


def test_the_next_run_adopts_results_and_running_trials(cluster, tmp_path):
    (tmp_path / "tune.py").write_text(FUNCTION)
    study = {"trials": 2, "sampler": "random"}
    search = Search(tmp_path, command=None, space=None, function="tune.py:objective", study=study)
    begun = tmp_path / "begun"
    with search.running():
        wait_until(lambda: begun.exists() and len(begun.read_text().splitlines()) == 2)
        status, _, error = in_process.hpsearch("run", search.space, "--slurm")
        assert status == 2 and "Another hpsearch is at work" in error
    status, _, error = in_process.hpsearch("run", search.space)
    assert status == 2 and "hpsearch run --slurm" in error
    (tmp_path / "go-0").touch()
    wait_until((tmp_path / "ended-0").exists)
    with search.running() as command:
        wait_until(lambda: outcomes(search.trials())["completed"])
        (tmp_path / "go-1").touch()
        assert command.wait() == 0, command.stdout.read()
    drawn = {int(number): float(x) for number, x in map(str.split, begun.read_text().splitlines())}
    assert [(each.params["x"], each.value, each.epochs) for each in search.trials()] == [
        (drawn[number], drawn[number], 2) for number in (0, 1)
    ]
    assert len(begun.read_text().splitlines()) == 2 and not running(cluster)


def test_a_hangup_leaves_the_jobs_and_ctrl_c_cancels_them_and_no_others(cluster, tmp_path):
    other = cluster.run("sbatch", "--parsable", "--hold", "--job-name=hpsearch-space", "--wrap=true").strip()
    search = Search(tmp_path, space={"x": [1]})
    with search.running() as command:
        search.wait_for_steps(0)
        command.send_signal(signal.SIGHUP)
        assert command.wait() == 130
    with search.running() as command:
        assert "still running: 1" in command.stdout.readline()
        command.send_signal(signal.SIGINT)
        assert command.wait() == 130
    assert cluster.jobs() == [other] and outcomes(search.trials()) == {"interrupted": 1}
    assert (search.output / "trials/space/0/step").read_text() == f"{search.trained(0)[-1]}\n"


def test_a_detached_command_is_renewed_and_remembers_a_stop(cluster, tmp_path):
    search = Search(tmp_path, study={"workers": 1})
    status, printed = search.run("--detach", "--json")
    assert status == 0, printed
    search.wait_for_steps(0)
    assert "ends once these trials have ended: 0" in in_process.succeeding("stop", search.space)[0]
    cluster.run("scancel", "--batch", "--signal=USR2", first := json.loads(printed)["job"])
    wait_until(lambda: first not in cluster.jobs())
    search.let_end()
    wait_until(lambda: not cluster.jobs())
    assert outcomes(search.trials()) == {"completed": 1} and (search.output / "best" / "step").exists()


def test_a_detached_search_that_cannot_start_is_refused_and_one_that_waits_says_so(cluster, tmp_path):
    status, printed = (search := Search(tmp_path, slurm={"time": "2h"})).run("--detach")
    assert (status, "more than the partition allows" in printed, cluster.jobs()) == (2, True, []), printed
    assert "There is no study" in in_process.hpsearch("status", search.space)[2]
    search = Search(tmp_path, slurm={"detached": {"options": {"begin": "now+1hour"}}})
    assert search.run("--detach")[0] == 0
    assert "waits in Slurm's queue" in in_process.hpsearch("status", search.space)[2]


def test_a_cancelled_search_goes_on_locally(cluster, tmp_path):
    search = Search(tmp_path, space={"x": [1]}, study={"heartbeat_timeout": 5})
    first = json.loads(search.run("--detach", "--json")[1])
    search.wait_for_steps(0)
    cluster.run("scancel", first["job"])
    wait_until(lambda: len(cluster.jobs()) == 1)
    log = Path(first["log"]).read_text()
    assert "no other takes over" in log and "Slurm jobs: 1" in log and "interrupted" not in log
    cluster.clear()
    search.let_end()
    in_process.succeeding("run", search.space)
    assert outcomes(search.trials()) == {"lost": 1, "completed": 1}


def test_a_local_run_drops_no_result_that_a_job_has_left(cluster, tmp_path):
    search = Search(tmp_path, space={"x": [1]})
    with search.running():
        search.wait_for_steps(0)
    search.let_end()
    letters = (search.output / "slurm/space/inbox").iterdir
    wait_until(lambda: any(mail.read(each).reply.kind == "done" for each in letters() if each.name[0] != "."))
    cluster.clear()
    status, _, error = in_process.hpsearch("run", search.space)
    assert status == 2 and "not in the study yet: 0" in error
    in_process.succeeding("run", search.space, "--slurm")
    assert outcomes(search.trials()) == {"completed": 1}


@pytest.mark.parametrize(
    ("layer", "status", "words"),
    [
        ({"slurm": {"partition": "nowhere; true"}}, 2, "invalid partition specified: nowhere; true"),
        ({"slurm": {"time": "2h"}}, 2, "slurm.time: this is more than the partition allows"),
        ({"slurm": {"setup": "modle load cuda"}, "space": {"x": [1, 2, 3]}}, 1, "modle: command not found"),
    ],
)
def test_what_slurm_cannot_run_is_said_in_its_words(cluster, tmp_path, layer, status, words):
    ended, _, error = in_process.hpsearch("run", Search(tmp_path, **layer).space, "--slurm")
    assert (ended, words in error, cluster.jobs()) == (status, True, []), error


def test_running_out_of_memory_names_the_key(cluster, tmp_path):
    slurm = {"options": {"acctg-freq": "task=1"}}
    command = ["python", "-c", "import time; kept = b'x' * {x}; time.sleep(60)"]
    search = Search(
        tmp_path, command=command, space={"x": [3 * 10**8]}, resources={"memory": "250MB"}, slurm=slurm
    )
    status, _, error = in_process.hpsearch("run", search.space, "--slurm")
    assert status == 1 and "Raise resources.memory" in error


def test_a_command_runs_on_each_node_and_each_gets_its_grace(cluster, tmp_path):
    (tmp_path / "rank.sh").write_text(
        'echo "$SLURMD_NODENAME $PET_NODE_RANK/$PET_NNODES $RANK/$WORLD_SIZE ${SLURM_NTASKS:-none}'
        ' $MASTER_ADDR:$MASTER_PORT" > "seen-$NODE_RANK"\n'
        "trap 'sleep 0.5; touch saved-$NODE_RANK; exit 1' TERM\nsleep 60 & wait\n"
    )
    search = Search(tmp_path, command="bash rank.sh {x}", space={"x": [1]}, resources={"nodes": 2})
    with search.running() as command:
        wait_until(lambda: len(list(tmp_path.glob("seen-*"))) == 2)
        command.send_signal(signal.SIGINT)
        assert command.wait() == 130
    first, second = ((tmp_path / f"seen-{rank}").read_text().split() for rank in (0, 1))
    assert first[:4] == ["n1", "0/2", "0/2", "none"] and second == ["n2", "1/2", "1/2", "none", first[4]]
    assert len(list(tmp_path.glob("saved-*"))) == 2


def test_the_flights_example_runs(cluster, tmp_path):
    example, quick = Path(__file__).parents[2] / "search_spaces/flights.yaml", tmp_path / "quick.yaml"
    quick.write_text("{training: {epochs: 2}, export: {formats: [keras]}, study: {trials: 2, workers: 1}}")
    printed, _ = in_process.succeeding("run", example, quick, "--slurm", "--output", tmp_path, "--json")
    assert (tmp_path / "best" / "model.keras").exists(), printed
    assert len(list((tmp_path / "logs" / "slurm").iterdir())) == 1 and not cluster.jobs()
