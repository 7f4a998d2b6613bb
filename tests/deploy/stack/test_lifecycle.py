import ipaddress
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil
import psycopg
import pytest
from tenacity import retry, retry_if_result, stop_after_delay, wait_fixed

from patchwatt.base.errors import InfraError
from patchwatt.base.processes import child, is_alive
from patchwatt.base.stack_folder import StackFolder
from patchwatt.deploy import upkeep
from patchwatt.deploy.stack import api, lifecycle
from patchwatt.deploy.stack.local import Daemon, inherited_environment, invitation, local_services
from patchwatt.deploy.stack.services import QUEUES
from patchwatt.pipeline.database.postgres import Server
from tests.support.airflow import trigger

TOY_BUNDLE = Path(__file__).parent / "toy_bundle"


@retry(retry=retry_if_result(lambda result: not result), wait=wait_fixed(0.5), stop=stop_after_delay(600))
def eventually(look):
    return look()


def main_processes(settings):
    names = set(lifecycle.state(settings).services) - {"postgres"}
    return {name: Daemon(StackFolder(settings.home), name).process() for name in names}


def all_processes(settings):
    postgres = psutil.Process(int((settings.home / "stack/postgres/postmaster.pid").read_text().split()[0]))
    mains = [postgres, *main_processes(settings).values()]
    return [process for main in mains for process in [main, *main.children(recursive=True)]]


def pool_slots(settings):
    return {pool["name"]: pool["slots"] for pool in api.get(settings, "pools")["pools"]}


def task_log(settings, dag, run, task):
    return str(api.get(settings, f"dags/{dag}/dagRuns/{run}/taskInstances/{task}/logs/1")["content"])


def test_a_stack_that_never_ran_is_down_and_looking_creates_nothing(settings):
    state = lifecycle.state(settings)
    assert (state.access, state.is_up, any(state.services.values())) == (None, False, False)
    lifecycle.down(settings)
    with pytest.raises(InfraError, match="patchwatt up"):
        api.get(settings, "dags")
    assert not settings.home.exists()


def test_a_watchdog_whose_home_is_gone_ends_and_starts_nothing(settings, monkeypatch):
    monkeypatch.setattr(lifecycle, "WATCH_SECONDS", 0)
    monkeypatch.setattr(lifecycle, "_start_what_is_due", lambda *_: pytest.fail("it started a stack"))
    lifecycle.watch(settings, TOY_BUNDLE)
    assert not settings.home.exists()


@pytest.mark.stack
def test_the_life_of_a_stack(settings, tmp_path, monkeypatch):
    settings = settings.model_copy(update={"home": tmp_path / "my home"})
    monkeypatch.setenv("PATCHWATT_NOTE", "inherited")
    monkeypatch.setenv("AIRFLOW_HOME", str(tmp_path / "their-airflow"))
    monkeypatch.setenv("AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_ALL_ADMINS", "True")
    try:
        with ThreadPoolExecutor() as pool:
            (access,) = set(pool.map(lambda _: lifecycle.up(settings, bundle=TOY_BUNDLE), range(2)))
        assert lifecycle.state(settings).is_up
        assert not (tmp_path / "their-airflow").exists()
        check_privacy(settings, access)
        assert probe(settings, "scheduler") == 0
        check_only_what_died_is_restarted(settings, access)
        check_every_queue_runs_tasks(settings)
        settings = check_another_worker_takes_over_measuring(settings, tmp_path / "other home")
        processes = start_lingering_task(settings, tmp_path)
    finally:
        lifecycle.down(settings)
    assert (tmp_path / "released").exists()
    assert [process for process in processes if is_alive(process)] == []
    assert not any(lifecycle.state(settings).services.values())


def probe(settings, name):
    environment = inherited_environment(settings) | local_services(settings, TOY_BUNDLE)[name].environment
    return subprocess.call([sys.executable, "-m", "patchwatt", "service", name, "--check"], env=environment)


def check_privacy(settings, access):
    pids = {process.pid for process in all_processes(settings)}
    listening = [each.laddr for each in psutil.net_connections() if each.pid in pids and each.status == "LISTEN"]
    assert len(listening) >= 2
    assert all(ipaddress.ip_address(address.ip).is_loopback for address in listening)

    assert httpx.get(f"{access.url}/api/v2/dags", trust_env=False, timeout=60).status_code == 401
    assert httpx.get(f"{access.url}/auth/token", trust_env=False, timeout=60).status_code == 403
    with socket.create_connection(("127.0.0.1", StackFolder(settings.home).port("redis"))) as redis:
        redis.sendall(b"PING\r\n")
        assert redis.recv(100).startswith(b"-NOAUTH")


def check_only_what_died_is_restarted(settings, access):
    before = main_processes(settings)
    orphans = before["worker-measure"].children()
    before["worker-measure"].kill()
    eventually(lambda: main_processes(settings)["worker-measure"] not in (None, before["worker-measure"]))

    assert lifecycle.up(settings, bundle=TOY_BUNDLE) == access
    assert [name for name, process in main_processes(settings).items() if process != before[name]] == ["worker-measure"]
    assert not any(map(is_alive, orphans))


def check_every_queue_runs_tasks(settings):
    eventually(lambda: pool_slots(settings).items() >= QUEUES.items())
    scheduler = main_processes(settings)["scheduler"]
    with psycopg.connect(Server(settings.home).url("airflow")) as airflow:  # as when a pool is resized
        airflow.execute("select from slot_pool for update")
        upkeep.wake(settings, ["patchwatt://jobs/toy"])
        eventually(lambda: "could not obtain lock" in StackFolder(settings.home).log("postgres").read_text())
    (run,) = eventually(lambda: api.get(settings, "dags/everywhere/dagRuns", state=["success", "failed"])["dag_runs"])
    assert (run["state"], main_processes(settings)["scheduler"]) == ("success", scheduler)
    for queue in QUEUES:
        assert f"note=inherited home={settings.home}" in task_log(settings, "everywhere", run["dag_run_id"], queue)


def check_another_worker_takes_over_measuring(settings, home):
    home.mkdir()
    (home / "patchwatt.toml").write_text(invitation(settings))
    (home / "artifacts").symlink_to(settings.home / "artifacts")
    with child(
        [sys.executable, "-m", "patchwatt", "worker", "measure", "--bundle", TOY_BUNDLE],
        env=os.environ | {"PATCHWATT_HOME": str(home)},
    ) as worker:
        eventually(lambda: worker.poll() is not None or pool_slots(settings)["measure"] == 2)
        assert worker.poll() is None
        password = StackFolder(settings.home).secret("redis")
        assert password not in " ".join(psutil.Process(worker.pid).cmdline())

        settings = settings.model_copy(update={"stack_workers": ("build", "prefilter")})
        lifecycle.up(settings, bundle=TOY_BUNDLE)
        eventually(lambda: pool_slots(settings)["measure"] == 1)
        run = trigger(settings, "measuring", {})
        (task,) = eventually(
            lambda: api.get(settings, f"dags/measuring/dagRuns/{run}/taskInstances", state=["success", "failed"])[
                "task_instances"
            ]
        )
        assert (task["state"], task["hostname"]) == ("success", socket.gethostname())
        eventually(lambda: f"home={home}" in task_log(settings, "measuring", run, "report"))
        worker.kill()
    eventually(lambda: pool_slots(settings)["measure"] == 0)
    assert lifecycle.state(settings).is_up
    return settings


def start_lingering_task(settings, folder):
    run = trigger(settings, "lingering", {"folder": str(folder)})
    pids = eventually(lambda: (folder / "pids").exists() and (folder / "pids").read_text().split())
    eventually(lambda: "'event': 'lingering'" in task_log(settings, "lingering", run, "linger"))
    return all_processes(settings) + [psutil.Process(int(pid)) for pid in pids]
