"""The Dockerfile's steps in a clean Debian root, and every container's command on the result. No engine takes part."""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from tests.conftest import GUESTS
from tests.deploy.containers import chart, compose
from tests.deploy.containers.container import CHECKOUT
from tests.deploy.containers.host import Host
from tests.deploy.containers.images import Builder
from tests.deploy.containers.sandbox import Bind
from tests.support import tiny
from tests.support.mirror import TinyMirror
from tests.support.pipeline import write_fixes

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="mounts and namespaces need root")]

CVE = "CVE-2026-0001"
SETTINGS = {
    "measure": "all",
    "repository": "file:///given/linux",
    "debian_mirror": "/given/mirror",
    "debian_keyring": "/given/mirror/key.pgp",
    "benchmarks": "fork,sock",
    "feeds": "/given/fixes.csv",
    "pairs": 5,
}
BUNDLED = ("secrets", "postgres", "redis", "s3")
LIST, EXPORT = ("cves", "--format", "json"), ("export", "--format", "json")
# 18333 is the S3 gateway's gRPC port.
OPEN_PORTS = {"postgres": {5432}, "redis": {6379}, "s3": {8333, 18333}, "api-server": {8080}, "keeper": {9464}}


@pytest.fixture(scope="module")
def images(request, tmp_path_factory):
    """With IMAGE_CACHE set, the steps are kept in that folder and run again only when their inputs change."""
    folder = Path(os.environ.get("IMAGE_CACHE") or tmp_path_factory.mktemp("images")).absolute()
    builder = Builder(folder, CHECKOUT, request.config.stash[GUESTS]["real"]["debian_mirror"])
    yield builder.build(CHECKOUT / "Dockerfile") | builder.build(
        CHECKOUT / "tests/deploy/containers/bundled.Dockerfile"
    )
    if not os.environ.get("IMAGE_CACHE"):
        shutil.rmtree(folder)


def test_the_images_have_the_locked_versions_and_no_development_tools(images):
    locked = set(re.findall(r"(?m)^([\w.-]+)==([^ ]+)", (CHECKOUT / "requirements.lock").read_text()))
    for stage in ("server", "worker"):
        found = (path for layer in images[stage].layers for path in layer.glob("opt/patchwatt/lib/*/*/*.dist-info"))
        installed = dict(path.stem.replace("_", "-").lower().rsplit("-", 1) for path in found)
        assert installed.pop("patchwatt") and installed.items() <= locked
        assert "apache-airflow" in installed and not {"pytest", "mypy", "playwright"} & installed.keys()


class Running:
    """What holds for the compose file and for the chart."""

    def test_only_the_services_ports_are_open(self, host):
        found = {name: ports for name in host.running() if (ports := host.open_ports(name))}
        assert found == OPEN_PORTS

    def test_the_store_and_the_dashboard_need_a_login(self, host):
        assert host.visit("s3", 8333, lambda client: client.get("/patchwatt").status_code) == 403
        assert host.visit("api-server", 8080, lambda client: client.get("/patchwatt/").status_code) == 401

    def test_admin_logs_in_and_reads_the_dashboard(self, host):
        assert "<title>Overview · patchwatt" in dashboard_page(host, "")

    def test_the_keeper_serves_metrics(self, host):
        assert "patchwatt_" in host.visit("keeper", 9464, lambda client: client.get("/metrics").text)

    def test_no_log_has_a_secret(self, host):
        secrets = host.containers["keeper"].secrets()
        del secrets["s3_access_key"]  # a user name, which SeaweedFS logs
        passwords = [re.sub(r"^\w+://\w*:|@.*", "", secret) for secret in secrets.values()]
        logs = {file.name: file.read_text(errors="replace") for file in host.folder.glob("*.log")}
        assert logs and [name for name, log in logs.items() if any(password in log for password in passwords)] == []


class TestCompose(Running):
    @pytest.fixture(scope="class")
    def host(self, images, tmp_path_factory):
        folder = tmp_path_factory.mktemp("compose")
        given = folder / "given"
        TinyMirror(given / "mirror")
        linux = tiny.TinyLinux.create(given / "linux")
        write_fixes(given / "fixes.csv", {CVE: linux.commit(tiny.HOT_FIX)})
        for path in (given, *given.rglob("*")):
            shutil.chown(path, 10001)
        settings = "".join(f"PATCHWATT_{key.upper()}={value}\n" for key, value in SETTINGS.items())
        containers = compose.containers(compose.render(folder, settings=settings, BUILDERS="2"), folder)
        for container in containers.values():
            container.binds.append(Bind(given, "/given", read_only=True))
        with Host(folder / "running", images, containers) as host:
            host.start_in_order(*(name for name in containers if name != "measure-emulated"))
            yield host

    def test_a_verdict_outlasts_a_crash_and_moves_to_new_volumes(self, host, images, tmp_path):
        host.stop("measure")
        host.start("measure-emulated")
        patchwatt(host, "ingest", "/given/fixes.csv")
        patchwatt(host, "run", CVE, "--no-wait")
        host.wait_until(lambda: json.loads(patchwatt(host, *LIST))[0]["outcome"] != "pending", "the verdict")
        assert json.loads(patchwatt(host, *LIST))[0]["outcome"] == "measured", patchwatt(host, "show", CVE)
        assert host.is_well("measure-emulated") and CVE in dashboard_page(host, "cves")
        samples = json.loads(patchwatt(host, *EXPORT))

        for name in reversed(host.running()):
            host.stop(name, signal.SIGKILL)
        host.start_in_order(*BUNDLED, "migrate")
        backup = host.run_once("migrate", "backup", "-")

        containers = compose.containers(compose.render(tmp_path), tmp_path)
        with Host(tmp_path / "running", images, containers) as new:
            new.start_in_order(*BUNDLED)
            new.run_once("migrate", "restore", "-", given=backup)
            new.start_in_order("migrate")
            assert samples and json.loads(new.run_once("migrate", *EXPORT)) == samples


class TestChart(Running):
    @pytest.fixture(scope="class")
    def host(self, images, tmp_path_factory):
        """Kubernetes starts all pods at once."""
        folder = tmp_path_factory.mktemp("chart")
        containers = chart.containers(chart.render(chart.MEASURING), folder)
        with Host(folder / "running", images, containers) as host:
            host.start(*containers)
            host.wait_for("migrate", *containers)
            yield host

    def test_commands_run_in_the_control_worker(self, host):
        assert json.loads(patchwatt(host, *LIST)) == []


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
        answer = client.post("/auth/login/", data={"csrf_token": token, "username": "admin", "password": password})
        client.get(answer.headers["location"])  # sets Airflow's own cookie
        return client.get(f"/patchwatt/{page}").raise_for_status().text

    return host.visit("api-server", 8080, log_in_and_read)
