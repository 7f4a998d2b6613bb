"""Machines that share a database and a bucket, and each have a home, a mirror and a guest cache of their own."""

import shutil
from contextlib import contextmanager

import pytest
from fastapi.testclient import TestClient

from patchwatt.base.errors import InfraError
from patchwatt.base.settings import Settings, load_settings
from patchwatt.base.store import open_store
from patchwatt.base.store.artifacts import name_of
from patchwatt.base.store.s3 import S3Store
from patchwatt.pipeline.cache.kernels import keep_to_budget, repository_with
from patchwatt.pipeline.context import open_context
from patchwatt.pipeline.database import backlog, jobs, kernels
from patchwatt.pipeline.kinds import Kind
from patchwatt.pipeline.queue.worker import run_job
from patchwatt.pipeline.requests.variants import Choice, Sides, of_sides
from patchwatt.ui.web.app import Host, create_app
from tests.pipeline.test_measuring import column, during_runs
from tests.support import tiny
from tests.support.git import git_daemon

CVE, BROKEN = "CVE-2024-0001", "CVE-2024-0002"
WORKLOAD = (
    """command = ["play", "sock", "-ops", "{work}"]\nwork = 10\nunit = "message"\ndone = '(\\d+)'\nfiles = "rows"\n"""
)


@pytest.fixture
def team(cli, db, bucket, linux, tmp_path, monkeypatch):
    class Team:
        store = open_store(Settings(**bucket))

        @contextmanager
        def on(self, machine, **more):
            own = {"home": tmp_path / machine, "guest_cache": tmp_path / machine / "guest", "repository": self.url}
            with monkeypatch.context() as patch:
                for key, value in (bucket | own | more).items():
                    patch.setenv(f"PATCHWATT_{key.upper()}", str(value))
                yield

        def work(self, machine, kind, **more):
            with self.on(machine, **more), open_context(load_settings()) as context:
                waiting = backlog.waiting(db, backlog.EVERYTHING, [kind], 10)
                assert waiting
                for job in waiting:
                    run_job(context, job.job_id)

        def mirror_now(self, *machines):
            for machine in machines:
                with self.on(machine), open_context(load_settings()) as context:
                    context.repository(self.url)

    with git_daemon(linux.path) as Team.url:
        yield Team()


@contextmanager
def dashboard():
    app = create_app(Host(lambda: None, lambda: True, [], lambda kinds: None, "http://testserver"))
    with TestClient(app, headers={"sec-fetch-site": "same-origin"}) as client:
        yield client
    app.state.reader.close()


def fix_of_two_commits(linux):
    first = linux.commit(tiny.HOT_FIX)
    linux.commit(tiny.DOCUMENTATION_ONLY)
    return [first, linux.commit(tiny.COLD_FIX)]


def ingest(cli, folder, fixes):
    rows = "".join(f"{cve},{commit},6.2\n" for cve, commits in fixes.items() for commit in commits)
    (folder / "fixes.csv").write_text(f"cve,commit,fixed_in\n{rows}")
    cli("ingest", folder / "fixes.csv")


@pytest.mark.machine
def test_a_fix_is_measured_and_shown_though_no_two_machines_share_a_disk(team, cli, db, linux, tmp_path, monkeypatch):
    team.mirror_now("builder-1", "builder-2")
    ingest(cli, tmp_path, {CVE: fix_of_two_commits(linux)})
    (own := tmp_path / "own").mkdir()
    (own / "rows").write_text("1")
    (own / "shop.toml").write_text(WORKLOAD)
    with team.on("server", workloads=own / "shop.toml", benchmarks="shop"), dashboard() as site:
        assert "is in the queue" in site.post(f"/queue?cve={CVE}").text
    shutil.rmtree(own)

    team.work("control", Kind.INGEST)
    team.work("builder-1", Kind.SCREEN)
    team.work("builder-2", Kind.BUILD)
    team.work("builder-2", Kind.PROFILE)
    team.work("builder-1", Kind.COUNT)

    (image,) = column(db, "select kernel ->> 'image' from kernels join comparisons c on post_kernel = kernels.id")
    team.store.put_bytes(name_of(image), bytes(team.store.size_of(name_of(image))))
    bare = {"debian_mirror": tmp_path / "no-mirror", "toolchain": tmp_path / "no-toolchain"}
    team.work("measurer", Kind.MEASURE, **bare)
    team.work("builder-2", Kind.BUILD)
    with monkeypatch.context() as patch:
        during_runs(patch, lambda _: patch.setattr(S3Store, "_asking", lambda _: pytest.fail("It used the store.")))
        team.work("measurer", Kind.MEASURE, **bare)
    team.work("control", Kind.ANALYZE)

    assert cli.outcomes() == {CVE: "measured"}
    assert column(db, "select distinct benchmark from valid_samples") == ["shop"]
    fetched = {file.name for file in (tmp_path / "measurer/cache").glob("*/*")}
    assert fetched == set(column(db, "select kernel ->> 'image' from kernels"))
    with team.on("server"), dashboard() as site:
        added = [line["text"] for line in site.get(f"/show.json?name={CVE}").json()["diff"]["lines"] if line["post"]]
    assert "\t\treturn -90;" in added
    assert {path.parent.name for path in tmp_path.glob("*/mirrors")} == {"control", "builder-1", "builder-2"}


@pytest.mark.slow
def test_a_builders_log_is_shown_and_a_lost_commit_and_kernel_are_made_again(team, cli, db, linux, tmp_path):
    ingest(cli, tmp_path, {CVE: fix_of_two_commits(linux), BROKEN: [linux.commit(tiny.DOES_NOT_COMPILE)]})
    with team.on("laptop"):
        cli("run", CVE, BROKEN, "--exhaustive", "--benchmark", "cpu", "--no-wait")
    team.work("control", Kind.INGEST)
    (commit,) = team.store.list("commits/")
    team.store.put_bytes(commit.name, team.store.get_bytes(commit.name)[:-30])
    team.work("builder-1", Kind.BUILD)
    for symbols in column(db, "select kernel ->> 'symbols' from kernels"):
        team.store.put_bytes(name_of(symbols), b"damaged")
    team.work("builder-2", Kind.PROFILE)
    team.work("builder-2", Kind.COUNT)
    assert cli.outcomes() == {CVE: "not exercised", BROKEN: "did not compile"}

    with team.on("server"), dashboard() as site:
        assert "no_such_lock" in site.get(f"/log.txt?name={BROKEN}").text
    with team.on("other-server", s3_secret_key="wrong"), dashboard() as site:
        assert site.get(f"/log.txt?name={BROKEN}").status_code == 503
        assert "Check s3_access_key" in site.get(f"/show?name={CVE}").text


@pytest.mark.slow
def test_a_patch_and_a_commit_of_a_deleted_branch_reach_another_mirror(team, linux, tmp_path):
    team.mirror_now("builder")
    pre = linux.commit(tiny.COLD_FIX, parent=linux.base)
    tiny.HOT_FIX.apply(linux.path)
    (tmp_path / "fix.patch").write_text(linux.git("diff") + "\n")
    with team.on("laptop"), open_context(load_settings()) as context:
        post = of_sides(context, Sides(Choice(pre), patches=(tmp_path / "fix.patch",))).post.kernel.commit
    linux.git("branch", "-D", "side-1")
    with team.on("builder"), open_context(load_settings()) as context:
        assert b"return -90" in repository_with(context, team.url, post).read(post, "net/core/sock.c")
        with pytest.raises(InfraError, match="No branch of"):
            repository_with(context, team.url, "1" * 40)


@pytest.mark.slow
def test_a_small_disk_empties_only_its_own_cache_and_a_long_measurement_keeps_only_its_kernels(
    team, cli, db, linux, tmp_path
):
    ingest(cli, tmp_path, {CVE: [linux.commit(tiny.HOT_FIX)]})
    with team.on("laptop", prefilter="none"):
        cli("run", CVE, "--benchmark", "cpu", "--no-wait")
    team.work("control", Kind.INGEST)
    team.work("builder", Kind.BUILD)
    assert jobs.claim(db, backlog.waiting(db, backlog.EVERYTHING, [Kind.MEASURE], 1)[0].job_id, "measurer", 3600)
    with team.on("builder"):
        pre, post = linux.commit(tiny.COLD_FIX), linux.commit(tiny.COLD_FILE_FIX)
        cli("prefilter", "--pre", pre, "--post", post, "--benchmark", "cpu")

    def stored_after_budget(machine, **budgets):
        with team.on(machine, **budgets), open_context(load_settings()) as context:
            keep_to_budget(context)
        images = column(db, "select kernel ->> 'image' from kernels order by used_at")
        return [team.store.exists(name_of(image)) for image in images]

    assert stored_after_budget("builder", disk_budget_gb=1e-9) == [True] * 4
    assert list((tmp_path / "builder/cache").glob("*/*")) == []
    assert stored_after_budget("other", artifacts_budget_gb=1e-9).count(True) == 2
    assert kernels.spare(db) == []
    db.execute("update jobs set lease_until = now() where state = 'running'")
    team.work("measurer", Kind.MEASURE)
    assert column(db, "select kind from jobs where state = 'queued'") == ["analyze"]
