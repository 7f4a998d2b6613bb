from patchwatt.base.host.state import Cooling, hottest, package_sensors
from tests.support.hosts import amd_server, tuned_i7, virtual_machine


class Package:
    """It loses a degree a second, down to the room's level, in the time that `Cooling` sleeps."""

    def __init__(self, root):
        self.host = tuned_i7(root)
        self.floor = 31
        self.cooling = Cooling(self.host, self.sleep)

    def sleep(self, seconds):
        self.slept += seconds
        self.celsius = max(self.floor, self.celsius - seconds)
        self.host.set({"/sys/class/hwmon/hwmon1/temp1_input": int(self.celsius) * 1000})

    def wait_from(self, celsius, limit=60):
        self.celsius, self.slept = celsius, 0
        self.sleep(0)
        return self.cooling.wait(limit), self.slept


def test_cooling_learns_the_idle_temperature_and_then_waits_only_as_needed(tmp_path):
    package = Package(tmp_path)
    assert package.wait_from(45) == (True, 16.25)
    assert package.wait_from(33) == (True, 0)
    assert package.wait_from(40) == (True, 5.25)
    assert package.wait_from(60, limit=4) == (False, 4)


def test_a_room_that_has_warmed_costs_one_wait(tmp_path):
    package = Package(tmp_path)
    package.wait_from(31)
    package.floor = 38
    assert package.wait_from(38) == (True, 3)
    assert package.wait_from(39) == (True, 0)


def test_the_sensor_is_found_again_after_a_reboot(tmp_path):
    package = Package(tmp_path)
    package.wait_from(31)
    folder = package.host.file("/sys/class/hwmon/hwmon1")
    (folder.rename(folder.with_name("hwmon7")) / "temp1_input").write_text("60000")
    assert package.wait_from(31, limit=1) == (False, 1)


def test_sensors(tmp_path):
    server, guest = amd_server(tmp_path / "amd"), virtual_machine(tmp_path / "vm")
    assert hottest(server, package_sensors(server)) == 45
    assert Cooling(guest, sleep=None).wait(60)
    guest.set({"/sys/class/thermal/thermal_zone2/type": "x86_pkg_temp", "/sys/class/thermal/thermal_zone2/temp": 52000})
    assert hottest(guest, package_sensors(guest)) == 52
