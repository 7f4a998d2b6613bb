import pytest

from patchwatt.base.host.access import LocalHost
from patchwatt.base.host.cpus import CPUS, choose_cores
from patchwatt.base.host.disturbance import watch
from patchwatt.measure.machines.claim import open_host
from tests.support.hosts import laptop, tuned_i7, virtual_machine
from tests.support.ssh import loopback_sshd

QEMU = 4242
THROTTLE = f"{CPUS}/cpu2/thermal_throttle/package_throttle"


@pytest.fixture
def run_on(tmp_path, settings):
    """The guest keeps its CPU busy: CPU 2 on the i7 and the laptop."""

    def run(make, seconds=2, user=(), files=(), qemu_share=1, **time):
        host = make(tmp_path)
        cores = choose_cores(host)
        host.set_process(QEMU, 500)
        watching = watch(host, cores, QEMU)
        host.pass_time(seconds, user={cores.guest or 0: 1, **dict(user)}, **time)
        host.set(dict(files)).set_process(QEMU, 500 + round(100 * seconds * qemu_share))
        return list(watching().disturbances())

    return run


@pytest.mark.parametrize(
    ("make", "events"),
    [
        (tuned_i7, {"user": {7: 0.04, 0: 0.03}}),
        (tuned_i7, {"seconds": 0.02, "user": {6: 0.5, 0: 1, 1: 0.5}, "qemu_share": 0}),
        (tuned_i7, {"seconds": 0}),
        (tuned_i7, {"user": {2: 0.7}, "softirq": {2: 0.3}, "qemu_share": 0.7}),
        (tuned_i7, {"user": {0: 0.9}, "qemu_share": 1.9}),
        (laptop, {"user": {0: 0.3, 3: 0.2, 5: 0.4, 9: 0.2}, "qemu_share": 0.95}),
        (laptop, {"files": {"/proc/vmstat": "pswpin 40\npswpout 0"}}),
        (laptop, {"files": {f"{THROTTLE}_count": 1, f"{THROTTLE}_total_time_ms": 3}}),
        (virtual_machine, {"steal": {1: 0.03}, "user": {1: 0.3}}),
    ],
)
def test_our_own_work_rounding_and_a_desktops_background_disturb_nothing(run_on, make, events):
    assert run_on(make, **events) == []


@pytest.mark.parametrize(
    ("make", "events", "expected"),
    [
        (tuned_i7, {"qemu_share": 0.8}, "foreign load: 20% of the guest's CPU 2"),
        (tuned_i7, {"system": {6: 0.15}}, "foreign load: 15% of CPU 6, which shares the guest's core"),
        (tuned_i7, {"user": {7: 1}}, "foreign load: 1.0 CPUs were busy with other work"),
        (laptop, {"nice": dict.fromkeys(range(4, 12), 1)}, "foreign load: 8.0 CPUs were busy with other work"),
        (tuned_i7, {"files": {"/proc/vmstat": "pswpin 1\npswpout 2"}}, "swapping: 3 pages"),
        (
            tuned_i7,
            {"files": {f"{THROTTLE}_count": 1, f"{THROTTLE}_total_time_ms": 3}},
            "throttling: the CPU was too hot",
        ),
        (laptop, {"files": {f"{THROTTLE}_count": 1}}, "throttling: the CPU was too hot"),
        (virtual_machine, {"steal": {1: 0.4}}, "steal time: the hypervisor took 40% of a CPU"),
        (laptop, {"asleep": 30}, "suspend: the machine slept"),
    ],
)
def test_each_disturbance_is_named(run_on, make, events, expected):
    assert run_on(make, **events) == [expected]


@pytest.mark.parametrize(
    ("process", "expected"),
    [
        ({"ticks": 200, "parent": 51, "cpu": 2}, []),
        ({"ticks": 200, "parent": 2, "flags": 0x200040}, []),
        ({"ticks": 200}, ["foreign load: 1.0 CPUs were busy with other work"]),
        ({"ticks": 0, "children": 200}, ["foreign load: 1.0 CPUs were busy with other work"]),
        ({"ticks": 40, "cpu": 2}, ["foreign load: 20% of the guest's CPU 2"]),
        ({"ticks": 40, "cpu": 6}, ["foreign load: 20% of CPU 6, which shares the guest's core"]),
    ],
)
def test_in_native_mode_all_but_the_benchmark_and_the_kernel_is_foreign(tmp_path, settings, process, expected):
    host = tuned_i7(tmp_path)
    host.set_process(50, 0)
    host.set_process(51, 0, parent=50)
    watching = watch(host, choose_cores(host), 50, is_native=True)
    host.pass_time(2, user={0: 1, 2: 1})
    host.set({"/proc/vmstat": "pswpin 900\npswpout 0"}).set_process(60, **process)
    assert list(watching().disturbances()) == expected


def test_a_short_suspend_is_seen_by_the_kernels_count(run_on):
    count = "/sys/power/suspend_stats/success"
    assert run_on(lambda root: laptop(root).set({count: 4}), files={count: 5}) == ["suspend: the machine slept"]


def test_a_machine_that_tells_nothing_is_not_disturbed(tmp_path, settings):
    (tmp_path / "proc").mkdir()
    host = LocalHost(tmp_path / "sys")
    assert not list(watch(host, choose_cores(host), QEMU)().disturbances())


@pytest.mark.machine
def test_over_ssh(tmp_path, tmp_path_factory, settings):
    i7 = tuned_i7(tmp_path)
    i7.set_process(QEMU, 0)
    with loopback_sshd(tmp_path_factory.mktemp("sshd")) as server:
        settings = settings.model_copy(update={**server.login(), "sysfs": i7.sysfs})
        with open_host(settings) as host:
            watching = watch(host, choose_cores(host), QEMU)
            i7.pass_time(2, user={2: 1, 6: 0.2})
            i7.set_process(QEMU, 200)
            assert list(watching().disturbances()) == ["foreign load: 20% of CPU 6, which shares the guest's core"]
