"""`hpsearch dashboard`, in a real browser."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from hpsearch.base.errors import InputError
from hpsearch.search.opening import open_study
from hpsearch.storage.dashboard import Dashboard
from hpsearch.storage.reading import read_study
from tests.study.conftest import skip_outside_ci
from tests.study.fakes import FakeTrainer
from tests.study.searching import FINGERPRINT, outcomes, run, settings_for, trials_of, wait_until


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        skip_outside_ci("chromium is not installed (Debian package chromium)")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        page.set_default_timeout(90_000)
        page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())
        yield page
        browser.close()


@contextmanager
def dashboard_command(space):
    command = [sys.executable, "-m", "hpsearch", "dashboard", space, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.send_signal(signal.SIGTERM)


@pytest.mark.slow
def test_the_dashboard_shows_a_live_search(page, tmp_path):
    space, info, gate = tmp_path / "study.yaml", tmp_path / "info.json", tmp_path / "gate"
    space.write_text("data: {train: rows.csv, label: y}\noutput: .\n")
    settings = settings_for(tmp_path, trials=21, pruner="median")
    trainer = FakeTrainer(faults={1: "diverge", 2: "raise", 20: "wait"}, gate=gate)
    with ThreadPoolExecutor() as pool:
        pool.submit(run, settings, trainer)
        try:
            wait_until(lambda: len(trials_of(settings)) == 21)
            trials = trials_of(settings)
            assert outcomes(trials).keys() == {"completed", "pruned", "diverged", "failed", "running"}
            with open_study(settings, FINGERPRINT) as study:
                best = study.best().number
                info.write_text(json.dumps({"trial": best}))
                study.attach(best, info)
            with dashboard_command(space) as url:
                assert url.startswith("http://127.0.0.1:")
                look_around(page, url, trials, best)
        finally:
            gate.touch()


def look_around(page, url, trials, best):
    page.goto(url)
    page.locator("#plot-history").get_by_text("rmse").first.wait_for()
    page.locator("#graph-intermediate-values .scatterlayer .trace").nth(10).wait_for(state="attached")
    page.locator("#graph-hyperparameter-importances").get_by_text("learning_rate").first.wait_for()

    pruned = next(trial for trial in trials if trial.outcome == "pruned")
    for trial in (trials[1], trials[2], pruned):
        page.goto(f"{url}/trials?numbers={trial.number}")
        page.get_by_text(trial.reason).first.wait_for()
        page.get_by_text(trial.outcome).first.wait_for()
    page.get_by_text("Running", exact=True).first.wait_for()

    page.goto(f"{url}/trials?numbers={best}")
    page.get_by_text("info.json").first.wait_for()
    link = page.locator("a[download='info.json']").first.evaluate("link => link.href")
    assert page.request.get(link).json() == {"trial": best}


def test_a_taken_port_is_an_error_only_when_asked_for(tmp_path, monkeypatch):
    run(settings_for(tmp_path, trials=1))
    with socket.create_server(("127.0.0.1", 0)) as taken, read_study(settings_for(tmp_path)) as study:
        port = taken.getsockname()[1]
        monkeypatch.setattr("hpsearch.storage.dashboard.USUAL_PORT", port)
        with pytest.raises(InputError, match=f"port {port}"):
            Dashboard(study, "127.0.0.1", port)
        with Dashboard(study, "127.0.0.1", None) as dashboard:
            assert dashboard.is_private and dashboard.server_port != port
