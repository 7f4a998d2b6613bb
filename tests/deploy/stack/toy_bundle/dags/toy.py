"""Airflow DAGs that only report where they run, or linger until they are stopped."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from airflow.sdk import DAG, Asset, task

from patchwatt.deploy.stack.services import QUEUES


@task
def report():
    print(f"note={os.environ['PATCHWATT_NOTE']} home={os.environ['PATCHWATT_HOME']}")


@task(queue="build", pool="build")
def linger(params=None):
    folder = Path(params["folder"])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    stray = subprocess.Popen(["sleep", "3600"], env={}, start_new_session=True)
    try:
        print("lingering")
        (folder / "pids").write_text(f"{os.getpid()} {stray.pid}")
        time.sleep(3600)
    finally:
        (folder / "released").touch()


with DAG("everywhere", schedule=[Asset("patchwatt://jobs/toy")]):
    for queue in QUEUES:
        report.override(task_id=queue, queue=queue, pool=queue)()

with DAG("measuring", schedule=None):
    report.override(queue="measure", pool="measure")()

with DAG("lingering", schedule=None):
    linger()
