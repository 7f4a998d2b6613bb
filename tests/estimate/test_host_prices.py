"""No test depends on how fast the host is."""

import csv
import io
from dataclasses import replace

import pytest

from patchwatt.base.host.access import LocalHost
from patchwatt.base.host.cpus import cpu_model_of
from patchwatt.estimate.cpu_model import load_model
from patchwatt.estimate.host_prices import HostPrices, Timing, nearest_model, time_host, timings_from
from patchwatt.estimate.operations import PRICED, Operation
from tests.support.pipeline import CommandLine

cli = CommandLine()
HOST = cpu_model_of(LocalHost())
ZEN_3 = {
    **{"work": 6.2, "call": 4.3, "indirect_call": 4.4, "retpoline_call": 23.2, "div64": 14.0},
    **{"store_64": 88.1, "store_4096": 191.6, "copy_64": 22.4, "copy_4096": 155.4, "popf": 21.6},
    **{"lfence": 10.4, "lfence_amid_work": 31.0, "locked": 6.2, "locked_amid_work": 6.1},
}


def test_the_prices_add_up_to_the_sequences_that_were_timed():
    price = {each.key: timing.price for each, timing in timings_from(ZEN_3, 0.5).items()}
    summed = {
        "call": 2 * price["jump"],
        "indirect_call": price["indirect_branch"] + price["jump"],
        "retpoline_call": 3 * price["jump"] + 0.5 + price["missed_return"],
        "store_4096": price["string"] + 4096 * price["stored_byte"],
        "copy_4096": price["string"] + 4096 * price["copied_byte"],
        "popf": 0.5 + price["popf"],
        "div64": price["div64"],
    }
    assert summed == pytest.approx({name: ZEN_3[name] for name in summed}, rel=0.01)
    assert "xsave" not in price


def test_a_fence_costs_what_it_adds_to_work_and_a_hidden_operation_is_not_free():
    timings = timings_from(ZEN_3, 0.5)
    assert (timings[Operation.LFENCE], timings[Operation.LFENCE].price) == (Timing(10.4, 24.8), 24.8)
    assert (timings[Operation.LOCKED], timings[Operation.LOCKED].price) == (Timing(6.2, 0), 6.2)


def test_what_the_cpu_lacks_and_a_hypervisors_cpuid_are_left_out():
    bare, virtual = (
        time_host(replace(HOST, flags=frozenset(flags)), load_model(), rounds=3).timings.keys()
        for flags in (["xsave"], ["hypervisor"])
    )
    assert bare - virtual == {Operation.CPUID, Operation.XSAVE, Operation.XRSTOR}
    assert Operation.RDRAND not in bare and Operation.MISSED_RETURN in virtual


@pytest.mark.parametrize(
    ("is_intel", "flags", "nearest"),
    [(False, ["ibrs_enhanced"], "zen3"), (True, ["ibrs"], "skylake"), (True, ["ibrs_enhanced"], "icelake")],
)
def test_the_nearest_model_has_the_hosts_mitigations(is_intel, flags, nearest):
    assert nearest_model(replace(HOST, is_intel=is_intel, flags=frozenset(flags))) == nearest


def test_a_written_table_is_read_whatever_the_cpu_and_the_file_are_called(tmp_path):
    timed = HostPrices('The "big" one\\ \N{ROCKET}', 3.1, timings_from(ZEN_3, 0.5))
    (tmp_path / "zen3.toml").write_text(timed.as_model_file("zen3", "zen3"))
    model = load_model(str(tmp_path / "zen3.toml"))
    assert (model.name, model.cycles["lfence"]) == ("my-zen3", (24.8, "timed"))
    assert model.about.startswith(timed.cpu)


def test_the_command_lists_each_price_with_its_source():
    model = load_model("icelake")
    rows = list(csv.DictReader(io.StringIO(cli("prices", "--model", "icelake", "--format", "csv").out)))
    assert {row["operation"]: (float(row["cycles"]), row["source"]) for row in rows} == model.cycles
    assert f"behrens: {model.sources['behrens'][:30]}" in cli("prices", "--model", "icelake").out
    listed = cli.json("prices")
    assert (listed["model"], listed["host"], {row["host"] for row in listed["prices"]}) == ("skylake", None, {None})
    assert "Give --host too" in cli("prices", "--write", "host.toml", expect=2).err


@pytest.mark.machine
def test_the_hosts_table_has_the_timings_that_were_shown_and_the_nearest_models_other_prices(tmp_path):
    shown = cli.json("prices", "--host", "--write", tmp_path / "laptop.toml")
    own, nearest = load_model(str(tmp_path / "laptop.toml")), load_model(nearest_model(HOST))
    assert (shown["model"], own.name, own.ghz, own.guest) == (
        nearest.name,
        "laptop",
        shown["host"]["ghz"],
        nearest.guest,
    )
    timed = {row["operation"]: row for row in shown["prices"] if row["host"] is not None}
    assert own.cycles == nearest.cycles | {key: (row["host"], "timed") for key, row in timed.items()}
    assert timed["mfence"]["ratio"] == pytest.approx(timed["mfence"]["host"] / timed["mfence"]["cycles"], abs=0.01)
    assert 15 <= len(timed) < len(PRICED) and "verw" not in timed
