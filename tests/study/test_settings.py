"""The `study` section, and storage URLs."""

import logging
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import event

from hpsearch.base.errors import InputError, RunError
from hpsearch.config.study import StudySettings
from hpsearch.search.opening import open_study
from hpsearch.storage import database, url
from hpsearch.storage.reading import read_study
from hpsearch.storage.url import parse_url
from tests.study.searching import FINGERPRINT, run, settings_for


@pytest.mark.parametrize(
    ("study", "problem"),
    [
        ({"sampler": "tpee"}, 'study.sampler: "tpee" is not a sampler. Did you mean "tpe"?'),
        (
            {"pruner": {"name": "medain"}},
            'study.pruner.name: "medain" is not a pruner. Did you mean "median"?',
        ),
        ({"sampler": {"name": "tpe", "n_startup": 3}}, 'Did you mean "n_startup_trials"?'),
        ({"sampler": {"name": "random", "scramble": True}}, "random has no such option. It has none."),
        ({"pruner": {"name": "asha", "reduction_factor": 1}}, "study.pruner.reduction_factor"),
        ({"pruner": {"name": "hyperband", "min_resource": 9, "max_resource": 3}}, "below min_resource"),
        ({"workers": "many"}, 'or "auto"'),
        ({"trial_timeout": "soon"}, "not a duration"),
        ({"warm_start_from": {"trials": 3}}, "name or a storage"),
    ],
    ids=str,
)
def test_a_wrong_setting_is_explained(tmp_path, study, problem):
    with pytest.raises(InputError) as refusal:
        settings_for(tmp_path, **study)
    assert problem in str(refusal.value)


def test_settings_survive_being_written_out():
    study = StudySettings.model_validate({"sampler": "QMC", "pruner": {"name": "asha", "min_resource": 4}})
    assert StudySettings.model_validate(study.model_dump(mode="json")) == study


def test_the_default_budget_gives_way_to_a_timeout_or_a_grid():
    written = [{}, {"timeout": "1m"}, {"sampler": "grid"}, {"timeout": "1m", "trials": 3}]
    assert [StudySettings.model_validate(each).budget for each in written] == [50, None, None, 3]


@pytest.mark.parametrize(
    ("written", "driver", "shown"),
    [
        ("postgres://u:secret@h/d", "postgresql+psycopg", "postgresql://u@h/d"),
        (
            "postgresql+psycopg2://u:secret@h:5/d?sslmode=require",
            "postgresql+psycopg",
            "postgresql://u@h:5/d",
        ),
        ("postgresql://u@corp:secret@[::1]:5/d", "postgresql+psycopg", "postgresql://u%40corp@[::1]:5/d"),
        ("postgresql:///d?host=/run/pg&password=secret", "postgresql+psycopg", "postgresql:///d"),
        ("mysql://u:secret@h/d", "mysql+pymysql", "mysql://u@h/d"),
        ("MariaDB+mysqldb://u@h/d?user=a@b&password=secret", "mysql+pymysql", "mysql://u@h/d"),
    ],
)
def test_the_usual_spellings(written, driver, shown):
    parsed = parse_url(written)
    assert (parsed.url.drivername, str(parsed), parsed.passwords) == (driver, shown, ("secret",))
    assert "secret" not in repr(parsed) + parsed.url.render_as_string(hide_password=False)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("ab4@:/?#%&={}[] \\é\n", min_size=1))
def test_a_password_may_hold_any_character_escaped_or_not(password):
    for written in (password, quote(password, safe="")):
        parsed = parse_url(f"postgresql://user:{written}@host:5432/db?sslmode=disable")
        assert password in parsed.passwords
        assert str(parsed) == "postgresql://user@host:5432/db"


@pytest.mark.parametrize(
    "written",
    [
        "redis://u:secret@h/0",
        "mysql://u:secret@h",
        "mysql://u:secret/d",
        "u:secret@h/d",
        "u:secret@h/d?x=a://b",
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(written):
    with pytest.raises(InputError, match=r"study\.storage") as refusal:
        parse_url(written)
    assert "secret" not in str(refusal.value)


def test_sqlite_by_url_or_by_path():
    assert parse_url("sqlite:///a/b.db?timeout=5").file == parse_url("a/b.db").file == Path.cwd() / "a/b.db"
    with pytest.raises(InputError, match="needs a file"):
        parse_url("sqlite:///:memory:")


def test_a_missing_driver_is_named_with_its_extra(monkeypatch):
    monkeypatch.setattr(url, "find_spec", lambda _: None)
    with pytest.raises(InputError, match=r"needs pymysql.*\[mysql\]"):
        parse_url("mariadb://h/d")


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (tmp_path / "study.db").write_text("notes " * 100)
    with pytest.raises((InputError, RunError), match="not a database"):
        open_study(settings_for(tmp_path), FINGERPRINT)
    assert (tmp_path / "study.db").read_text() == "notes " * 100


def test_a_server_that_never_answers_ends_in_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "FIRST_CONTACT_PATIENCE", 0.2)
    with pytest.raises(RunError, match="does not answer") as failure:
        open_study(settings_for(tmp_path, storage=f"postgresql://u:secret@/d?host={tmp_path}"), FINGERPRINT)
    assert "secret" not in str(failure.value)


def test_a_connection_that_dies_on_its_way_back_to_the_pool_prints_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(logging.root, "handlers", [])

    def die(*_):
        raise ConnectionResetError

    with open_study(settings_for(tmp_path), FINGERPRINT) as study:
        study.database.read(lambda connection: event.listen(connection.engine, "reset", die, once=True))
        assert study.trials() == []
    assert capsys.readouterr().err == ""


def test_stored_settings_hold_no_login_of_any_url(tmp_path):
    plain = settings_for(tmp_path, trials=1)
    data = plain.data.model_copy(update={"train": ("https://u:secret@files.invalid/rows.csv?sig=secret",)})
    run(plain.model_copy(update={"data": data}))
    assert b"secret" not in (tmp_path / "study.db").read_bytes()
    with read_study(plain) as study:
        assert study.optuna.user_attrs["settings"]["data"]["train"] == [
            "https://u:***@files.invalid/rows.csv?sig=***"
        ]
