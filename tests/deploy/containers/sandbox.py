"""A process in namespaces of its own, on a stack of folders: as much of a container as the tests need. Needs root."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

DEVICES = ("null", "zero", "full", "random", "urandom", "tty")


@dataclass(frozen=True)
class Bind:
    source: Path
    target: str
    read_only: bool = False


@dataclass
class Sandbox:
    """What it writes to its root goes to `folder`/changes."""

    folder: Path
    layers: tuple[Path, ...]
    environment: dict[str, str] = field(default_factory=dict)
    directory: str = "/"
    user: str = "0:0"
    groups: tuple[str, ...] = ()
    binds: tuple[Bind, ...] = ()
    confined: bool = False
    hostname: str | None = None
    network: str | None = None

    def starting(self, command):
        for name in ("root", "changes", "work"):
            (self.folder / name).mkdir(parents=True, exist_ok=True)
        script = [*self._mounts(), shlex.join(["exec", "chroot", ".", *self._as_its_user(command)])]
        in_network = ["nsenter", f"--net=/run/netns/{self.network}"] if self.network else []
        unshare = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--uts", "--ipc", "--kill-child"]
        return [*in_network, *unshare, "sh", "-ec", "\n".join(script)]

    def joining(self, pid, command):
        return ["nsenter", f"--target={pid}", "--all", "--root", *self._as_its_user(command)]

    def _mounts(self):
        lower, folder = ":".join(map(str, reversed(self.layers))), self.folder
        overlay = f"lowerdir={lower},upperdir={folder}/changes,workdir={folder}/work"
        yield shlex.join(["mount", "-t", "overlay", "-o", overlay, "overlay", f"{folder}/root"])
        yield shlex.join(["cd", f"{folder}/root"])
        yield shlex.join(["mkdir", "-p", f".{self.directory}"])
        yield "mount -t proc proc proc; mount -t sysfs -o ro sysfs sys; mount -t tmpfs -o mode=755 tmpfs dev"
        yield "mkdir dev/pts dev/shm; mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts"
        yield "mount -t tmpfs tmpfs dev/shm; ln -s pts/ptmx dev/ptmx; ln -s /proc/self/fd dev/fd"
        yield "ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr"
        for bind in (*(Bind(Path("/dev", name), f"/dev/{name}") for name in DEVICES), *self.binds):
            target = f".{bind.target}"
            yield shlex.join(["mkdir", "-p", target if bind.source.is_dir() else str(Path(target).parent)])
            yield shlex.join(["touch", target])
            yield shlex.join(["mount", "-o", "bind,ro" if bind.read_only else "bind", str(bind.source), target])
        if self.hostname:
            yield shlex.join(["hostname", self.hostname])
        if self.confined:
            yield "mount -o remount,bind,ro ."

    def _as_its_user(self, command):
        user, group = self.user.split(":")
        setpriv = ["/usr/bin/setpriv", "--pdeathsig=keep", f"--reuid={user}", f"--regid={group}"]
        setpriv += [f"--groups={','.join((group, *self.groups))}"]
        setpriv += ["--no-new-privs", "--bounding-set=-all", "--inh-caps=-all"] if self.confined else []
        variables = [f"{name}={value}" for name, value in self.environment.items()]
        return [*setpriv, "/usr/bin/env", "--ignore-environment", f"--chdir={self.directory}", *variables, *command]
