import socket
import subprocess

import pytest

from patchwatt.errors import InfraError, UsageError
from patchwatt.host.ssh_connection import Address, known_keys, log_in
from tests.support.ssh import make_key


def try_login(settings, seconds=60, **changes):
    changed = settings.model_copy(update=changes)
    log_in(changed, Address.parse(changed.ssh), seconds).close()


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


def test_known_hosts_with_markers_patterns_and_hashes(tmp_path):
    file, key = tmp_path / "known_hosts", make_key(tmp_path / "key")
    file.write_text(f"lab.example {key}\nother {key}\n")
    subprocess.run(["ssh-keygen", "-q", "-H", "-f", file], check=True, capture_output=True)
    lines = ["# lab.example a B", "@cert-authority * a C", "@revoked * a D", "*.example,!x.* a E", "*,!lab.* a F"]
    file.write_text("\ufeff" + file.read_text() + "\r\n".join([*lines, "|1|broken a G", "short", "LAB.example\ta H x"]))
    known = known_keys(file, "lab.example")
    assert (set(known.trusted), known.revoked) == ({key.split()[1], "E", "H"}, {"D"})
    assert set(known_keys(file, "[lab.example]:2").trusted) == {"F"}


@pytest.mark.machine
@pytest.mark.parametrize(
    ("listed", "complaint"),
    [
        ("", r"\(SHA256:.*is not in .*Log in once"),
        ("{name} {other}", "differs from the one in .*ssh-keygen -f .* -R"),
        ("{name} {right}\n@revoked * {right}", "is revoked"),
    ],
)
def test_a_host_key_is_never_taken_on_trust(remote, sshd, tmp_path, listed, complaint):
    file, other = tmp_path / "known_hosts", make_key(tmp_path / "other", "ecdsa")
    text = listed.format(name=f"[127.0.0.1]:{sshd.port}", other=other, right=sshd.host_key)
    file.write_text(text)
    with pytest.raises(UsageError, match=complaint):
        try_login(remote, ssh_known_hosts=file)
    assert file.read_text() == text


@pytest.mark.machine
def test_keys_that_do_not_let_us_in(remote, tmp_path):
    make_key(tmp_path / "stranger")
    make_key(tmp_path / "locked", passphrase="a passphrase")
    complaints = {"stranger": "did not accept", "locked": "passphrase", "stranger.pub": "not a private", "no": "read"}
    for name, complaint in complaints.items():
        with pytest.raises(UsageError, match=complaint):
            try_login(remote, ssh_key=tmp_path / name)


@pytest.mark.machine
def test_a_server_that_is_mute_or_gone_is_worth_another_try(remote):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        for _ in ("refuses", "is mute"):
            with pytest.raises(InfraError, match="Cannot reach"):
                try_login(remote, 0.2, ssh=f"me@127.0.0.1:{server.getsockname()[1]}")
            server.listen()
