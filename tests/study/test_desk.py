"""A SQLite file that one process keeps, and the claim that makes it the only one."""

import json
import os
import sqlite3
import threading
import time

import pytest

from hpsearch.base.errors import InputError, RunError
from hpsearch.storage import steering
from hpsearch.storage.claim import Claim, Taken
from hpsearch.storage.desk import Desk
from hpsearch.storage.keeper import keeping
from hpsearch.storage.owner import new_owner
from hpsearch.storage.reading import read_study
from tests.study.searching import RATES, opened, run, settings_for, trials_of, wait_until


def claim_from_afar(folder, timeout, age=0):
    folder.mkdir(exist_ok=True)
    (file := folder / "claim-7").write_text(
        json.dumps(new_owner(timeout) | {"machine": "far", "host": "far"})
    )
    os.utime(file, (time.time() - age,) * 2)
    return file


def test_a_claim_of_this_machine_is_refused_until_it_is_released(tmp_path):
    first = Claim(tmp_path / "claim", 60)
    with pytest.raises(Taken, match=f"process {os.getpid()}"):
        Claim(tmp_path / "claim", 60)
    first.release()
    Claim(tmp_path / "claim", 60).release()
    assert not list(tmp_path.iterdir())


def test_a_claim_from_afar_is_refused_if_it_is_renewed_and_taken_once_it_is_old(tmp_path):
    file = claim_from_afar(tmp_path, 60, age=10)
    with pytest.raises(Taken, match="on far"):
        Claim(tmp_path, 60, notice=lambda _: file.touch())
    claim_from_afar(tmp_path, 60, age=59.8)
    Claim(tmp_path, 60).abandon()
    assert [path.name for path in tmp_path.iterdir()] == ["claim-8"]


def test_of_many_that_find_a_dead_claim_one_gets_it(tmp_path):
    def take():
        barrier.wait()
        try:
            winners.append(Claim(tmp_path, 60))
        except Taken:
            losers.append(True)

    claim_from_afar(tmp_path, 1, age=100)
    barrier, winners, losers = threading.Barrier(8), [], []
    for thread in [thread for _ in range(8) if not (thread := threading.Thread(target=take)).start()]:
        thread.join()
    assert (len(winners), len(losers)) == (1, 7)
    winners[0].release()


def test_a_keeper_that_was_replaced_while_it_slept_writes_nothing(tmp_path):
    desk = Desk(tmp_path / "study.db", timeout=0.2)
    with opened(settings_for(tmp_path)) as study:
        desk.claim.abandon()
        successor = Claim(tmp_path / "study.db-desk", 60)
        time.sleep(0.1)
        with pytest.raises(RunError, match="has taken over"):
            study.ask()
    desk.close()
    assert successor.is_ours() and (tmp_path / "study.db-desk" / "copy.db").exists()


def keep(settings, folder, is_over):
    with keeping(settings.output / "study.db", 60, print, lambda: is_over):
        run(settings)
        (folder / "searched").touch()
        wait_until((folder / "leave").exists)


@pytest.mark.parametrize("is_over", [True, False])
def test_others_read_and_steer_without_opening_the_file(tmp_path, crew, monkeypatch, is_over):
    settings = settings_for(tmp_path, RATES, trials=2)
    crew.start(keep, settings, tmp_path, is_over)
    wait_until((tmp_path / "searched").exists)
    with monkeypatch.context() as patch:
        connect, files = sqlite3.connect, set()
        patch.setattr(sqlite3, "connect", lambda file, **more: files.add(file) or connect(file, **more))
        wait_until(lambda: [each.outcome for each in trials_of(settings)] == ["completed"] * 2)
        with read_study(settings) as study:
            assert steering.enqueue(study, {"learning_rate": 0.5}) == 2
            assert steering.discard_trials(study, [0], again=True) == {0: 3}
            assert study.done() == 1 and len(study.optuna.trials) == 4
            with pytest.raises(InputError, match="has no trial 9"):
                steering.stop_trials(study, [9])
        with pytest.raises(InputError, match="hpsearch run --slurm"):
            opened(settings)
        assert files == {":memory:"}
    (tmp_path / "leave").touch()
    assert crew.exit_codes() == [0] and (tmp_path / "study.db-desk").exists() != is_over
    with read_study(settings) as study:  # With no keeper alive, it stands in.
        assert steering.stop_trials(study, [2]) == [2]
    assert trials_of(settings)[2].outcome == "discarded"


def test_a_reader_finds_the_study_while_a_keeper_begins(tmp_path, monkeypatch):
    run(settings := settings_for(tmp_path, RATES, trials=2))
    copy, sizes = Desk.copy, []

    def watched(desk):
        sizes.extend(each.stat().st_size for each in tmp_path.rglob("copy.db"))
        return copy(desk)

    monkeypatch.setattr(Desk, "copy", watched)
    Desk(settings.output / "study.db", timeout=60).close()
    assert 0 not in sizes


def test_one_slow_copy_does_not_hold_back_the_next(tmp_path, monkeypatch):
    copy, times = Desk.copy, []

    def stalling(desk):
        times.append(time.monotonic())
        time.sleep(1 if len(times) == 2 else 0)
        return copy(desk)

    monkeypatch.setattr(Desk, "copy", stalling)
    with keeping(tmp_path / "study.db", 60, print, lambda: True):
        wait_until(lambda: len(times) > 2, seconds=20)
