"""No secret is stored or passed on, and the user's code still gets it."""

import json
from pathlib import Path

import pytest

from hpsearch.base.redaction import redacted
from tests.cli.in_process import hpsearch, succeeding
from tests.own_code.test_winner import UNIT, in_own_folder, run, trials, write  # noqa: F401

SIGNED = ["https://b/d.csv?sig=FAKE333&v=1", "https://b/d.csv?sig=FAKE444&v=1"]


def files_with_a_secret():
    files = (path for path in Path("runs").rglob("*") if path.is_file() and b"FAKE" in path.read_bytes())
    return {path.relative_to("runs/space").parts[0] for path in files}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "postgresql://me:p@ss w/rd@db/x?sslmode=verify-full",
            "postgresql://me:***@db/x?sslmode=verify-full",
        ),
        ("mysql://me:${PASSWORD}@db/x", None),
        ("postgresql://me@db/x?password=a@b", "postgresql://me@db/x?password=***"),
        ("--db=postgresql://me:abc@db/x and me@home", "--db=postgresql://me:***@db/x and me@home"),
        ("https://token123@host/repo.git", "https://***@host/repo.git"),
        (
            "https://b/d?X-Amz-Signature=abc&code=0123456789&v=1",
            "https://b/d?X-Amz-Signature=***&code=***&v=1",
        ),
        ("http://host:8080/get?file=train_large.csv", None),
        ("WANDB_API_KEY=abc run --hub_token def --lr 1", "WANDB_API_KEY=*** run --hub_token *** --lr 1"),
        ('{"password": "two words", "user": "me"}', '{"password": "***", "user": "me"}'),
        ("-H 'Authorization: Bearer a1b2c3'", "-H 'Authorization: *** ***'"),
        (f"401 for hf_{'a' * 34}.", "401 for ***."),
        ("--max_tokens=100 --pad_token=<pad> --tokenizer bert --sort_key len --use_auth_token true", None),
        ("sig=0.3 --api-key={key} KeyError: 'token' the password is wrong", None),
        ("--openai-key FAKE02abcdef --key=q1w2e3r4t5y6u7", "--openai-key *** --key=***"),
        ("openai_key: 123e4567-e89b-12d3-a456-4266f4174000", "openai_key: ***"),
        ("--key label --model_key MobileNetV3Small --key meta-llama/Llama-3.1-8B-Instruct", None),
        ("--key data/3f2a9c8b7d6e.csv --ssh-key /keys/3f2a9c8b7d6e --eos_token <|reserved_200018|>", None),
        ("curl -u me:pw --user=me@x.org:pw", "curl -u me:*** --user=me@x.org:***"),
        ("docker run -u 1000:1000 python -u tune.py:main -u http://host", None),
        (
            "https://hooks.slack.com/services/T0/B0/FAKE10abcdefabcdef",
            "https://hooks.slack.com/services/T0/B0/***",
        ),
        ("--webhook https://host/FAKE10abcdefabcdef/send", "--webhook https://host/***/send"),
        ("https://host/data/3f2a9c8b7d6e3f2a9c8b7d6e/train.csv", None),
    ],
)
def test_what_counts_as_a_secret(text, shown):
    assert redacted(text) == redacted(redacted(text)) == (shown or text)


def test_the_word_before_a_secret_may_name_it():
    assert redacted(["-u", "me:pw", "--key", "FAKE02abcdef"]) == ["-u", "me:***", "--key", "***"]


@pytest.mark.parametrize(
    "secret", ["q1w2e3r4t5y6u7i8o9p0a1s2d3f4g5h6j7k8l9ZZ", "correct horse-battery+staple"]
)
def test_what_a_cut_leaves_of_a_secret_is_hidden(secret):
    for length in range(8, len(secret)):
        text = f"bad key={secret[:length]} ... {secret[-length:]}'] and {secret[:length]}."
        assert redacted(text, {secret}).replace(" ", "") == "badkey=***...***']and***."


def test_what_only_resembles_a_variable_stays():
    text = "/home/me/runs https://example.org/other my-experiments/1"
    assert redacted(text, {"/home/me/runs/data", "https://example.org/api", "all-experiments"}) == text


def test_a_shortened_line_keeps_no_part_of_a_secret():
    write(
        'printf "401 for $KEY %0$1d"; exit 1',
        space={"x": [215, 245]},
        env={"KEY": "q1w2e3r4t5y6u7i8o9p0a1s2d3f4g5h6j7k8FAKE"},
    )
    hpsearch("run", "space.yaml")
    reasons = [each["reason"] for each in trials()]
    assert len(reasons) == 2 and all("000" in each and "FAKE" not in each for each in reasons)


def test_a_command_gets_its_secrets_and_only_its_own_log_has_them():
    write(
        'echo "$KEY $PLACE $*" >> given; echo "keys: $KEY $PLACE"; echo loss=$1',
        command="env KEY=x TRACKER_API_KEY=FAKE111 sh train.sh {x} --password FAKE222 {data} {api_key}",
        space={"x": [1], "data": SIGNED, "api_key": "FAKE555"},
        env={"PLACE": "FAKE666", "THREADS": 4},
    )
    assert run()["outcomes"] == {"completed": 2}
    given = sorted(Path("given").read_text().splitlines())
    assert given == [f"x FAKE666 1 --password FAKE222 {url} FAKE555" for url in SIGNED]
    assert len({each["params"]["data"] for each in trials()}) == 2
    assert files_with_a_secret() == {"trials", "logs"}
    for command in ("status", "trials", "check", "run"):
        assert "FAKE" not in "".join(succeeding(command, "space.yaml"))


def test_a_new_key_is_no_edit_and_a_rerun_gets_it():
    write(
        "echo $2 >> given; echo loss=$1",
        command="sh train.sh {x} {api_key}",
        space={"x": UNIT, "api_key": "FAKE-1"},
    )
    run("--trials=2")
    Path("given").unlink()
    later = (
        "--set=space.api_key=FAKE-2",
        "--set=space.x.max=3.0",
        "--set=study.confirm={trials: 2, seeds: 1}",
    )
    assert run("--trials=2", *later)["outcomes"] == {"completed": 2}
    assert Path("given").read_text().split() == ["FAKE-2"] * 2


def test_a_secret_that_a_failing_function_repeats_is_hidden(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "FAKE777")
    Path("tune.py").write_text(f"""
import os
def objective(trial):
    assert trial.suggest_categorical("data", {SIGNED}) in {SIGNED}
    trial.set_user_attr("login", {{"place": os.environ["PLACE"], "password": "FAKE888"}})
    raise PermissionError(f"bad key {{os.environ['SERVICE_TOKEN']}}")
""")
    monkeypatch.setenv("PLACE", "")  # The function runs in this process.
    Path("space.yaml").write_text(json.dumps({"function": "tune.py:objective", "env": {"PLACE": "FAKE666"}}))
    status, _, err = hpsearch("run", "space.yaml", "--trials=2")
    assert (status, err.endswith("PermissionError: bad key ***\n")) == (1, True)
    assert [each["attributes"]["login"] for each in trials()] == [{"place": "***", "password": "***"}] * 2
    assert len({each["params"]["data"] for each in trials()}) == 2
    assert files_with_a_secret() <= {"trials", "logs"}
