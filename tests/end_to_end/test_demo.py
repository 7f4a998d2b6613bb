"""The real stack on real Linux, with one cold build."""

import pytest

from patchwatt.deploy.stack.local import access
from tests.support.every_benchmark import check_every_benchmark

pytestmark = [pytest.mark.stack, pytest.mark.linux]


def test_the_demo(patchwatt):
    printed = patchwatt("demo")
    assert access(patchwatt.settings).url in printed.splitlines()[-3]

    assert {row["cve"]: row["outcome"] for row in patchwatt.json("cves") if row["outcome"]} == {
        "CVE-2026-43303": "measured",
        "CVE-2026-46300": "measured",
        "CVE-2026-53352": "measured",
        "CVE-2026-52946": "not exercised",
        "CVE-2026-53130": "not in this build",
    }
    assert [row["name"] for row in patchwatt.json("show", "CVE-2026-46300")["benchmarks"] if row["selected"]] == [
        "sock"
    ]
    (fork,) = (row for row in patchwatt.json("show", "CVE-2026-43303")["benchmarks"] if row["name"] == "fork")
    assert fork["instructions"]["changed"]["low"] > 0
    # Any verdict on a real fix or on the control may come out by chance, so only the tenfold effect is asserted.
    runtimes = {row["comparison"]: row for row in patchwatt.json("analyze") if row["metric"] == "runtime"}
    assert runtimes["pti=on"]["verdict"] == "higher" or not runtimes["pti=on"]["setting"].startswith("emulated")
    assert runtimes["control"]["n_pairs"] == 6

    def worked():
        tasks = [task for task in patchwatt.tasks(state="success") if task["map_index"] >= 0]
        return {(task["dag_id"], task["queue"]) for task in tasks if "CVE-2026-46300" in task["rendered_map_index"]}

    assert worked() == {
        *(("ingest_cves", "control"), ("prefilter", "prefilter"), ("build", "build")),
        *(("benchmark", "measure"), ("analyze", "control")),
    }
    assert patchwatt.tasks(state="failed") == []

    def products():
        return {path: path.stat().st_mtime_ns for path in (patchwatt.settings.home / "artifacts").glob("??/*")}

    samples, built = patchwatt.json("export"), products()
    patchwatt("demo")
    assert (patchwatt.json("export"), products()) == (samples, built)

    check_every_benchmark(patchwatt.settings)
