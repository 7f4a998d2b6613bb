"""Starts, pauses, resumes or cancels the measurement of every CVE fixed in a range of kernel versions."""

from typing import Any

from airflow.sdk import DAG, Param, task

from operators.context import task_context
from operators.defaults import ASSETS, DAG_DEFAULTS, on
from patchwatt.pipeline.requests.backfill import Action, steer

FORM = {
    "versions": Param(
        type="string",
        minLength=2,
        title="Kernel versions",
        description="Such as 4.0..6.2, 6.1.170..6.1.176 or 6.12.. with an open end. Both ends are included.",
    ),
    "action": Param(
        Action.START.value,
        enum=[action.value for action in Action],
        title="Action",
        description="The repository and the config come from the settings.",
    ),
}


@task(outlets=list(ASSETS.values()), **on("control"))
def request(params: dict[str, Any] | None = None) -> str:
    assert params
    with task_context() as context:
        return steer(context, params["versions"], Action(params["action"])).summary


with DAG("backfill", description=__doc__, schedule=None, params=FORM, **DAG_DEFAULTS):
    request()
