"""Logging in to a machine whose host key is already known."""

import getpass
import logging
import shlex
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import paramiko

from patchwatt.errors import InfraError, UsageError
from patchwatt.host.known_hosts import known_keys
from patchwatt.settings import Settings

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
