"""Runs containers, each with a network interface of its own on a bridge that leads nowhere else. Needs root."""

import ctypes
import secrets
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil

from patchwatt.base.processes import child
from tests.deploy.containers.sandbox import Bind, Sandbox
from tests.support.tools import program

PATIENCE_SECONDS = 1800


class Host(ExitStack):
    def __init__(self, folder, images, containers):
        super().__init__()
        self.folder, self.images, self.containers = folder, images, containers
        self.addresses = {name: f"10.77.0.{number}" for number, name in enumerate(containers, 2)}
        self._network, self._running, self._sandboxes = f"patchwatt-{secrets.token_hex(3)}", {}, {}

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        lines = [
            f"{self.addresses[name]} {' '.join(filter(None, [*it.addresses, it.hostname]))}\n"
            for name, it in self.containers.items()
        ]
        (self.folder / "hosts").write_text("".join(["127.0.0.1 localhost\n", *lines]))
        (self.folder / "resolv.conf").touch()
        self._add_network(self._network, "link add name eth0 type bridge", "10.77.0.1")
        return self

    def start(self, *names):
        for name in names:
            with (self.folder / f"{name}.log").open("ab") as log:
                command = self._command(name, self.containers[name].arguments)
                self._running[name] = self.enter_context(child(command, stdout=log, stderr=log))
            self.callback(self._running[name].kill)

    def run_once(self, name, *arguments, given=b""):
        """As `docker compose run`, for a container that is not running."""
        done = subprocess.run(self._command(name, arguments), input=given, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def running(self):
        return [name for name, process in self._running.items() if process.poll() is None]

    def start_in_order(self, *names):
        """As Compose does: each when those that it depends on are healthy or done."""
        waiting = list(names)
        while waiting:
            ready = [name for name in waiting if not set(self.containers[name].after) & set(waiting)]
            self.start(*ready)
            self.wait_for(*ready)
            waiting = [name for name in waiting if name not in ready]

    def wait_for(self, *names):
        for name in names:
            self.wait_until(lambda name=name: self.is_well(name), name)

    def wait_until(self, condition, what):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            for name, process in self._running.items():
                ended_well = process.poll() == 0 and self.containers[name].check is None
                assert process.poll() is None or ended_well, (
                    f"{name} ended with {process.poll()}:\n{self.log(name)[-4000:]}"
                )
            assert time.monotonic() < deadline, f"waited in vain for {what}; the logs are in {self.folder}"
            time.sleep(15)

    def is_well(self, name):
        match self.containers[name].check:
            case None:
                return self._running[name].poll() == 0
            case (int(port), path):
                with suppress(httpx.TransportError):
                    return self.visit(name, port, lambda client: client.get(path).is_success)
                return False
            case command:
                return self._has_started(name) and self.execute(name, *command).returncode == 0

    def execute(self, name, *command):
        joining = self._sandboxes[name].joining(self._first_process(name).pid, command)
        return subprocess.run(joining, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    def stop(self, name, number=signal.SIGTERM):
        self._first_process(name).send_signal(number)
        return self._running.pop(name).wait(PATIENCE_SECONDS)

    def visit(self, name, port, browse):
        """Calls `browse` with an HTTP client, on a thread that has joined the bridge."""

        def from_the_bridge():
            with Path("/run/netns", self._network).open() as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
            with httpx.Client(base_url=f"http://{self.addresses[name]}:{port}", timeout=300, trust_env=False) as client:
                return browse(client)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(from_the_bridge).result()

    def open_ports(self, name):
        """Those that other containers can reach."""
        listing = ["ss", f"--net={self._sandboxes[name].network}", "--tcp", "--listening", "--numeric", "--no-header"]
        places = [line.split()[3].rpartition(":") for line in subprocess.check_output(listing, text=True).splitlines()]
        return {int(port) for address, _, port in places if "127.0.0.1" not in address and address != "[::1]"}

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def _command(self, name, arguments):
        container = self.containers[name]
        image = self.images[container.stage]
        if name not in self._sandboxes:
            self._sandboxes[name] = self._sandbox(container, image)
        return self._sandboxes[name].starting([*(container.entrypoint or image.entrypoint), *arguments])

    def _first_process(self, name):
        return psutil.Process(self._running[name].pid).children()[0]

    def _has_started(self, name):
        """Until it has its user, it may still be outside its root."""
        with suppress(psutil.NoSuchProcess, IndexError):
            return self._first_process(name).uids().real != 0
        return False

    def _sandbox(self, container, image):
        network, port = f"{self._network}-{container.name}", f"port{len(self._sandboxes)}"
        link = f"link add name eth0 type veth peer name {port} netns {self._network}"
        self._add_network(network, link, self.addresses[container.name])
        _ip(self._network, f"link set {port} master eth0 up")
        for volume in container.filled_from_image:
            originals = [path for layer in image.layers if (path := layer / volume.target[1:]).is_dir()]
            if originals and not any(volume.source.iterdir()):
                subprocess.run(["cp", "--archive", f"{originals[-1]}/.", volume.source], check=True)
        binds = [Bind(self.folder / name, f"/etc/{name}", read_only=True) for name in ("hosts", "resolv.conf")]
        binds += [Bind(program("weed"), "/usr/bin/weed", read_only=True)] * (container.stage == "bundled")
        return Sandbox(
            folder=self.folder / container.name,
            layers=image.layers,
            environment={"HOME": image.directory} | image.environment | container.environment,
            directory=container.directory or image.directory,
            user=container.user or image.user,
            groups=container.groups,
            binds=(*container.binds, *binds),
            confined=True,
            hostname=container.hostname,
            network=network,
        )

    def _add_network(self, name, link, address):
        subprocess.run(["ip", "netns", "add", name], check=True)
        self.callback(subprocess.run, ["ip", "netns", "delete", name])
        _ip(name, link, f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up")


def _ip(network, *commands):
    subprocess.run(["ip", "-netns", network, "-batch", "-"], input="\n".join(commands), text=True, check=True)
