"""Carries out a Dockerfile on a root that debootstrap made. An instruction that it does not know is an error."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

from patchwatt.base.files import hash_of
from tests.deploy.containers.sandbox import Bind, Sandbox

BASE = "debian:bookworm-slim"
CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"


@dataclass(frozen=True)
class Image:
    layers: tuple[Path, ...]
    environment: dict[str, str] = field(default_factory=lambda: {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"})
    directory: str = "/"
    user: str = "0:0"
    entrypoint: tuple[str, ...] = ()


def instructions(dockerfile):
    text = re.sub(r"(?m)^\s*#.*\n", "", dockerfile.read_text()).replace("\\\n", " ")
    return [tuple(line.split(maxsplit=1)) for line in text.splitlines() if line.strip()]


def context_files(checkout):
    """Our .dockerignore shuts out everything, and then names what is let in."""
    first, *admitted, last = (checkout / ".dockerignore").read_text().split()
    assert (first, last) == ("*", "**/__pycache__") and all(name.startswith("!") for name in admitted)
    paths = [path for name in admitted for path in (checkout / name[1:], *(checkout / name[1:]).rglob("*"))]
    return sorted(path.relative_to(checkout) for path in paths if path.is_file() and "__pycache__" not in path.parts)


class Builder:
    """A step whose inputs are unchanged is taken from `folder`, as an engine would."""

    def __init__(self, folder, checkout, mirror):
        self.folder, self.context, self._mirror, self._digests = folder, folder / "context", mirror, {}
        shutil.rmtree(self.context, ignore_errors=True)
        for name in context_files(checkout):
            (self.context / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(checkout / name, self.context / name)
            self._digests[str(name)] = hash_of((checkout / name).read_bytes().hex())

    def build(self, dockerfile):
        """Every stage, by its name."""
        stages, name, arguments = {BASE: Image((self._debian(),))}, None, {}
        for word, rest in instructions(dockerfile):
            if word == "FROM":
                parent, name = rest.split(" AS ")
                stages[name], arguments = stages[parent], {}
            elif word == "ARG":
                arguments |= {rest: os.environ[rest]} if rest in os.environ else {}
            else:
                stages[name] = self._step(stages[name], word, rest, arguments, stages)
        return stages

    def _step(self, image, word, rest, arguments, stages):
        match word:
            case "ENV":
                known = arguments | image.environment
                pairs = [re.sub(r"\$(\w+)", lambda name: known.get(name[1], ""), pair) for pair in rest.split()]
                return replace(image, environment=image.environment | dict(pair.split("=", 1) for pair in pairs))
            case "WORKDIR":
                return replace(image, directory=rest)
            case "USER":
                return replace(image, user=rest)
            case "ENTRYPOINT":
                return replace(image, entrypoint=tuple(json.loads(rest)))
            case "RUN":
                return self._run(image, rest, arguments)
            case "COPY" if rest.startswith("--from="):
                stage, source, target = rest.removeprefix("--from=").split()
                parts = [layer / source[1:] for layer in stages[stage].layers if (layer / source[1:]).exists()]
                return self._layer(image, [rest, *map(str, parts)], lambda new: _link(parts, new / "changes", target))
            case "COPY":
                *sources, target = rest.split()
                inputs = [digest for name, digest in self._digests.items() if name in sources or sources == ["."]]
                copy = f"cd /context && cp -r {' '.join(sources)} {Path(image.directory, target)}"
                return self._run(image, copy, {}, inputs, [Bind(self.context, "/context", read_only=True)])
        raise AssertionError(f"the tests do not know the instruction {word}")

    def _run(self, image, script, arguments, inputs=(), binds=()):
        # The host's way to the network: its names, its proxies and the authorities that it trusts.
        binds = [*binds, *(Bind(Path(name), name, read_only=True) for name in ("/etc/resolv.conf", "/etc/hosts"))]
        binds += [Bind(Path(CERTIFICATES), "/run/host.crt", read_only=True)]
        network = {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
        network |= dict.fromkeys(("PIP_CERT", "SSL_CERT_FILE"), "/run/host.crt")
        environment = {"HOME": "/root"} | arguments | image.environment | network

        def run(folder):
            print(f"RUN {script}", flush=True)
            sandbox = Sandbox(folder, image.layers, environment, image.directory, image.user, binds=tuple(binds))
            subprocess.run(sandbox.starting(["sh", "-c", script]), check=True, stdin=subprocess.DEVNULL)

        return self._layer(image, [script, json.dumps(image.environment), image.directory, *inputs], run)

    def _layer(self, image, inputs, make):
        folder = self.folder / hash_of(str(image.layers[-1]), *inputs)[:12]
        if not folder.exists():
            partial = folder.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            make(partial)
            partial.rename(folder)
        return replace(image, layers=(*image.layers, folder / "changes"))

    def _debian(self):
        root, partial = self.folder / "bookworm", self.folder / "bookworm.partial"
        if not root.exists():
            shutil.rmtree(partial, ignore_errors=True)
            subprocess.run(["debootstrap", "--variant=minbase", "bookworm", partial, self._mirror], check=True)
            partial.rename(root)
        # As in Debian's image, a package starts no service.
        (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
        (root / "usr/sbin/policy-rc.d").chmod(0o755)
        return root


def _link(parts, root, target):
    (root / target[1:]).mkdir(parents=True)
    for part in parts:
        subprocess.run(["cp", "--archive", "--link", "--force", f"{part}/.", root / target[1:]], check=True)
