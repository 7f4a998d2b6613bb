"""OpenSSH's list of host keys, which is only ever read. paramiko's reader fails on markers and ignores wildcards."""

import base64
import getpass
import hmac
import io
import logging
import re
import shlex
import socket
import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import paramiko

from patchwatt.errors import InfraError, UsageError
from patchwatt.host.access import Done
from patchwatt.processes import GRACE_SECONDS
from patchwatt.settings import Settings
from patchwatt.text import decode

MAX_FILE_BYTES = 64 << 20


@dataclass(frozen=True)
class KnownKeys:
    trusted: dict[str, str]
    """The type of each key, by its base64."""
    revoked: set[str]


def known_keys(file: Path, name: str) -> KnownKeys:
    """`name` is HOST, or [HOST]:PORT off port 22."""
    known = KnownKeys({}, set())
    for line in _text_of(file).splitlines():
        match line.split():
            case ["@revoked", names, _, key, *_] if _is_among(name, names):
                known.revoked.add(key)
            case [names, kind, key, *_] if names[0] not in "#@" and _is_among(name, names):
                known.trusted[key] = kind
    return known


def _text_of(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise UsageError(f"{file} is larger than {MAX_FILE_BYTES >> 20} MiB, so it is not a list of host keys.")
    return decode(data, file)


def _is_among(name: str, names: str) -> bool:
    if names.startswith("|1|"):
        with suppress(ValueError):
            salt, digest = map(base64.b64decode, names[3:].split("|"))
            return hmac.digest(salt, name.encode(), "sha1") == digest
    matching = [pattern for pattern in names.lower().split(",") if _matches(name, pattern.removeprefix("!"))]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


def _matches(name: str, pattern: str) -> bool:
    return re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name) is not None


# paramiko logs a traceback for each failure that it also raises.
logging.getLogger("paramiko").setLevel(logging.CRITICAL)


@dataclass(frozen=True)
class Address:
    user: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        try:
            url = urlsplit("ssh://" + text.removeprefix("ssh://"))
            is_more = url.password is not None or url.path.strip("/") or url.query or url.fragment
            if url.hostname and url.port != 0 and not is_more and text.isprintable() and " " not in text:
                return cls(url.username or getpass.getuser(), url.hostname, url.port or 22)
        except ValueError:
            pass
        raise UsageError("The setting ssh is not USER@HOST or USER@HOST:PORT. An IPv6 address goes in brackets.")

    @property
    def known_as(self) -> str:
        return self.host if self.port == 22 else f"[{self.host}]:{self.port}"

    def __str__(self) -> str:
        return f"{self.user}@{self.known_as}"


def log_in(settings: Settings, address: Address, seconds: float) -> paramiko.SSHClient:
    policy, key = _OnlyKnownKeys(settings, address), _private_key(settings.ssh_key)
    client = paramiko.SSHClient()
    client.set_missing_host_key_policy(policy)
    try:
        client.connect(
            *(address.host, address.port, address.user),
            pkey=key,
            allow_agent=key is None,
            look_for_keys=key is None,
            timeout=seconds,
            banner_timeout=seconds,
            auth_timeout=seconds,
            transport_factory=policy.transport,
        )
    except BaseException as error:
        transport = client.get_transport()
        was_refused = policy.is_satisfied and transport and transport.is_active() and "timeout" not in str(error)
        client.close()
        if not isinstance(error, paramiko.SSHException | OSError | EOFError | UnicodeError):
            raise
        if was_refused:
            tried = settings.ssh_key or "the keys of the agent and ~/.ssh"
            raise UsageError(
                f"{address} did not accept {tried}. Add the public key there with ssh-copy-id, or set ssh_key."
            ) from None
        raise InfraError(f"Cannot reach {address} over SSH: {str(error) or 'it hung up'}") from None
    return client


class _OnlyKnownKeys(paramiko.MissingHostKeyPolicy):
    """The client is given no keys, so it asks here about every one."""

    def __init__(self, settings: Settings, address: Address) -> None:
        self._address = address
        self._file = (settings.ssh_known_hosts or Path("~/.ssh/known_hosts")).expanduser()
        self._known = known_keys(self._file, address.known_as)
        self.is_satisfied = False

    def transport(self, connection: Any, **options: Any) -> paramiko.Transport:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transport = paramiko.Transport(connection, **options)
        # A server has keys of several types. Ask for one that is known.
        kinds, security = set(self._known.trusted.values()), transport.get_security_options()
        security.key_types = sorted(
            security.key_types, key=lambda kind: ("ssh-rsa" if kind.startswith("rsa-") else kind) not in kinds
        )
        return transport

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        address, file = self._address, shlex.quote(str(self._file))
        subject = f"The host key of {address.known_as} ({key.fingerprint})"
        login = f"ssh -o UserKnownHostsFile={file} -p {address.port} {shlex.quote(f'{address.user}@{address.host}')}"
        if key.get_base64() in self._known.revoked:
            raise UsageError(f"{subject} is revoked in {file}. Give that machine a new key.")
        if not self._known.trusted:
            raise UsageError(f"{subject} is not in {file}. Log in once, and check the fingerprint: {login}")
        if key.get_base64() not in self._known.trusted:
            raise UsageError(
                f"{subject} differs from the one in {file}, so this may be another machine. If it was reinstalled: "
                f"ssh-keygen -f {file} -R {shlex.quote(address.known_as)}; {login}"
            )
        self.is_satisfied = True


def _private_key(file: Path | None) -> paramiko.PKey | None:
    try:
        return paramiko.PKey.from_path(file) if file else None
    except OSError as error:
        raise UsageError(f"ssh_key: cannot read {file}: {error.strerror}.") from None
    except (TypeError, ValueError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
        raise UsageError(
            f"ssh_key: {file} is not a private key, or has a passphrase. In that case, ssh-add it and unset ssh_key."
        ) from None


PIECE_BYTES = 65536

_MARK = "patchwatt-begins"
"""What comes before it was printed by the login shell's start-up files."""
_PREAMBLE = f'echo {_MARK}; PATH="$PATH:/usr/sbin:/sbin" LC_ALL=C exec'
_LENGTH = struct.Struct("<I")
_END_OF_INPUT = _LENGTH.pack(0xFFFFFFFF)
_BEATS_PER_SILENCE = 4


class Connection:
    def __init__(self, settings: Settings, address: Address, login_seconds: float) -> None:
        self.address, self.silence = address, settings.lease_seconds
        self._client = log_in(settings, address, login_seconds)
        transport = self._client.get_transport()
        assert transport
        self._transport = transport
        self._tethered: set[Tethered] = set()
        self._closed, self._pinging = threading.Event(), threading.Lock()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    @property
    def is_open(self) -> bool:
        return self._transport.is_active()

    def close(self) -> None:
        self._closed.set()
        self._transport.close()
        self._client.close()

    def check(self) -> None:
        if not self.is_open:
            raise InfraError(f"The connection to {self.address} was lost.")

    def ping(self, seconds: float) -> bool:
        """Tells each tethered process that we are there. Closes the connection if no answer comes."""
        giving_up = threading.Timer(seconds, self.close)
        giving_up.daemon = True
        giving_up.start()
        with self._pinging, suppress(paramiko.SSHException, OSError, EOFError):
            for process in list(self._tethered):
                process.stdin.beat()
            self._transport.global_request("keepalive@openssh.com")
        giving_up.cancel()
        return self.is_open

    @contextmanager
    def channel(self, command: Sequence[str]) -> Iterator[paramiko.Channel]:
        try:
            channel = self._transport.open_session(timeout=self.silence)
            channel.exec_command(f"{_PREAMBLE} {shlex.join(command)}")
            channel.settimeout(self.silence)
            self._skip_greeting(channel)
            channel.settimeout(None)
        except (paramiko.SSHException, OSError, EOFError) as error:
            self.check()
            raise InfraError(f"Cannot start a command on {self.address}: {str(error) or 'no answer'}") from None
        try:
            yield channel
        finally:
            with suppress(OSError, EOFError):
                channel.close()

    def call(self, command: Sequence[str], pieces: Iterable[bytes] = ()) -> Done:
        """For a short command that ends by itself when its input does."""
        with self.channel(command) as channel:
            for piece in pieces:
                if not _sent(channel, piece):
                    break
            _hang_up(channel)
            return self.outcome(channel, command[0], 10 * self.silence)

    @contextmanager
    def tethered(self, tether: str, command: Sequence[str]) -> Iterator["Tethered"]:
        with self.channel([tether, "run", str(max(1, round(self.silence))), *command]) as channel:
            process = Tethered(self, channel)
            self._tethered.add(process)
            try:
                yield process
            finally:
                self._tethered.discard(process)
                _hang_up(channel)
                channel.status_event.wait(2 * GRACE_SECONDS)

    def outcome(self, channel: paramiko.Channel, program: str, seconds: float) -> Done:
        deadline, output, complaint = time.monotonic() + seconds, bytearray(), bytearray()
        channel.settimeout(0.2)  # Unread complaints would hold up the output.
        has_ended = False
        while not has_ended:
            with suppress(TimeoutError):
                output += (data := channel.recv(PIECE_BYTES))
                has_ended = not data and channel.status_event.wait(0.2)
            while channel.recv_stderr_ready():
                complaint += channel.recv_stderr(PIECE_BYTES)
            if not has_ended and time.monotonic() > deadline:
                raise InfraError(f"{program} did not finish within {seconds:g} s on {self.address}")
        if channel.exit_status < 0:
            self.check()
            raise InfraError(f"{program} was cut short on {self.address}.")
        return Done(channel.exit_status, output.decode(errors="replace"), complaint.decode(errors="replace"))

    def _skip_greeting(self, channel: paramiko.Channel) -> None:
        seen = bytearray()
        while not seen.endswith(f"{_MARK}\n".encode()):
            if not (byte := channel.recv(1)) or len(seen) > PIECE_BYTES:
                said = bytes(seen[-200:]) + (channel.recv_stderr(200) if channel.recv_stderr_ready() else b"")
                raise paramiko.SSHException(f"its login shell must be a POSIX shell. {said.decode(errors='replace')}")
            seen += byte

    def _keep_alive(self) -> None:
        beat = self.silence / _BEATS_PER_SILENCE
        while not self._closed.wait(beat) and self.ping(self.silence - beat):
            pass


class Tethered:
    """A process under `tether run`."""

    def __init__(self, connection: Connection, channel: paramiko.Channel) -> None:
        self.channel = channel
        self.stdin = _Input(connection, channel)
        self.stdout, self.stderr = _Output(connection, channel.recv), _Output(connection, channel.recv_stderr)


class _Input(io.RawIOBase):
    def __init__(self, connection: Connection, channel: paramiko.Channel) -> None:
        self._connection, self._channel, self._lock = connection, channel, threading.Lock()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        whole = bytes(data)
        for start in range(0, len(whole), PIECE_BYTES):
            piece = whole[start : start + PIECE_BYTES]
            with self._lock:
                if not _sent(self._channel, _LENGTH.pack(len(piece)) + piece):
                    self._connection.check()
                    raise BrokenPipeError
        return len(whole)

    def close(self) -> None:
        if not self.closed and not self._channel.closed:
            with self._lock:
                _sent(self._channel, _END_OF_INPUT)
        super().close()

    def beat(self) -> None:
        if self._channel.send_ready() and self._lock.acquire(blocking=False):
            _sent(self._channel, _LENGTH.pack(0))
            self._lock.release()


class _Output(io.RawIOBase):
    def __init__(self, connection: Connection, receive: Callable[[int], bytes]) -> None:
        self._connection, self._receive, self._buffer = connection, receive, b""

    def readable(self) -> bool:
        return True

    def peek(self, _size: int = 0) -> bytes:
        """With this, `readline` does not go byte by byte."""
        self._buffer = self._buffer or self._receive(PIECE_BYTES)
        if not self._buffer:
            self._connection.check()
        return self._buffer

    def readinto(self, target: Any) -> int:
        data = self.peek()[: len(target)]
        target[: len(data)], self._buffer = data, self._buffer[len(data) :]
        return len(data)


def _sent(channel: paramiko.Channel, data: bytes) -> bool:
    try:
        while data:
            if not (count := channel.send(data)):
                return False
            data = data[count:]
    except (paramiko.SSHException, OSError, EOFError):
        return False
    return True


def _hang_up(channel: paramiko.Channel) -> None:
    with suppress(paramiko.SSHException, OSError, EOFError):
        channel.shutdown_write()
