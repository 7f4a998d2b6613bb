"""One connection by OpenSSH's client, which all commands share. Either end notices when the other has gone."""

import getpass
import io
import math
import re
import shlex
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from patchwatt.base.errors import InfraError, PatchwattError, UsageError
from patchwatt.base.host.access import PIPES, Done, LocalHost, outcome_of
from patchwatt.base.processes import GRACE_SECONDS, child

PIECE_BYTES = 65536

_MARK = "patchwatt-begins"
"""What comes before it was printed by the login shell's start-up files."""
_PREAMBLE = f'echo {_MARK}; PATH="$PATH:/usr/sbin:/sbin" LC_ALL=C exec'
_LENGTH = struct.Struct("<I")
_END_OF_INPUT = _LENGTH.pack(0xFFFFFFFF)
_BEATS_PER_SILENCE = 4
_SSH_FAILED = 255
# Its files are named from a folder of the connection's own: ssh expands characters in paths, and a socket's is short.
_SSH = ("ssh", "-F", "/dev/null", "-S", "socket", "-oBatchMode=yes")
_ONLY_KNOWN_KEYS = (
    *("-oStrictHostKeyChecking=yes", "-oUserKnownHostsFile=known_hosts", "-oGlobalKnownHostsFile=/dev/null"),
    *("-oUpdateHostKeys=no", "-oCheckHostIP=no", "-oPreferredAuthentications=publickey"),
)


@dataclass(frozen=True)
class Address:
    user: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        with suppress(ValueError):
            url = urlsplit("ssh://" + text.removeprefix("ssh://"))
            is_more = url.password is not None or url.path.strip("/") or url.query or url.fragment
            if url.hostname and url.port != 0 and not is_more and text.isprintable() and " " not in text:
                return cls(url.username or getpass.getuser(), url.hostname, url.port or 22)
        raise UsageError("The setting ssh is not USER@HOST or USER@HOST:PORT. An IPv6 address goes in brackets.")

    @property
    def known_as(self) -> str:
        return self.host if self.port == 22 else f"[{self.host}]:{self.port}"

    def __str__(self) -> str:
        return f"{self.user}@{self.known_as}"


@dataclass(frozen=True)
class Login:
    address: Address
    key: Path | None
    known_hosts: Path
    silence: float
    """After so many seconds without a word, each end gives the other up."""


class Connection:
    def __init__(self, login: Login, seconds: float) -> None:
        self._login, self.address, deadline = login, login.address, time.monotonic() + seconds
        with ExitStack() as held:
            self._folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="patchwatt-ssh-")))
            log = held.enter_context((self._folder / "log").open("wb"))
            self._master = held.enter_context(child(self._prepare(), cwd=self._folder, stderr=log))
            while not (self._folder / "socket").exists():
                if not self.is_open or time.monotonic() > deadline:
                    raise self._why_not(Path(log.name).read_text(errors="replace"))
                time.sleep(0.01)
            self.close = held.pop_all().close

    @property
    def is_open(self) -> bool:
        return self._master.poll() is None

    def call(self, command: Sequence[str], pieces: Iterable[bytes] = (), seconds: float | None = None) -> Done:
        """For a short command that ends by itself when its input does."""
        with self._started(command) as process:
            assert process.stdin
            with suppress(BrokenPipeError):
                process.stdin.writelines(pieces)
            return self.outcome(process, command[0], seconds or 10 * self._login.silence)

    @contextmanager
    def tethered(self, tether: str, command: Sequence[str]) -> Iterator["Tethered"]:
        """Under `tether run`, which ends the command when we hang up or stop sending heartbeats."""
        silence = self._login.silence
        with self._started([tether, "run", str(max(1, round(silence))), *command], bufsize=0) as process:
            tethered = Tethered(process, silence / _BEATS_PER_SILENCE, lambda: self._check(process.wait()))
            try:
                yield tethered
            finally:
                tethered.hang_up()

    def outcome(self, process: subprocess.Popen[bytes], program: str, seconds: float) -> Done:
        done = outcome_of(process, seconds, f"On {self.address}, {program}")
        self._check(done.status)
        greeting, mark, output = done.output.partition(f"{_MARK}\n")
        if not mark:
            said = (greeting + done.complaint).strip()[-200:]
            raise InfraError(f"Cannot start a command on {self.address}, whose login shell must be a POSIX one. {said}")
        return replace(done, output=output)

    def _started(self, command: Sequence[str], **popen: Any) -> AbstractContextManager[subprocess.Popen[bytes]]:
        self._check()
        # Without its proxy, ssh would make a new connection when the shared one is gone, maybe to another boot.
        words = [*_SSH, "-oProxyCommand=false", "--", self.address.host, f"{_PREAMBLE} {shlex.join(command)}"]
        return child(words, cwd=self._folder, **PIPES, **popen)

    def _check(self, status: int = 0) -> None:
        if status == _SSH_FAILED:  # or the command did, with the same status
            with suppress(subprocess.TimeoutExpired):
                self._master.wait(2)
        if not self.is_open:
            raise InfraError(f"The connection to {self.address} was lost.")

    def _prepare(self) -> list[str]:
        """Returns the command that logs in."""
        login, address = self._login, self.address
        (self._folder / "known_hosts").symlink_to(login.known_hosts.absolute())
        words = [*_SSH, "-M", "-N", "-v", *_ONLY_KNOWN_KEYS, f"-oServerAliveCountMax={_BEATS_PER_SILENCE - 1}"]
        words.append(f"-oServerAliveInterval={math.ceil(login.silence / _BEATS_PER_SILENCE)}")
        if login.key:
            if (done := LocalHost().run(["ssh-keygen", "-y", "-P", "", "-f", str(login.key)])).status:
                raise UsageError(
                    f"ssh_key: {login.key} must be a private key that only you can read, without a passphrase. With "
                    f"one, ssh-add it and unset ssh_key. ssh-keygen says: {done.complaint.strip().splitlines()[-1]}"
                )
            (self._folder / "key").symlink_to(login.key.absolute())
            words += ["-i", "key", "-oIdentitiesOnly=yes", "-oIdentityAgent=none"]
        return [*words, "-l", address.user, "-p", str(address.port), "--", address.host]

    def _why_not(self, log: str) -> PatchwattError:
        """ssh has one status for every failure, so its log must tell a refusal from a machine that is down."""
        address, file = self.address, shlex.quote(str(self._login.known_hosts))
        key = re.search(r"Server host \w+: \S+ (SHA256:[^\s,]+)", log)
        subject = f"The host key of {address.known_as} ({key and key[1]})"
        login = f"ssh -o UserKnownHostsFile={file} -p {address.port} {shlex.quote(f'{address.user}@{address.host}')}"
        if "REVOKED HOST KEY" in log:
            return UsageError(f"{subject} is revoked in {file}. Give that machine a new key.")
        if "IDENTIFICATION HAS CHANGED" in log:
            return UsageError(
                f"{subject} differs from the one in {file}, so this may be another machine. If it was reinstalled: "
                f"ssh-keygen -f {file} -R {shlex.quote(address.known_as)}; {login}"
            )
        if "Host key verification failed" in log:
            return UsageError(f"{subject} is not in {file}. Log in once, and check the fingerprint: {login}")
        if "Permission denied (" in log:
            tried = self._login.key or "the keys of the agent and ~/.ssh"
            return UsageError(
                f"{address} did not accept {tried}. Add the public key there with ssh-copy-id, or set ssh_key."
            )
        said = "it does not answer" if self.is_open else log.strip().rpartition("\n")[2]
        return InfraError(f"Cannot reach {address} over SSH: {said}")


class Tethered(io.RawIOBase):
    """A command's input, in the frames that `tether run` takes, with an empty one as a heartbeat."""

    def __init__(self, process: subprocess.Popen[Any], beat_seconds: float, check_at_end: Callable[[], None]) -> None:
        self.process, self._check_at_end = process, check_at_end
        # Closing the pipe is hanging up, so it is kept from `communicate`.
        self._pipe, process.stdin = io.BufferedWriter(process.stdin), None  # type: ignore[type-var]
        self._is_over = threading.Event()
        threading.Thread(target=self._beat, args=(beat_seconds,), daemon=True).start()

    def write(self, data: Any) -> int:
        for start in range(0, len(data), PIECE_BYTES):
            piece = data[start : start + PIECE_BYTES]
            if not self._sent(_LENGTH.pack(len(piece)) + piece):
                self._check_at_end()
                raise BrokenPipeError
        return len(data)

    def close(self) -> None:
        self._sent(_END_OF_INPUT)

    def outputs(self) -> tuple["_Output", "_Output"]:
        stdout, stderr = (_Output(pipe, self._check_at_end) for pipe in (self.process.stdout, self.process.stderr))
        while (line := stdout.readline()) and not line.endswith(f"{_MARK}\n".encode()):
            pass
        return stdout, stderr

    def hang_up(self) -> None:
        self._is_over.set()
        for pipe in filter(None, (self._pipe, self.process.stdout, self.process.stderr)):
            with suppress(OSError):
                pipe.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2 * GRACE_SECONDS)

    def _beat(self, seconds: float) -> None:
        while not self._is_over.wait(seconds):
            self._sent(_LENGTH.pack(0))

    def _sent(self, frame: bytes) -> bool:
        with suppress(OSError, ValueError):
            self._pipe.write(frame)
            self._pipe.flush()
            return True
        return False


class _Output(io.RawIOBase):
    """A lost connection raises, so that it is never taken for the end of the output."""

    def __init__(self, pipe: Any, check_at_end: Callable[[], None]) -> None:
        self._pipe, self._check_at_end = pipe, check_at_end

    def fileno(self) -> int:
        return int(self._pipe.fileno())

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        count: int = self._pipe.readinto(target)
        if not count:
            self._check_at_end()
        return count
