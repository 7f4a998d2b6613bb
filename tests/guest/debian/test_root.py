import pytest

from patchwatt.base.errors import InfraError
from patchwatt.guest.debian.archive import Package
from patchwatt.guest.debian.root import Root, make_root
from tests.support.mirror import HardLink, Link, deb


@pytest.fixture
def installed(tmp_path):
    def install_one(files, postinst=""):
        (tmp_path / "one.deb").write_bytes(deb(files, postinst))
        make_root(tmp_path / "root", [Package("one", "1", "", tmp_path / "one.deb")], {})
        return Root(tmp_path / "root")

    return install_one


def test_no_link_leads_a_write_or_a_read_out_of_the_root(installed, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "secret").write_text("ours")
    root = installed(
        [
            *(("./absolute", Link(outside)), ("./absolute/one", "1")),
            *(("./relative", Link("../outside")), ("./relative/two", "2")),
            *(("./file", Link(outside / "secret")), ("./file", "3")),
            ("./hard", HardLink("../outside/secret")),
            ("./etc/hosts", Link(outside / "secret")),
        ]
    )
    assert [(file.name, file.read_text(), file.stat().st_nlink) for file in outside.iterdir()] == [
        ("secret", "ours", 1)
    ]
    assert [root.place(path).read_text() for path in (f"{outside}/one", "outside/two", "file")] == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ([("../escaped", "")], "outside the root"),
        ([("./a", Link("b")), ("./b", Link("a")), ("./a/file", "")], "loop of links"),
        ([("./a", ""), ("./a/file", "")], "a file, not a folder"),
    ],
)
def test_a_senseless_package_is_refused(installed, files, message):
    with pytest.raises(InfraError, match=message):
        installed(files)


def test_usr_is_merged_and_the_work_of_scripts_is_done(installed):
    script = """
        update-alternatives --quiet --install /usr/bin/awk awk "/usr/bin/gawk" 10 \\
            --slave /usr/bin/nawk nawk /usr/bin/gawk
        update-alternatives \\
            --install /usr/bin/awk awk /usr/bin/mawk 5
        update-alternatives --install /usr/bin/awk awk /usr/bin/absent 99
    """
    files = [(f"./bin/{name}", name) for name in ("dash", "mawk", "gawk")]
    files += [("./usr/bin/dash", Link("/bin/dash")), ("./usr/bin/same", HardLink("./bin/dash"))]
    files += [("./usr/share/base-passwd/passwd.master", "root:*:0:0"), ("./usr/share/doc/one/README", "")]
    root = installed([*files, ("./usr/share/doc/one/copyright", "free")], script)
    expected = {"bin/sh": "dash", "bin/same": "dash", "usr/bin/awk": "gawk", "etc/passwd": "root:*:0:0"}
    assert {path: root.place(path).read_text() for path in expected} == expected
    assert [file.name for file in root.place("usr/share/doc/one").iterdir()] == ["copyright"]
    assert root.place("bin/dash").stat().st_mode & 0o7777 == 0o755
