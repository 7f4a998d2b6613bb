"""An idle measuring worker's share of a core, beside a stock `airflow celery worker` on the same Redis.

python benchmarks/idle_worker.py [SECONDS]
"""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import psutil

from patchwatt.base.files import BUNDLE
from patchwatt.base.processes import child
from patchwatt.base.settings import Settings
from patchwatt.base.stack_folder import StackFolder, failure
from patchwatt.deploy.stack.local import api_url, inherited_environment, redis_service, redis_url
from patchwatt.deploy.stack.services import AIRFLOW, API_SERVER, REDIS, Service, as_variables, program_for

TARGET_PCT = 0.2
SETTLE_SECONDS = 10


@contextmanager
def running(settings: Settings, service: Service, ready: str) -> Iterator[psutil.Process]:
    folder = StackFolder(settings.home)
    log, environment = folder.log(service.name), inherited_environment(settings) | {**service.environment}
    with (
        log.open("wb") as output,
        child(service.command, env=environment, cwd=folder.path, stdout=output, stderr=subprocess.STDOUT) as process,
    ):
        while ready not in log.read_text():
            if process.poll() is not None:
                raise failure(f"{service.name} stopped", log)
            time.sleep(0.5)
        yield psutil.Process(process.pid)
        os.killpg(process.pid, signal.SIGKILL)


def stock_worker(folder: StackFolder) -> Service:
    """With one slot as ours has, and without its log server, which would listen on every interface."""
    # Databases of its own, or each worker would be woken by the other's broadcasts.
    urls = as_variables(
        {"celery.broker_url": f"{redis_url(folder)}/2", "celery.result_backend": f"{redis_url(folder)}/3"}
    )
    command = (*AIRFLOW, "celery", "worker", "--concurrency=1", "--skip-serve-logs")
    return Service("stock", command, {"AIRFLOW_HOME": str(folder.path / "stock"), **urls})


def usage(worker: psutil.Process) -> tuple[float, int]:
    """CPU seconds and times on a CPU, of all its threads and children. The scheduler's counts are exact."""
    processes = [worker, *worker.children(recursive=True)]
    rows = [
        file.read_text().split() for each in processes for file in Path(f"/proc/{each.pid}/task").glob("*/schedstat")
    ]
    return sum(int(row[0]) for row in rows) / 1e9, sum(int(row[2]) for row in rows)


def main(seconds: float) -> None:
    with tempfile.TemporaryDirectory() as home, ExitStack() as stack:
        settings, folder = Settings(home=Path(home)), StackFolder(Path(home))
        folder.create()
        for name in (REDIS, API_SERVER):
            folder.claim_port(name)
        stack.enter_context(running(settings, redis_service(folder), "Ready to accept"))
        joined = settings.model_copy(update={"airflow_url": api_url(folder), "broker_url": redis_url(folder)})
        ours = replace(program_for(joined, "worker-measure", BUNDLE), name="patchwatt")
        workers = {
            each.name: stack.enter_context(running(settings, each, " ready.")) for each in (ours, stock_worker(folder))
        }
        time.sleep(SETTLE_SECONDS)
        before = {name: usage(worker) for name, worker in workers.items()}
        time.sleep(seconds)
        print(f"Idle for {seconds:g} s. The target is {TARGET_PCT} % of a core.")
        for name, worker in workers.items():
            cpu, wake_ups = (new - old for old, new in zip(before[name], usage(worker), strict=True))
            print(f"{name:10} {100 * cpu / seconds:6.3f} % of a core  {wake_ups / seconds:5.1f} wake-ups a second")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 120)
