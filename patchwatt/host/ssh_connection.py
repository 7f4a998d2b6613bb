"""One SSH connection, on which either end notices within `lease_seconds` that the other has gone."""

import io
import shlex
import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import paramiko

from patchwatt.errors import InfraError
from patchwatt.host.access import Done
from patchwatt.host.ssh_login import Address, log_in
from patchwatt.processes import GRACE_SECONDS
from patchwatt.settings import Settings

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
