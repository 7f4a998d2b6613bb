import socket

import pytest

from patchwatt.errors import InfraError, UsageError
from patchwatt.stack import invitation
from patchwatt.stack.folder import StackFolder, write_private
from patchwatt.stack.joining import join, worker_cpus
from patchwatt.stack.queues import client_name, slots_for
from tests.support.hosts import tuned_i7

URLS = {"airflow_url": "http://127.0.0.1:1", "database_url": "postgresql://127.0.0.1:1/none"}


def test_a_worker_counts_once_however_many_connections_it_has():
    names = ["", *3 * [client_name("measure", "a")], client_name("measure", "b"), client_name("control", "a")]
    assert slots_for(names) == {"build": 0, "prefilter": 0, "measure": 2, "control": 2}


def test_only_a_worker_that_measures_here_keeps_off_the_guests_core(settings, tmp_path):
    settings = settings.model_copy(update={"sysfs": tuned_i7(tmp_path).sysfs})
    assert worker_cpus(settings, "measure") == {0, 1, 4, 5}
    assert not worker_cpus(settings, "build")
    assert not worker_cpus(settings.model_copy(update={"ssh": "me@lab"}), "measure")


@pytest.mark.parametrize(
    "url", [None, "127.0.0.1:6379", "redis://:hush@127.0.0.1:x", "redis://:hush@127.0.0.1:1/0", "redis://:hush@[::1"]
)
def test_a_bad_address_is_named_without_its_password(url, settings):
    with pytest.raises(UsageError, match=r"broker_url.*--invite") as refusal:
        join(settings.model_copy(update={**URLS, "broker_url": url}), "measure")
    assert "hush" not in str(refusal.value)


def test_a_stack_that_is_away_is_worth_another_try(settings):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"redis://:hush@127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(InfraError, match="Redis did not answer") as failure:
            join(settings.model_copy(update={**URLS, "broker_url": url}), "measure")
    assert "hush" not in str(failure.value)


def test_the_artifacts_and_the_version_must_be_the_stacks(settings, monkeypatch):
    folder = StackFolder(settings.home)
    write_private(folder.path / "ports/redis", "20000")
    invitation.sign_artifacts(settings)
    invitation.require_shared_artifacts(settings, folder.redis_url.replace(":20000", ":7"))
    with pytest.raises(InfraError, match="not the stack's artifact folder"):
        invitation.require_shared_artifacts(settings, "redis://:another@127.0.0.1:20000")
    monkeypatch.setattr(invitation, "__version__", "99")
    with pytest.raises(UsageError, match="this is 99"):
        invitation.require_shared_artifacts(settings, folder.redis_url)
