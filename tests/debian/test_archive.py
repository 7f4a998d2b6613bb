import lzma
import shutil

import pysequoia
import pytest

from patchwatt.debian import release
from patchwatt.errors import InfraError, UsageError

PAGE = b"<html><body>Please sign in</body></html>".ljust(200)


def names(archive, name):
    closure = archive.closures([name])[name]
    return closure if isinstance(closure, str) else sorted(package.name for package in closure)


def test_dependencies_are_followed_and_kept_lean(mirror, open_archive):
    needs = "broken | second, virtual (>= 2), either | first, adduser, debconf | debconf-2.0, old (>= 1:0) | new:any"
    mirror.add("app", Pre_Depends="first", Depends=needs, Recommends="either")
    mirror.add("first", Depends="app")
    mirror.add("broken", Depends="either, gone (>= 3)")
    mirror.add("unversioned", Provides="virtual", Priority="required")
    mirror.add("large", Provides="other, virtual (= 2.0)")
    mirror.add("usual", Provides="other, virtual (= 2.1)", Priority="important")
    for name in ("second", "either", "adduser", "old", "new"):
        mirror.add(name)
    mirror.publish()
    archive = open_archive()
    assert names(archive, "app") == ["app", "first", "new", "second", "usual"]
    assert names(archive, "adduser") == ["adduser"]
    assert names(archive, "virtual") == ["unversioned"]
    assert names(archive, "broken") == "Debian bookworm has no package gone (>= 3), which broken needs."
    assert archive.unknown(["broken", "virtual", "Not a name"]) == ["Not a name"]


def test_versions_stay_until_an_update_which_removes_the_old_files(mirror, open_archive):
    archive = open_archive()
    [old] = archive.closures(["sed"])["sed"]
    archive.download([old])
    for name in ("sed", "grep"):
        mirror.add(name, "2.0")
    mirror.publish()
    assert [each.version for (each,) in open_archive().closures(["sed", "grep"]).values()] == ["1.0", "1.0"]
    archive.update()
    assert [each.version for (each,) in open_archive().closures(["sed", "grep"]).values()] == ["2.0", "2.0"]
    assert not archive.file_of(old).exists()


def test_a_version_that_left_the_mirror_asks_for_an_update(mirror, open_archive):
    archive = open_archive()
    [sed] = archive.closures(["sed"])["sed"]
    (mirror.folder / sed.path).unlink()
    archive.download([sed])
    assert "`patchwatt image --update`" in names(archive, "sed")


def edit(file, old, new):
    file.write_bytes(file.read_bytes().replace(old, new))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda dists: edit(dists / "InRelease", b"SHA256:\n", b"Label: x\nSHA256:\n"), "no good signature"),
        (lambda dists: (dists / "InRelease").write_bytes(PAGE), "no good signature"),
        (lambda dists: (dists / "main/binary-amd64/Packages.xz").write_bytes(lzma.compress(b"", preset=0)), "SHA-256"),
        (lambda dists: shutil.copytree(dists.with_name("trixie"), dists, dirs_exist_ok=True), "trixie in place of"),
    ],
)
def test_a_release_that_was_tampered_with_is_refused(mirror, open_archive, settings, spoil, message):
    spoil(mirror.publish("trixie").with_name("bookworm"))
    with pytest.raises(InfraError, match=message):
        names(open_archive(), "sed")
    assert not any(settings.home.glob("*"))


def test_the_mirrors_own_keys_count_only_with_a_pinned_fingerprint(mirror, open_archive, monkeypatch):
    keyring = [("./usr/share/keyrings/debian-archive-keyring.gpg", mirror.keyring.read_bytes())]
    mirror.add(release.KEYRING_PACKAGE, files=keyring)
    mirror.publish()
    with pytest.raises(InfraError, match="no good signature"):
        names(open_archive(debian_keyring=None), "sed")
    monkeypatch.setattr(release, "FINGERPRINTS", {mirror.key.extract_certificate().fingerprint})
    assert names(open_archive(debian_keyring=None), "sed") == ["sed"]


def test_unsigned_text_before_the_signature_chooses_nothing(mirror, open_archive, monkeypatch):
    monkeypatch.setattr(release, "_debian_keys", lambda *_: pysequoia.Cert.split_file(str(mirror.keyring)))
    signed = (mirror.publish() / "InRelease").read_bytes()
    mirror.add("sed", "6.6.6")
    dists = mirror.publish()
    forged = b"\n".join((dists / "InRelease").read_bytes().splitlines()[3:6])
    (dists / "InRelease").write_bytes(forged + b"\n\n" + signed)
    with pytest.raises(InfraError, match="should have the SHA-256"):
        names(open_archive(debian_keyring=None), "sed")


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"debian_release": "buster"}, UsageError, "archive.debian.org"),
        ({"debian_release": "../12"}, UsageError, "one word"),
        ({"debian_mirror": "ftp://127.0.0.1/debian"}, UsageError, "over ftp"),
        ({"debian_mirror": "/no/such/folder"}, InfraError, "neither a folder nor a URL"),
    ],
)
def test_a_wrong_setting_is_named(open_archive, changes, error, message):
    with pytest.raises(error, match=message):
        names(open_archive(**changes), "sed")


def test_a_keyring_without_keys_is_named(mirror, open_archive):
    mirror.keyring.write_bytes(PAGE)
    with pytest.raises(UsageError, match="not a readable file of OpenPGP keys"):
        names(open_archive(), "sed")


@pytest.mark.parametrize("prefix", ["file:", "file://"])
def test_a_folder_may_be_written_as_for_apt(mirror, open_archive, prefix):
    assert names(open_archive(debian_mirror=f"{prefix}{mirror.folder}/"), "sed") == ["sed"]


def test_a_busy_mirror_is_tried_three_times_through_the_proxy(web, open_archive, monkeypatch):
    monkeypatch.setenv("http_proxy", web.url)
    web.busy = 5
    with pytest.raises(InfraError, match="503"):
        names(open_archive(debian_mirror=web.url), "sed")
    assert web.asked == [f"{web.url}/dists/bookworm/InRelease"] * 3
    assert names(open_archive(debian_mirror=web.url), "sed") == ["sed"]


def test_a_proxy_of_an_unknown_kind_is_named(web, open_archive, monkeypatch):
    monkeypatch.setenv("http_proxy", web.url.replace("http", "gopher"))
    with pytest.raises(UsageError, match="http_proxy"):
        names(open_archive(debian_mirror=web.url), "sed")
