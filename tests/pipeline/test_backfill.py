import pytest

from patchwatt.base.files import BUNDLE
from patchwatt.base.settings import load_settings
from patchwatt.pipeline.context import open_context
from patchwatt.pipeline.kinds import Kind
from patchwatt.pipeline.queue.tasks import next_batches, run_batch
from tests.support import tiny
from tests.support.vulns import Vulns

PAPERS_FEED = BUNDLE.parent / "shared/feeds/linuxkernelcves/kernel_cves.2023-02-11.json.gz"


@pytest.fixture
def feed(cli, linux, tmp_path, monkeypatch):
    """CVE-2024-0008 to CVE-2024-0011, fixed in 4.8 to 4.11 by commits that the repository lacks."""
    vulns = Vulns(tmp_path / "vulns")
    for minor in range(8, 12):
        vulns.publish(f"CVE-2024-{minor:04}", {f"4.{minor}": f"{minor:040}"})
    monkeypatch.setenv("PATCHWATT_FEEDS", str(vulns.path))
    monkeypatch.setenv("PATCHWATT_REPOSITORY", str(linux.path))
    cli("ingest")
    return vulns


def names(db):
    return [batch["name"] for batch in next_batches(db, [Kind.INGEST])]


def take(batch):
    with open_context(load_settings()) as context:
        run_batch(context, [Kind.INGEST], batch)


def test_overlapping_ranges_repeat_nothing(cli, db, feed):
    assert cli.json("backfill", "v4.8..v4.10") == [{"outcome": "commit not found", "cves": 3}]
    preview = cli.json("backfill", "4.9..", "--dry-run")
    assert (preview["cves"], preview["already_ended"], preview["fixes_to_compare"]) == (3, 2, 1)
    assert preview["by_feed"] == {str(feed.path): 3}
    cli("backfill", "4.9..")
    assert [row["attempts"] for row in db.execute("select attempts from jobs")] == [1] * 4
    assert cli.funnel() == {"commit not found": 4}


def test_pause_resume_and_cancel_leave_what_another_backfill_wants(cli, db, feed):
    cli("backfill", "4.8..4.10", "--no-wait")
    cli("backfill", "4.10..4.11", "--no-wait")
    planned = next_batches(db, [Kind.INGEST])
    cli("backfill", "v4.8..v4.10", "--pause")
    assert names(db) == ["CVE-2024-0010", "CVE-2024-0011"]
    take(planned[0])
    assert cli.funnel() == {"pending": 4}

    cli("backfill", "4.8..4.10", "--resume", "--no-wait")
    take(planned[0])
    cli("backfill", "4.8..4.10", "--cancel")
    assert names(db) == ["CVE-2024-0010", "CVE-2024-0011"]
    assert cli.funnel() == {"commit not found": 1, "pending": 2}
    assert "4.10..4.11" in cli("backfill", "4.8..4.10", "--resume", expect=2).err


def test_a_new_cve_goes_ahead_even_of_batches_that_are_already_planned(cli, db, feed):
    cli("backfill", "4.8..4.11", "--no-wait")
    planned = next_batches(db, [Kind.INGEST])
    feed.publish("CVE-2025-0001", {"6.13": "f" * 40})
    cli("ingest")
    take(planned[0])
    assert names(db) == ["CVE-2025-0001", *(batch["name"] for batch in planned)]


def test_a_stable_range_takes_that_branchs_backports(cli, feed, linux):
    feed.publish("CVE-2025-0001", {"6.13": "1" * 40, "6.1.171": linux.commit(tiny.UNBUILT_FIX)})
    feed.publish("CVE-2025-0002", {"6.13": "2" * 40, "6.1.177": "3" * 40})
    cli("ingest")
    assert cli.json("backfill", "6.1.170..6.1.176") == [{"outcome": "not in this build", "cves": 1}]


def test_a_dry_run_warns_where_no_feed_covers_the_range_and_queues_nothing(cli, db, feed):
    assert cli.json("backfill", "4.8..4.11", "--dry-run")["warnings"] == []
    assert cli("backfill", "4.0..6.2", "--dry-run").err.splitlines() == [
        "Warning: No ingested feed covers the versions before 4.8.",
        "Warning: No ingested feed covers the versions after 4.11.",
    ]
    assert "No ingested feed covers 5.0..5.4" in cli("backfill", "5.0..5.4", "--dry-run").err
    assert "No known CVE" in cli("backfill", "5.0..5.4", expect=2).err
    assert "reversed" in cli("backfill", "4.10..4.9", expect=2).err
    assert (names(db), cli.json("status")["backfills"]) == ([], [])


@pytest.mark.skipif(not PAPERS_FEED.exists(), reason="the paper's feed is not beside the checkout")
def test_the_papers_range_selects_the_papers_count(cli):
    cli("ingest", PAPERS_FEED)
    assert cli.json("backfill", "4.0..6.2", "--dry-run")["cves"] == 1616


@pytest.mark.parametrize(("audit_pct", "tier", "kernels", "checked"), [(0, "Tier 2", 1, 0), (100, "Tier 3", 2, 1)])
def test_tier_2_drops_a_cold_fix_unbuilt_unless_it_is_audited(
    cli, db, feed, linux, monkeypatch, audit_pct, tier, kernels, checked
):
    monkeypatch.setenv("PATCHWATT_AUDIT_PCT", str(audit_pct))
    feed.publish("CVE-2025-0001", {"6.13": linux.commit(tiny.COLD_FIX)})
    cli("ingest")
    assert cli.json("backfill", "6.13..", "--benchmark", "fork") == [{"outcome": "not exercised", "cves": 1}]
    assert cli.json("show", "CVE-2025-0001")["reason"].startswith(tier)
    assert db.execute("select from kernels").rowcount == kernels
    assert cli.json("status")["audits"] == {"checked": checked, "kept": []}


def test_a_cancelled_backfill_does_not_hide_a_corrected_fix(cli, feed, linux):
    cli("run", "CVE-2024-0008")
    cli("backfill", "4.8..4.8")
    cli("backfill", "4.8..4.8", "--cancel")
    feed.publish("CVE-2024-0008", {"4.8": linux.commit(tiny.HOT_FIX)})
    cli("ingest")
    assert cli.funnel() == {"pending": 1}
