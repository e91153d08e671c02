"""Throw-away database servers, on loopback by default, for the tests and the benchmarks."""

import os
import pwd
import shutil
import signal
import socket
import sqlite3
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

PASSWORD = "p@ss:/w?rd#{0}%41 é\\'\"&+€"


class Missing(Exception):
    """The server is not installed."""


def _program(name, package):
    folders = [os.environ.get("PATH", ""), "/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    if found := shutil.which(name, path=os.pathsep.join(folders)):
        return found
    raise Missing(f"{name} is not installed (Debian package {package})")


class _Server:
    """Subclasses give `install`, `command`, `admin` and `CRASH`."""

    def __init__(self, host="127.0.0.1"):
        self.host = host

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="hpsearch-db-"))
        self.process = None
        self._as_user = {"cwd": self.folder}
        if os.geteuid() == 0:  # None of them runs as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._as_user |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        self.port = _unused_port(self.host)
        try:
            self.install()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self.folder, ignore_errors=True)

    def run(self, *command):
        done = subprocess.run(command, capture_output=True, text=True, **self._as_user)
        assert done.returncode == 0, done.stdout + done.stderr

    def start(self):
        log = self.folder / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(self.command(), stdout=output, stderr=output, **self._as_user)
        deadline = time.monotonic() + 120
        while True:
            try:
                return self.admin().close()
            except Exception:
                assert self.process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)

    def crash(self):
        """Stop with no warning to the clients and no checkpoint."""
        if self.process:
            self.process.send_signal(self.CRASH)
            self.process.wait()
            self.process = None

    @contextmanager
    def outage(self):
        self.crash()
        try:
            yield
        finally:
            self.start()

    def execute(self, statement, *arguments):
        with closing(self.admin()) as connection:
            connection.cursor().execute(statement, *arguments)

    def new_url(self):
        """An empty database. The password is written as it is, with no escaping."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(self.CREATE.format(name))
        return f"{self.SCHEME}://searcher:{PASSWORD}@{self.host}:{self.port}/{name}"


class Postgres(_Server):
    SCHEME, CRASH, CREATE = "postgres", signal.SIGQUIT, "CREATE DATABASE {} OWNER searcher"

    def install(self):
        from psycopg import sql

        initdb = _program("initdb", "postgresql")
        login = ["-U", "admin", "--auth-local=trust", "--auth-host=scram-sha-256"]
        self.run(initdb, "-D", "data", *login, "--no-sync", "--no-locale", "-E", "UTF8")
        with (self.folder / "data" / "pg_hba.conf").open("a") as rules:
            rules.write("host all all samenet scram-sha-256\n")
        self.start()
        self.execute(sql.SQL("CREATE ROLE searcher LOGIN PASSWORD {}").format(PASSWORD))

    def command(self):
        where = ["-h", self.host, "-p", str(self.port), "-k", str(self.folder)]
        # A clock far from UTC shows up any mixing of the two.
        return [_program("postgres", "postgresql"), "-D", "data", *where, "-F", "-c", "timezone=Asia/Tokyo"]

    def admin(self, database="postgres"):
        import psycopg

        return psycopg.connect(
            host=str(self.folder), port=self.port, user="admin", dbname=database, autocommit=True
        )

    @contextmanager
    def locked(self, url):
        with closing(self.admin(url.rpartition("/")[2])) as connection:
            connection.execute("BEGIN; LOCK TABLE studies, trial_heartbeats IN EXCLUSIVE MODE")
            yield


class GermanPostgres(Postgres):
    """Its messages are in German. The locale is compiled into its own folder."""

    def install(self):
        if not Path("/usr/share/i18n/locales/de_DE").exists():
            raise Missing("the sources of the locales are not installed (Debian package locales)")
        self.run(_program("localedef", "libc-bin"), "-i", "de_DE", "-f", "UTF-8", "./de_DE.UTF-8")
        super().install()

    def command(self):
        settings = ["LANGUAGE=", f"LOCPATH={self.folder}"]
        return ["env", *settings, *super().command(), "-c", "lc_messages=de_DE.UTF-8"]


class PgBouncer(_Server):
    """In transaction mode, in front of a `Postgres`. Its few sessions take turns between the clients."""

    CRASH = signal.SIGKILL

    def __init__(self, postgres):
        super().__init__(postgres.host)
        self.postgres = postgres

    def install(self):
        users = '"searcher" "{}"\n'.format(PASSWORD.replace('"', '""'))
        (self.folder / "users").write_text(users, "utf-8")
        settings = [
            *("[databases]", f"* = host={self.postgres.folder} port={self.postgres.port}", "[pgbouncer]"),
            *(f"listen_addr = {self.host}", f"listen_port = {self.port}", "unix_socket_dir ="),
            *("auth_type = scram-sha-256", "auth_file = users", "admin_users = searcher"),
            *("pool_mode = transaction", "default_pool_size = 2", "server_round_robin = 1"),
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(settings))
        self.start()

    def command(self):
        return [_program("pgbouncer", "pgbouncer"), "pgbouncer.ini"]

    def admin(self):
        import psycopg

        return psycopg.connect(
            host=self.host, port=self.port, user="searcher", password=PASSWORD, dbname="pgbouncer"
        )

    def new_url(self):
        return self.postgres.new_url().replace(f":{self.postgres.port}/", f":{self.port}/")


class MariaDB(_Server):
    SCHEME, CRASH, CREATE = "mysql", signal.SIGKILL, "CREATE DATABASE {}"

    def _options(self):
        return [
            "--no-defaults",
            f"--datadir={self.folder}/data",
            f"--tmpdir={self.folder}",
            "--innodb-log-file-size=8M",
        ]

    def install(self):
        installer = _program("mariadb-install-db", "mariadb-server")
        plain = ["--auth-root-authentication-method=normal", "--skip-test-db", "--skip-name-resolve"]
        self.run(installer, *self._options(), *plain)
        self.start()
        self.execute("GRANT ALL ON *.* TO searcher@'127.0.0.1' IDENTIFIED BY %s", [PASSWORD])

    def command(self):
        where = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder}/socket"]
        habits = ["--skip-name-resolve", "--innodb-flush-log-at-trx-commit=2", "--default-time-zone=+09:00"]
        return [_program("mariadbd", "mariadb-server"), *self._options(), *where, *habits]

    def admin(self, database=None):
        import pymysql

        return pymysql.connect(
            unix_socket=f"{self.folder}/socket", user="root", database=database, autocommit=True
        )

    @contextmanager
    def locked(self, url):
        with closing(self.admin(url.rpartition("/")[2])) as connection:
            connection.cursor().execute("LOCK TABLES studies WRITE, trial_heartbeats WRITE")
            yield


class MySQL(MariaDB):
    """MySQL itself, whose `mysqld` must come before MariaDB's on the PATH."""

    def _server(self):
        program = shutil.which("mysqld")
        if not program or "MariaDB" in subprocess.check_output([program, "--version"], text=True):
            raise Missing("MySQL's mysqld is not on the PATH (conda-forge package mysql-server)")
        return [program, "--no-defaults", f"--datadir={self.folder}/data", f"--tmpdir={self.folder}"]

    def install(self):
        self.run(*self._server(), "--initialize-insecure")
        self.start()
        self.execute("CREATE USER searcher IDENTIFIED BY %s", [PASSWORD])
        self.execute("GRANT ALL ON *.* TO searcher")

    def command(self):
        where = [f"--bind-address={self.host}", f"--port={self.port}", f"--socket={self.folder}/socket"]
        habits = ["--skip-name-resolve", "--innodb-flush-log-at-trx-commit=2", "--default-time-zone=+09:00"]
        return [*self._server(), *where, *habits, "--mysqlx=OFF", "--skip-log-bin"]


class SQLite:
    """It has no server to stop, so its outage is a lock on the newest file."""

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="hpsearch-db-"))
        self._latest = None
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder, ignore_errors=True)

    def new_url(self):
        self._latest = f"sqlite:///{self.folder}/{uuid.uuid4().hex[:12]} {{0}} 100%/study.db"
        return self._latest

    def outage(self):
        return self.locked(self._latest)

    @contextmanager
    def locked(self, url):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=60)) as connection:
            connection.execute("BEGIN EXCLUSIVE")
            yield


SERVERS = {"sqlite": SQLite, "postgresql": Postgres, "mariadb": MariaDB}


def _unused_port(host):
    """One below the range that clients draw from, so that none takes it while the server is down."""
    for port in range(20_000 + os.getpid() * 7 % 10_000, 32_000):
        with socket.socket() as probe:
            try:
                probe.bind((host, port))
            except OSError:
                continue
            return port
    raise OSError("no free port")
