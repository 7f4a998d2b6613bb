"""A team's deployment on four machines that share no folder: a control plane, two builders and a measuring worker."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg

from patchwatt.base.errors import InfraError
from patchwatt.base.processes import find_program
from patchwatt.base.settings import Settings
from patchwatt.deploy.stack.services import CONTROL_PLANE
from patchwatt.pipeline.database import control_plane
from patchwatt.pipeline.database.connection import connect
from patchwatt.pipeline.database.postgres import find_programs
from patchwatt.pipeline.database.schema import MEASURING
from tests.support.network import Container, Network
from tests.support.pipeline import write_fixes
from tests.support.s3 import S3Server

PATCHWATT = (sys.executable, "-P", "-m", "patchwatt")
BUILDERS = ("builder-1", "builder-2")
MEASURER = "measurer"
_SECRETS = ("airflow_database_url", "secret", "admin_password", "measure_password")


class Cluster:
    def __init__(self, folder, held, repository, choices):
        self.folder, self._held = folder, held
        network = held.enter_context(Network())
        self.machines = {name: network.add(name) for name in ("control", *BUILDERS, MEASURER)}
        self.containers = {}
        control, self._password = self.machines["control"], secrets.token_hex(16)
        (folder / "logs").mkdir(parents=True)
        self._start_servers(repository)
        self.s3 = held.enter_context(S3Server(folder / "s3", control.address, control.launcher))
        self.choices = {
            "database_url": f"postgresql://patchwatt:{self._password}@{control.address}/postgres",
            "airflow_database_url": f"postgresql://patchwatt:{self._password}@{control.address}/airflow",
            "broker_url": f"redis://:{self._password}@{control.address}:6379",
            "airflow_url": f"http://{control.address}:8080",
            "listen": f"{control.address}:8080",
            "secret": secrets.token_hex(32),
            "admin_password": secrets.token_hex(8),
            "measure_password": secrets.token_hex(8),
            "repository": f"git://{control.address}/{repository.name}",
            "feeds": write_fixes(folder / "feed.csv", {"CVE-2019-0001": "1" * 40}, fixed_in="5.0"),
            "mode": "emulated",
            **self.s3.settings(),
            **choices,
        }
        self.settings = Settings(home=self.home("user"), **{key: str(value) for key, value in self.choices.items()})

    def start(self):
        for name in CONTROL_PLANE:
            self._run(name, "control", "service", name)
        for name in BUILDERS:
            self._run(name, name, "worker", "builder")
        self._run(MEASURER, MEASURER, "worker", "measure")
        self("service", "migrate")
        self.wait_until(self.has_all_workers)

    def __call__(self, *words):
        """As an administrator types it, on a fifth machine."""
        done = subprocess.run([*PATCHWATT, *map(str, words)], env=self.environment("user"), stdout=subprocess.PIPE)
        assert done.returncode == 0, done.stdout
        return done.stdout.decode()

    def json(self, *words):
        return json.loads(self(*words, "--format", "json"))

    def home(self, name):
        return self.folder / "homes" / name

    def environment(self, name):
        is_worker = name in (*BUILDERS, MEASURER, "worker-control")
        chosen = {key: value for key, value in self.choices.items() if not (is_worker and key in _SECRETS)}
        if name == MEASURER:
            login = f"{MEASURING}:{self.choices['measure_password']}"
            chosen["database_url"] = f"postgresql://{login}@{self.machines['control'].address}/postgres"
        chosen |= {"home": self.home(name), "lock_dir": self.home(name) / "locks", "guest_cache": ""}
        kept = {key: value for key, value in os.environ.items() if not key.startswith(("AIRFLOW", "PYTEST", "CCACHE"))}
        return kept | {"no_proxy": "*"} | {f"PATCHWATT_{key.upper()}": str(value) for key, value in chosen.items()}

    def rows(self, query, *values):
        with connect(self.choices["database_url"]) as db:
            return db.execute(query, values or None).fetchall()

    def has_all_workers(self):
        with connect(self.choices["database_url"]) as db:
            return control_plane.workers(db) == {"build": 2, "prefilter": 2, "measure": 1, "control": 1}

    def wait_until(self, condition, seconds=900):
        deadline = time.monotonic() + seconds
        while True:
            try:
                if value := condition():
                    return value
            except (InfraError, psycopg.OperationalError):
                pass  # PostgreSQL is among what gets killed
            assert time.monotonic() < deadline, f"stuck; see {self.folder / 'logs'}"
            time.sleep(0.3)

    def _run(self, name, machine, *words):
        self._contain(name, machine, [*PATCHWATT, *words], self.environment(name))

    def _contain(self, name, machine, command, environment, user=None):
        container = Container(self.machines[machine], command, environment, self.folder / f"logs/{name}.log", user=user)
        self.containers[name] = self._held.enter_context(container)

    def _start_servers(self, repository):
        address, plain = self.machines["control"].address, {"PATH": os.environ["PATH"]}
        data = Path(self._held.enter_context(tempfile.TemporaryDirectory(prefix="patchwatt-postgres-")))
        shutil.chown(data, "nobody")
        (data / "password").write_text(self._password)
        programs, login = find_programs(data), ("--username=patchwatt", "--auth=scram-sha-256", "--pwfile=password")
        initdb = [programs / "initdb", "--no-sync", "--encoding=UTF8", "--locale=C", *login, "data"]
        subprocess.run(initdb, cwd=data, env=plain, user="nobody", check=True, capture_output=True)
        (data / "data/pg_hba.conf").write_text("host all all samenet scram-sha-256\n")
        postgres = [programs / "postgres", "-D", data / "data", "-h", address, "-k", "", "-F"]
        self._contain("postgres", "control", postgres, plain, user="nobody")
        (self.folder / "redis.conf").write_text(f'requirepass {self._password}\nsave ""\ntcp-keepalive 10\n')
        redis = [find_program("redis-server"), self.folder / "redis.conf", "--bind", address]
        self._contain("redis", "control", redis, plain)
        git = [
            "git",
            "daemon",
            "--export-all",
            "--reuseaddr",
            f"--listen={address}",
            f"--base-path={repository.parent}",
        ]
        self._contain("git", "control", [*git, repository], plain)


@contextmanager
def cluster(folder, repository, **choices):
    """With its servers running. `start` starts patchwatt's own parts."""
    with ExitStack() as held:
        yield Cluster(folder, held, repository, choices)
