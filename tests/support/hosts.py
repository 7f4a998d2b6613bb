"""Simulated /sys, /proc and /dev of four machines, whose programs are stand-ins."""

from patchwatt.base.host.access import Done, LocalHost
from patchwatt.base.host.cpus import CPUS, cpu_list

SWAPS_HEADING = "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n"
BOOT_ID = "/proc/sys/kernel/random/boot_id"
_HARMLESS = ("df", "sh", "test")
_FIELDS = ("user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal")


class SimulatedHost(LocalHost):
    """It passes for real, but runs only the programs that a test installs, so tuning cannot reach this machine."""

    is_simulated = False

    def run(self, command, timeout=60):
        program = self.sysfs.parent / "bin" / command[0]
        if program.exists():
            return super().run([str(program), *command[1:]], timeout)
        is_harmless = command[0] in _HARMLESS or "/programs/sampler-" in command[0]
        return super().run(command, timeout) if is_harmless else Done(127, "", f"no {command[0]}")

    def install(self, name, script):
        """The script runs in the folder that holds sys and proc."""
        program = self.sysfs.parent / "bin" / name
        program.parent.mkdir(exist_ok=True)
        program.write_text(f"#!/bin/sh\ncd '{self.sysfs.parent}'\n{script}\n")
        program.chmod(0o755)

    def file(self, path):
        return self.sysfs.parent / path.lstrip("/")

    def set(self, files):
        for path, text in files.items():
            self.file(path).parent.mkdir(parents=True, exist_ok=True)
            self.file(path).write_text(f"{text}\n")
        return self

    def set_process(self, pid, ticks, parent=1, cpu=0, children=0, flags=0x400100):
        fields = f"{parent} 1 1 0 -1 {flags} 9 0 0 0 {ticks} 0 {children} 0 20 0 3 0 100 {'0 ' * 16}{cpu} 0 0"
        self.set({f"/proc/{pid}/stat": f"{pid} (a) b 7) S {fields}"})

    def pass_time(self, seconds, asleep=0, **shares):
        """As in `pass_time(2, user={3: 1.0}, steal={0: 0.1})`. The rest of each CPU's time is idle."""
        lines = ["cpu  0 0 0 0 0 0 0 0 0 0"]
        for name, *ticks in map(str.split, self.file("/proc/stat").read_text().splitlines()[1:-1]):
            spent = {field: round(100 * seconds * shares.get(field, {}).get(int(name[3:]), 0)) for field in _FIELDS}
            spent["idle"] = round(100 * seconds) - sum(spent.values())
            lines.append(
                " ".join([name, *(str(int(ticks[i]) + spent[field]) for i, field in enumerate(_FIELDS)), "0 0"])
            )
        uptime = float(self.file("/proc/uptime").read_text().split()[0]) + seconds + asleep
        self.set({"/proc/stat": "\n".join([*lines, "ctxt 5"]), "/proc/uptime": f"{uptime:.2f} 1.00"})


def machine(root, cores, *, model="A CPU", flags="fpu", isolated="", governor=None, packages=1):
    """`cores` lists the CPUs of each."""
    cpus = sorted(cpu for core in cores for cpu in core)
    vendor = "AuthenticAMD" if "AMD" in model else "GenuineIntel"
    entry = f"vendor_id\t: {vendor}\nmodel name\t: {model}\nmicrocode\t: 0xf0\nflags\t\t: {flags}\n"
    files = {
        f"{CPUS}/online": cpu_list(cpus),
        f"{CPUS}/isolated": isolated,
        f"{CPUS}/nohz_full": isolated or "(null)",
        "/proc/cpuinfo": "\n".join(f"processor\t: {cpu}\n{entry}" for cpu in cpus),
        "/proc/stat": "\n".join(["cpu  0", *(f"cpu{cpu} 50 0 20 9000 3 0 1 0 0 0" for cpu in cpus), "ctxt 5"]),
        "/proc/uptime": "90.74 1.00",
        "/proc/vmstat": "nr_free_pages 9\npswpin 0\npswpout 0",
        "/proc/swaps": SWAPS_HEADING.strip(),
        "/proc/self/cgroup": "0::/user.slice/session-1.scope",
        "/proc/sys/kernel/osrelease": "6.1.0-37-amd64",
        "/proc/sys/kernel/nmi_watchdog": 0,
        BOOT_ID: "first",
        "/dev/null": "",
    }
    for index, core in enumerate(cores):
        for cpu in core:
            files[f"{CPUS}/cpu{cpu}/topology/thread_siblings_list"] = cpu_list(core)
            files[f"{CPUS}/cpu{cpu}/topology/physical_package_id"] = index * packages // len(cores)
            if governor:
                files[f"{CPUS}/cpufreq/policy{cpu}/scaling_governor"] = governor
    return SimulatedHost(root / "sys").set(files)


def intel_sensors(cpus, celsius):
    counts = [f"{part}_throttle_{what}" for part in ("core", "package") for what in ("count", "total_time_ms")]
    return {
        "/sys/class/hwmon/hwmon0/name": "nvme",
        "/sys/class/hwmon/hwmon0/temp1_label": "Composite",
        "/sys/class/hwmon/hwmon0/temp1_input": 99000,
        "/sys/class/hwmon/hwmon1/name": "coretemp",
        "/sys/class/hwmon/hwmon1/temp1_label": "Package id 0",
        "/sys/class/hwmon/hwmon1/temp1_input": celsius * 1000,
        **{f"{CPUS}/cpu{cpu}/thermal_throttle/{name}": 0 for cpu in range(cpus) for name in counts},
    }


def tuned_i7(root, isolated="2-3,6-7"):
    model = "Intel(R) Core(TM) i7-6700K CPU @ 4.00GHz"
    host = machine(root, [(n, n + 4) for n in range(4)], model=model, isolated=isolated, governor="performance")
    host.install("systemctl", "")
    return host.set({f"{CPUS}/intel_pstate/no_turbo": 1, "/dev/kvm": "", **intel_sensors(8, 31)})


def laptop(root):
    cores = [(0, 1), (2, 3), *((n,) for n in range(4, 12))]
    host = machine(root, cores, model="12th Gen Intel(R) Core(TM) i7-1255U", governor="powersave")
    host.set(
        {
            "/sys/devices/cpu_core/cpus": "0-3",
            "/sys/devices/cpu_atom/cpus": "4-11",
            f"{CPUS}/intel_pstate/no_turbo": 0,
            "/sys/class/power_supply/AC/type": "Mains",
            "/sys/class/power_supply/BAT0/type": "Battery",
            "/sys/class/power_supply/BAT0/status": "Discharging",
            "/proc/swaps": SWAPS_HEADING + "/swap\\040file file 2097148 0 -2\n/dev/zram0 partition 8388604 512 100",
            "/proc/meminfo": "MemAvailable: 9000 kB\nSwapTotal: 10485752 kB\nSwapFree: 10485240 kB",
            "/proc/sys/kernel/nmi_watchdog": 1,
            "/dev/kvm": "",
            "/units/apt-daily.timer": "",
            "/units/cron.service": "",
            **intel_sensors(12, 74),
        }
    )
    host.install(
        "systemctl",
        'case $1 in stop) rm "units/$3";; start) touch "units/$3";; *) ls units | sed "s/$/ loaded active/";; esac',
    )
    escaped = """for last; do :; done; name=$(printf %s "$last" | sed 's/ /\\\\040/')"""
    host.install("swapoff", f'{escaped}; grep -vF "$name" proc/swaps > left; mv left proc/swaps')
    rank = "case $1 in --priority=*) rank=${1#*=};; *) rank=-2;; esac"
    host.install("swapon", f'{escaped}; {rank}; printf "%s\\n" "$name x 1 0 $rank" >> proc/swaps')
    return host


def amd_server(root):
    host = machine(root, [(n, n + 16) for n in range(16)], model="AMD EPYC 7252", governor="schedutil", packages=2)
    for socket, celsius in enumerate((41, 45)):
        sensor = {"name": "k10temp", "temp1_label": "Tctl", "temp1_input": celsius * 1000}
        host.set({f"/sys/class/hwmon/hwmon{socket}/{name}": text for name, text in sensor.items()})
    return host.set({f"{CPUS}/cpufreq/boost": 1, "/dev/kvm": ""})


def virtual_machine(root):
    return machine(root, [(0,), (1,)], model="QEMU Virtual CPU", flags="fpu hypervisor")
