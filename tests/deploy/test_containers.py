"""The Dockerfile's steps in a clean Debian root, and every container's command on the result. No engine takes part."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.conftest import GUESTS
from tests.deploy import chart, compose
from tests.deploy.container import CHECKOUT
from tests.deploy.host import Host
from tests.deploy.images import Builder
from tests.deploy.sandbox import Bind
from tests.support import tiny
from tests.support.mirror import TinyMirror
from tests.support.pipeline import write_fixes

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="mounts and namespaces need root")]

CVE = "CVE-2026-0001"
SETTINGS = {
    "repository": "file:///given/linux",
    "debian_mirror": "/given/mirror",
    "debian_keyring": "/given/mirror/key.pgp",
    "benchmarks": "fork,sock",
    "pairs": 5,
}
# 18333 is the S3 gateway's gRPC port.
OPEN_PORTS = {"postgres": {5432}, "redis": {6379}, "s3": {8333, 18333}, "api-server": {8080}, "keeper": {9464}}


@pytest.fixture(scope="module")
def images(request, tmp_path_factory):
    """With IMAGE_CACHE set, the steps are kept in that folder and run again only when their inputs change."""
    folder = Path(os.environ.get("IMAGE_CACHE") or tmp_path_factory.mktemp("images")).absolute()
    builder = Builder(folder, CHECKOUT, request.config.stash[GUESTS]["real"]["debian_mirror"])
    yield builder.build(CHECKOUT / "Dockerfile") | builder.build(CHECKOUT / "tests/deploy/bundled.Dockerfile")
    if not os.environ.get("IMAGE_CACHE"):
        shutil.rmtree(folder)


def test_the_images_have_the_locked_versions_and_no_development_tools(images):
    locked = set(re.findall(r"(?m)^([\w.-]+)==([^ ]+)", (CHECKOUT / "requirements.lock").read_text()))
    for stage in ("server", "worker"):
        found = (path for layer in images[stage].layers for path in layer.glob("opt/patchwatt/lib/*/*/*.dist-info"))
        installed = dict(path.stem.replace("_", "-").lower().rsplit("-", 1) for path in found)
        assert installed.pop("patchwatt") and installed.items() <= locked
        assert "apache-airflow" in installed and not {"pytest", "mypy", "playwright"} & installed.keys()


def test_compose_takes_a_cve_to_its_verdict_and_comes_back_from_a_crash(images, tmp_path):
    given = tmp_path / "given"
    TinyMirror(given / "mirror")
    linux = tiny.TinyLinux.create(given / "linux")
    write_fixes(given / "fixes.csv", {CVE: linux.commit(tiny.HOT_FIX)})
    shutil.chown(given, 10001)
    for path in given.rglob("*"):
        shutil.chown(path, 10001)
    settings = "".join(f"PATCHWATT_{key.upper()}={value}\n" for key, value in SETTINGS.items())
    containers = compose.containers(compose.render(tmp_path, settings=settings, BUILDERS="2"), tmp_path)
    for container in containers.values():
        container.binds.append(Bind(given, "/given", read_only=True))

    with Host(tmp_path / "running", images, containers) as host:
        host.start_in_order(*(name for name in containers if name != "measure-emulated"))
        check_the_running_deployment(host, [name for name in containers if name != "measure-emulated"])
        host.stop("measure", seconds=30)
        host.start_in_order("measure-emulated")

        patchwatt(host, "ingest", "/given/fixes.csv")
        patchwatt(host, "run", CVE)
        shown = json.loads(patchwatt(host, "show", CVE, "--format", "json"))
        assert shown["outcome"] == "measured", shown
        assert CVE in dashboard_page(host, "cves")

        # The stack may have been cut off at any time, and `up` then runs everything again.
        running = [name for name, it in containers.items() if it.check and name != "measure"]
        for name in running:
            host.stop(name, signal.SIGKILL)
        host.start_in_order("secrets", "migrate", *running)
        assert json.loads(patchwatt(host, "show", CVE, "--format", "json")) == shown
        assert CVE in dashboard_page(host, "cves")


def test_the_charts_pods_become_healthy_in_any_order(images, tmp_path):
    containers = chart.containers(chart.render(chart.MEASURING), tmp_path)
    with Host(tmp_path / "running", images, containers) as host:
        host.start(*containers)
        host.wait_for("migrate", *containers)
        check_the_running_deployment(host, containers)


def check_the_running_deployment(host, names):
    for name in names:
        if host.containers[name].check:
            assert host.open_ports(name) == OPEN_PORTS.get(name, set()), name
    assert host.visit("s3", 8333, lambda client: client.get("/patchwatt").status_code) == 403
    assert host.visit("api-server", 8080, lambda client: client.get("/patchwatt/").status_code) == 401
    assert "patchwatt_" in host.visit("keeper", 9464, lambda client: client.get("/metrics").text)
    assert "The last seven days" in dashboard_page(host, "")
    patchwatt(host, "status")

    secrets = host.containers["keeper"].secrets().values()
    passwords = [re.sub(r"^\w+://\w*:|@.*", "", secret) for secret in secrets]
    assert [name for name in names if any(password in host.log(name) for password in passwords)] == []


def patchwatt(host, *words):
    done = host.execute("worker-control", "patchwatt", *words)
    assert done.returncode == 0, done.stderr
    return done.stdout


def dashboard_page(host, page):
    """After logging in on the form, as a browser does."""
    password = host.containers["keeper"].secrets()["admin_password"]

    def log_in_and_read(client):
        form = client.get("/auth/login/").raise_for_status().text
        token = re.search(r'name="csrf_token"[^>]* value="([^"]+)"', form)[1]
        client.post("/auth/login/", data={"csrf_token": token, "username": "admin", "password": password})
        return client.get(f"/patchwatt/{page}").raise_for_status().text

    return host.visit("api-server", 8080, log_in_and_read)
