import subprocess
import sys
import threading

from patchwatt.base.files import machine_lock


class Contender(threading.Thread):
    """Asks for the machine, and tells when it has to wait and when it gets it."""

    def __init__(self, folder, *, alone):
        super().__init__(daemon=True)
        self.waits, self.holds, self.may_leave = threading.Event(), threading.Event(), threading.Event()
        self.lock = machine_lock(folder, alone=alone, progress=lambda *_: self.waits.set())
        self.start()

    def run(self):
        with self.lock:
            self.holds.set()
            self.may_leave.wait()


def test_builds_share_the_machine_and_a_waiting_measurement_goes_before_later_ones(tmp_path):
    builds = [Contender(tmp_path, alone=False) for _ in range(2)]
    assert all(build.holds.wait(60) for build in builds)
    measurement = Contender(tmp_path, alone=True)
    assert measurement.waits.wait(60)
    late_build = Contender(tmp_path, alone=False)
    assert late_build.waits.wait(60)
    assert not measurement.holds.is_set()

    for build in builds:
        build.may_leave.set()
    assert measurement.holds.wait(60)
    assert not late_build.holds.is_set()
    measurement.may_leave.set()
    assert late_build.holds.wait(60)
    late_build.may_leave.set()


def test_a_measurement_waits_for_another_until_that_is_killed(tmp_path):
    script = (
        "import pathlib, sys; from patchwatt.base.files import machine_lock\n"
        "with machine_lock(pathlib.Path(sys.argv[1]), alone=True): print(flush=True); sys.stdin.read()"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        second = Contender(tmp_path, alone=True)
        assert second.waits.wait(60)
        assert not second.holds.is_set()
        holder.kill()
    assert second.holds.wait(60)
    second.may_leave.set()
