import http.server
from concurrent.futures import ThreadPoolExecutor

import pytest

from patchwatt.base.errors import InfraError
from patchwatt.kernel import origin
from patchwatt.kernel.repository import Repository
from tests.support.git import History, dead_end, git, git_daemon, serving


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "linux")
    history.first = history.commit("First", {"a.c": "a\n"})
    history.git("tag", "-am", "Release", "v6.1")
    return history


def test_a_local_clone_is_linked_not_copied(settings, history):
    history.git("repack", "-adn")
    (pack,) = Repository.open(settings.home, history.folder).git_dir.glob("objects/pack/*.pack")
    assert pack.samefile(history.folder / ".git/objects/pack" / pack.name)


def test_a_url_is_mirrored_once_then_fetched_incrementally(settings, history):
    activities = []
    with git_daemon(history.folder) as url:
        repository = Repository.open(settings.home, url, lambda activity, *_: activities.append(activity))
        second = history.commit("Second", {"b.c": "b\n"})
        assert repository.find_commits([second]) == {}
        assert repository.resolve("main") == repository.resolve("HEAD") == second
    assert f"fetching {url}: receiving objects" in activities
    assert "in-pack: 7" in git(repository.git_dir, "count-objects", "-v"), "each object came once"
    assert Repository.open(settings.home, f"{url}/").resolve("v6.1") == history.first
    with pytest.raises(InfraError, match="Could not fetch"):
        repository.fetch()


def test_commits_outlive_a_rewritten_history(settings, history, monkeypatch):
    monkeypatch.setattr("patchwatt.kernel.repository.MOST_PACKS", 1)
    repository = Repository.open(settings.home, history.folder)
    history.git("switch", "-c", "topic")
    dropped = history.commit("Dropped", {"a.c": "dropped\n"})
    repository.fetch()
    history.git("switch", "-c", "other", "main")
    history.git("branch", "-D", "topic")
    history.git("switch", "-c", "topic/v2")
    history.commit("Rewritten", {"a.c": "rewritten\n"})
    history.git("reflog", "expire", "--expire=now", "--all")
    history.git("gc", "--prune=now")
    repository.fetch()
    assert repository.read(dropped, "a.c") == b"dropped\n"


def test_parallel_workers_share_one_mirror(settings, history):
    def work(_):
        repository = Repository.open(settings.home, history.folder)
        repository.fetch()
        return repository.commit_tree(repository.tree_of(history.first), history.first, "Same")

    with ThreadPoolExecutor(4) as workers:
        assert len(set(workers.map(work, range(4)))) == 1
    assert len(list(settings.home.rglob("mirror.git"))) == 1


def test_a_killed_fetch_does_not_block_the_next(settings, history):
    repository = Repository.open(settings.home, history.folder)
    (repository.git_dir / "refs/heads/main.lock").touch()
    second = history.commit("Second")
    repository.fetch()
    assert git(repository.git_dir, "rev-parse", "main") == second


def test_an_empty_repository_can_grow(settings, tmp_path):
    history = History(tmp_path / "empty")
    repository = Repository.open(settings.home, history.folder)
    repository.fetch()
    assert history.commit("First") == repository.resolve("HEAD")


@pytest.mark.parametrize(("listening", "message"), [(False, "Could not fetch"), (True, "sent nothing for 0.2 s")])
def test_a_dead_server_leaves_no_mirror(settings, monkeypatch, listening, message):
    monkeypatch.setattr(origin, "STALL_SECONDS", 0.2 if listening else 60)
    with dead_end(listening=listening) as address, pytest.raises(InfraError, match=message):
        Repository.open(settings.home, f"git://{address}/linux")
    assert not list(settings.home.rglob("mirror.git"))


@pytest.mark.parametrize("login", ["", "me:hunter2@"])
def test_a_login_is_never_asked_for_or_shown(settings, monkeypatch, tmp_path, login):
    class Locked(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            self.end_headers()

    asker = tmp_path / "ask"
    asker.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    asker.chmod(0o755)
    for name, value in {"SSH_ASKPASS": asker, "GIT_ASKPASS": asker, "HOME": tmp_path, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    with serving(http.server.HTTPServer(("127.0.0.1", 0), Locked)) as address, pytest.raises(InfraError) as error:
        Repository.open(settings.home, f"http://{login}{address}/linux.git")
    assert address in str(error.value)
    assert "hunter2" not in str(error.value)
    assert not (tmp_path / "asked").exists()


def test_the_users_network_settings_apply(settings, history, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    with git_daemon(history.folder) as url, dead_end(listening=False) as address:
        (tmp_path / ".gitconfig").write_text(f'[url "{url}"]\ninsteadOf = git://{address}/linux\n')
        assert Repository.open(settings.home, f"git://{address}/linux").resolve("v6.1") == history.first
