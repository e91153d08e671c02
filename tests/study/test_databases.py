"""Databases that others have used, poolers, failovers, translated errors, and a URL's options and hosts."""

import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import optuna
import pytest
from sqlalchemy import MetaData, text
from sqlalchemy.exc import DBAPIError

from hpsearch.base.errors import InputError, RunError
from hpsearch.search.opening import open_study
from hpsearch.storage.database import Database, Unavailable
from hpsearch.storage.reading import read_study
from hpsearch.storage.schema import create_schema
from hpsearch.storage.url import parse_url
from tests.study.conftest import skip_outside_ci
from tests.study.searching import FINGERPRINT, run, settings_for, trials_of, wait_until
from tests.study.servers import PASSWORD, GermanPostgres, Missing, PgBouncer, Postgres

on_postgresql = pytest.mark.parametrize("server", ["postgresql"], indirect=True)
ALEMBIC = "CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)"
LIMITS = "SELECT current_setting('lock_timeout'), current_setting('idle_in_transaction_session_timeout')"


def execute(url, *statements):
    """Returns the last one's rows."""

    def work(connection):
        *_, result = [connection.execute(text(each)) for each in statements]
        return result.all() if result.returns_rows else None

    with closing(Database(parse_url(url))) as database:
        return database.write(work)


def contents(url):
    def read(connection):
        (found := MetaData()).reflect(connection)
        return {name: connection.execute(table.select()).all() for name, table in found.tables.items()}

    with closing(Database(parse_url(url))) as database:
        return database.read(read)


def assert_refused_untouched(settings, problem):
    before = contents(settings.storage_url)
    for opening in (lambda: open_study(settings, FINGERPRINT), lambda: read_study(settings)):
        with pytest.raises(InputError, match=problem):
            opening()
    assert contents(settings.storage_url) == before


@pytest.mark.parametrize(
    ("table", "statements"),
    [
        ("alembic_version", [ALEMBIC, "INSERT INTO alembic_version VALUES ('4465047574b1')"]),
        ("alembic_version", [ALEMBIC]),
        ("trials", ["CREATE TABLE trials (patient INTEGER)"]),
        ("version_info", ["CREATE TABLE version_info (build INTEGER)"]),
    ],
    ids=["revision", "no revision yet", "trials", "version_info"],
)
def test_another_applications_database_is_refused(url, tmp_path, table, statements):
    execute(url, *statements)
    assert_refused_untouched(settings_for(tmp_path, storage=url), f'another application.*"{table}"')


def test_mlflows_own_database_is_refused(tmp_path):
    file = tmp_path / "mlflow.db"
    create = "import sys, mlflow; mlflow.MlflowClient(sys.argv[1]).create_experiment('theirs')"
    offline = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
    subprocess.run([sys.executable, "-c", create, f"sqlite:///{file}"], check=True, env=offline, cwd=tmp_path)
    before = file.read_bytes()
    assert_refused_untouched(settings_for(tmp_path, storage=str(file)), "another application, such as MLflow")
    assert file.read_bytes() == before


@pytest.mark.parametrize("revision", ["v2.6.0.a", "v9.0.0.a"])
def test_the_tables_of_another_optuna_are_refused(url, tmp_path, revision):
    run(settings_for(tmp_path, storage=url, trials=1))
    execute(
        url,
        f"UPDATE alembic_version SET version_num = '{revision}'",
        f"UPDATE version_info SET library_version = '{revision[1:-2]}'",
    )
    assert_refused_untouched(settings_for(tmp_path, storage=url), f"Optuna {revision[1:-2]}.*storage upgrade")


def test_the_schema_is_the_one_that_optuna_creates(tmp_path):
    ours, theirs = (tmp_path / name for name in ("ours.db", "theirs.db"))
    with closing(Database(parse_url(str(ours)))) as database:
        database.write(create_schema)
    optuna.storages.RDBStorage(f"sqlite:///{theirs}").engine.dispose()
    with closing(sqlite3.connect(ours)) as one, closing(sqlite3.connect(theirs)) as other:
        assert sorted(one.iterdump()) == sorted(other.iterdump())


def test_a_study_still_opens_after_the_other_application_got_its_revision_back(tmp_path):
    run(settings := settings_for(tmp_path, trials=1))
    execute(settings.storage_url, "UPDATE alembic_version SET version_num = '4465047574b1'")
    run(settings := settings_for(tmp_path, trials=2))
    assert len(trials_of(settings)) == 2
    assert contents(settings.storage_url)["alembic_version"] == [("4465047574b1",)]


def test_a_first_start_that_is_cut_short_is_made_good_by_the_next(url, tmp_path):
    def interrupted(connection):
        create_schema(connection)
        raise KeyboardInterrupt

    with closing(Database(parse_url(url))) as database, pytest.raises(KeyboardInterrupt):
        database.write(interrupted)
    assert contents(url) == {} or url.startswith("mysql")  # which commits each new table
    run(settings_for(tmp_path, storage=url, trials=1))
    assert contents(url)["alembic_version"] == [("v3.2.0.a",)]


@pytest.fixture
def pooled_url(server):
    try:
        with PgBouncer(server) as pooler:
            yield pooler.new_url()
    except Missing as missing:
        skip_outside_ci(str(missing))


@on_postgresql
def test_workers_start_together_through_pgbouncer(pooled_url, crew, tmp_path):
    assert execute(pooled_url, LIMITS) == [("3s", "30s")]
    settings = settings_for(tmp_path, storage=pooled_url, trials=24)
    for _ in range(3):
        crew.start(run, settings)
    assert crew.exit_codes() == [0, 0, 0]
    assert [trial.outcome for trial in trials_of(settings)] == ["completed"] * 24
    with read_study(settings) as study:
        assert len(study.optuna.trials) == 24


@on_postgresql
def test_what_pgbouncer_refuses_is_not_waited_for(pooled_url, tmp_path):
    for wrong in (pooled_url.replace("p@ss", "p@sz"), f"{pooled_url}?options=-c%20geqo%3Doff"):
        with pytest.raises(InputError, match="Cannot use the database"):
            open_study(settings_for(tmp_path, storage=wrong), FINGERPRINT)


@on_postgresql
def test_a_urls_options_hold_beside_our_limits(url):
    query = f"{LIMITS}, current_setting('work_mem')"
    assert execute(f"{url}?options=-c%20work_mem%3D7MB", query) == [("3s", "30s", "7MB")]


@pytest.mark.parametrize("server", ["mariadb"], indirect=True)
def test_a_urls_init_command_holds_beside_our_limits(url):
    query = "SELECT @@innodb_lock_wait_timeout, @@lock_wait_timeout, @@wait_timeout, @own"
    assert execute(f"{url}?init_command=SET%20%40own%3D7", query) == [(3, 3, 30, 7)]


@on_postgresql
def test_a_list_of_hosts_leads_to_the_one_that_is_up(server, url, tmp_path):
    down = str(Path(server.folder, "down")).replace("/", "%2F")
    listed = url.replace("@127.0.0.1", f"@{down}:5432,127.0.0.1")
    run(settings := settings_for(tmp_path, storage=listed, trials=1))
    with read_study(settings) as study:
        assert len(study.optuna.trials) == 1


@contextmanager
def read_only_for_new_sessions(server, url):
    """Those sessions stay so afterwards, as do connections to a server that has been demoted."""
    name, is_postgresql = url.rpartition("/")[2], isinstance(server, Postgres)
    change = (
        f"ALTER DATABASE {name} SET default_transaction_read_only"
        if is_postgresql
        else "SET GLOBAL tx_read_only"
    )
    server.execute(f"{change} = on")
    try:
        yield
    finally:
        server.execute(f"{change} = off")


def insert(connection):
    connection.execute(text("INSERT INTO notes VALUES (7)"))


@pytest.mark.parametrize("server", ["postgresql", "mariadb"], indirect=True)
@pytest.mark.parametrize("by_heartbeat", [False, True])
def test_after_a_failover_no_read_only_connection_is_used_again(server, url, by_heartbeat):
    execute(url, "CREATE TABLE notes (value INTEGER)")
    with read_only_for_new_sessions(server, url):
        database = Database(parse_url(url))
        database.read(lambda _: database.read(lambda _: database.read(lambda _: None)))  # Three in the pool.
    with closing(database), database.waiting():
        if by_heartbeat:  # which tries only once each time
            with pytest.raises(DBAPIError):
                database.attempt(insert, writing=True)
            database.attempt(insert, writing=True)
        else:
            database.write(insert)
    assert execute(url, "SELECT value FROM notes") == [(7,)]


@pytest.mark.parametrize("server", ["mariadb"], indirect=True)
def test_mysqls_read_only_option_is_waited_out_on_a_new_connection(server, url):
    def session(connection):
        return connection.execute(text("SELECT CONNECTION_ID()")).scalar()

    execute(url, "CREATE TABLE notes (value INTEGER)")
    server.execute(
        f"GRANT ALL ON {url.rpartition('/')[2]}.* TO plain@'127.0.0.1' IDENTIFIED BY %s", [PASSWORD]
    )
    with closing(Database(parse_url(url.replace("searcher", "plain")))) as database:
        before = database.read(session)
        server.execute("SET GLOBAL read_only = on")
        try:
            with database.waiting(lambda: 0), pytest.raises(Unavailable, match="--read-only"):
                database.write(insert)
        finally:
            server.execute("SET GLOBAL read_only = off")
        assert database.read(session) != before


@on_postgresql
def test_a_list_of_hosts_with_only_a_standby_is_waited_for_at_the_start(server, url, monkeypatch):
    monkeypatch.setattr("hpsearch.storage.database.FIRST_CONTACT_PATIENCE", 0.2)
    with read_only_for_new_sessions(server, url), pytest.raises(Unavailable, match="read-only"):
        Database(parse_url(f"{url}?target_session_attrs=read-write"))


def test_a_wrong_statement_is_not_waited_for_whatever_its_words(url):
    with (
        closing(Database(parse_url(url))) as database,
        database.waiting(),
        pytest.raises(RunError) as failure,
    ):
        database.read(lambda connection: connection.execute(text("SELECT 1 FROM locked")))
    assert str(failure.value).startswith("Cannot use the database")


@pytest.fixture(scope="module")
def german():
    try:
        with GermanPostgres() as server:
            yield server
    except Missing as missing:
        skip_outside_ci(str(missing))


@pytest.mark.parametrize(
    ("right", "wrong", "words"),
    [
        (PASSWORD, "another", "Passwort-Authentifizierung .* fehlgeschlagen"),
        (PASSWORD, "", "no password supplied"),  # The client's own words.
        ("searcher", "nobody", "Passwort-Authentifizierung .* fehlgeschlagen"),
        ("/test_", "/absent_", "Datenbank .* existiert nicht"),
    ],
    ids=["password", "no password", "user", "database"],
)
def test_a_refusal_in_another_language_is_not_waited_for(german, right, wrong, words):
    with pytest.raises(InputError, match=f"Cannot use the database.*{words}"):
        Database(parse_url(german.new_url().replace(right, wrong)))


def test_a_server_that_speaks_another_language_is_waited_for_until_it_is_up(german):
    url, said = german.new_url().replace(PASSWORD, quote(PASSWORD, safe="")), []
    with ThreadPoolExecutor(1) as threads:
        with german.outage():
            opening = threads.submit(Database, parse_url(url), notice=said.append)
            wait_until(lambda: said or opening.done())
        opening.result().close()
    assert said[1:] == ["The database is back."]


def test_once_logged_in_a_closed_database_is_an_outage(german):
    url = german.new_url()
    name = url.rpartition("/")[2]
    with closing(Database(parse_url(url))) as database, database.waiting(lambda: 0.2):
        german.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        database.close()
        with pytest.raises(Unavailable, match="akzeptiert gegenwärtig keine Verbindungen"):
            database.read(lambda _: None)


@pytest.mark.parametrize(
    ("written", "hosts", "ports"),
    [
        ("a:5432,b:5433/d", "a,b", "5432,5433"),
        ("a,[::1]:7/d", "a,::1", ",7"),
        ("/d?host=a,b&port=1,2", "a,b", "1,2"),
        ("/d?host=a:1&host=b:2", "a,b", "1,2"),
    ],
)
def test_the_spellings_of_a_list_of_hosts(written, hosts, ports):
    url = parse_url(f"postgresql://u:secret@{written}").url
    _, arguments = url.get_dialect()().create_connect_args(url)
    assert (arguments["host"], arguments["port"]) == (hosts, ports)
    assert arguments["target_session_attrs"] == "read-write"
