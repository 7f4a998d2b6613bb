import platform
import shutil
import socket
import subprocess

import psutil
import pytest

from patchwatt.base.errors import InfraError, UsageError
from patchwatt.base.host.ssh_connection import Address
from patchwatt.base.progress import silent
from patchwatt.measure.machines.claim import Claim, open_host
from tests.support.ssh import eventually, make_key


def try_login(settings, **changes):
    with open_host(settings.model_copy(update=changes)) as host:
        return host.name


@pytest.mark.parametrize(
    ("text", "known_as"),
    [("me@Lab", "lab"), ("me@lab:22", "lab"), ("ssh://me@lab:2222", "[lab]:2222"), ("me@[::1]:2", "[::1]:2")],
)
def test_addresses_are_named_as_openssh_does(text, known_as):
    assert (Address.parse(text).user, Address.parse(text).known_as) == ("me", known_as)


@pytest.mark.parametrize("text", ["me@", "me@lab:ssh", "me@lab:0", "me@lab:70000", "me:secret@lab", "-p 2 lab", "::1"])
def test_a_bad_address_is_refused_and_not_repeated(text):
    with pytest.raises(UsageError, match="USER@HOST") as caught:
        Address.parse(text)
    assert "secret" not in str(caught.value)


@pytest.mark.machine
@pytest.mark.parametrize(
    ("listed", "complaint"),
    [
        ("", r"\(SHA256:.*is not in .*Log in once"),
        ("{name} {other}", "differs from the one in .*ssh-keygen -f .* -R"),
        ("{name} {right}\n@revoked * {right}\n@revoked * {second}", "is revoked"),
    ],
)
def test_a_host_key_is_never_taken_on_trust(remote, sshd, tmp_path, listed, complaint):
    file, other = tmp_path / "known_hosts", make_key(tmp_path / "other", "ecdsa")
    second = (sshd.folder / "host_ed25519.pub").read_text()
    text = listed.format(name=f"[127.0.0.1]:{sshd.port}", other=other, second=second, right=sshd.host_key)
    file.write_text(text)
    with pytest.raises(UsageError, match=complaint):
        try_login(remote, ssh_known_hosts=file)
    assert file.read_text() == text


@pytest.mark.machine
def test_keys_that_do_not_let_us_in(remote, tmp_path):
    make_key(tmp_path / "stranger")
    make_key(tmp_path / "locked", passphrase="a passphrase")
    make_key(tmp_path / "open")
    (tmp_path / "open").chmod(0o644)
    complaints = {
        "stranger": "did not accept",
        "locked": "incorrect passphrase",
        "open": "bad permissions",
        "no": "No such file",
    }
    for name, complaint in complaints.items():
        with pytest.raises(UsageError, match=complaint):
            try_login(remote, ssh_key=tmp_path / name)


@pytest.mark.machine
def test_a_server_that_is_mute_or_gone_is_worth_another_try(remote):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        for _ in ("refuses", "is mute"):
            with pytest.raises(InfraError, match="Cannot reach"):
                try_login(remote, lease_seconds=1, ssh=f"me@127.0.0.1:{server.getsockname()[1]}")
            server.listen()


@pytest.mark.machine
def test_host_keys_may_be_hashed_or_under_a_pattern_and_files_have_any_name(remote, sshd, tmp_path):
    file, key = tmp_path / 'a "%h" ${list}', shutil.copy(sshd.key, tmp_path / "my %d key")
    file.write_text(f"# lab\r\nshort\r\n[127.0.0.?]:*,!other {sshd.host_key}\r\n")
    assert try_login(remote, ssh_known_hosts=file, ssh_key=key) == platform.node()
    file.write_text(f"[127.0.0.1]:{sshd.port} {sshd.host_key}\n")
    subprocess.run(["ssh-keygen", "-q", "-H", "-f", file], check=True, capture_output=True)
    assert try_login(remote, ssh_known_hosts=file) == platform.node()


@pytest.mark.machine
@pytest.mark.parametrize("fault", ["cut", "fall_silent"])
def test_a_lost_connection_is_no_end_of_output_and_is_made_anew_only_on_request(settings, sshd, cable, fault):
    """A reboot in native mode looks the same."""
    settings = settings.model_copy(update=sshd.login(cable.port) | {"lease_seconds": 8})
    with open_host(settings) as host:
        with host.spawn(["sh", "-c", "echo $$; exec sleep 600"]) as process:
            pid = int(process.stdout.readline())
            getattr(cable, fault)()
            with pytest.raises(InfraError, match="was lost"):
                process.stdout.readline()
        with pytest.raises(InfraError, match="was lost"):
            host.run(["true"])
        assert not host.answers(5)
        assert Claim.of(host, settings, silent).await_boot(lambda _: True)
        assert host.run(["sh", "-c", "exit 255"]).status == 255
    eventually(lambda: not psutil.pid_exists(pid))
