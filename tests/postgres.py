"""A PostgreSQL cluster of our own, in a temporary folder and on a Unix socket only."""

import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

_FOLDERS = [os.environ["PATH"], *map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))]
PG_CTL = shutil.which("pg_ctl", path=os.pathsep.join(_FOLDERS))


class LocalPostgres:
    """`with LocalPostgres() as server`. If `durable`, it runs with PostgreSQL's default settings."""

    def __init__(self, durable=False):
        self._options = "" if durable else "-c fsync=off"

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="spanward-pg-"))
        # PostgreSQL refuses to run as root.
        self._user = "nobody" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._folder, self._user)
        self._control("initdb", "-o", "--no-sync --auth=trust --username=hub --encoding=UTF8 --locale=C")
        self.start()
        return self

    def __exit__(self, *_):
        try:
            self.stop()
        finally:
            shutil.rmtree(self._folder)

    @property
    def pid(self):
        return int((self._folder / "data/postmaster.pid").read_text().split()[0])

    def start(self):
        options = f"-c listen_addresses= -k {self._folder} {self._options}"
        self._control("start", "-l", self._folder / "log", "-o", options)

    def stop(self):
        self._control("stop", "-m", "immediate")

    def new_database(self, encoding="UTF8"):
        """The URL of an empty one."""
        name = f"fleet_{uuid.uuid4().hex[:8]}"
        with psycopg.connect(self._url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} ENCODING {encoding} TEMPLATE template0")
        return self._url(name)

    def _url(self, database):
        return f"postgresql://hub@/{database}?host={self._folder}"

    def _control(self, *arguments):
        command = [PG_CTL, *arguments, "-D", self._folder / "data", "--timeout=120"]
        done = subprocess.run(command, user=self._user, cwd=self._folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
