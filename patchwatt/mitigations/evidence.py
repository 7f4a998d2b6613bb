"""What a booted kernel says about its mitigations, and the state of each that follows from it."""

import re
import shlex
from dataclasses import dataclass
from pathlib import PurePath

from patchwatt.host.access import Host
from patchwatt.mitigations.table import Mitigation, table
from patchwatt.mitigations.wishes import wish_for

_FILES = "/sys/devices/system/cpu/vulnerabilities"
_FACTS = {
    "flags": r"/proc/cpuinfo:flags\s*:(.*)",
    "smt": r"/sys/devices/system/cpu/smt/control:(.*)",
    "task": r"/proc/self/status:Speculation_Store_Bypass:(.*)",
}
_NOT_AFFECTED = "Not affected"
_LOG_STAMP = re.compile(r"(\[[^\]]*\]\s*)*")


def command() -> list[str]:
    topics = "|".join(each.log for each in table().mitigations.values() if each.log)
    return [
        *("sh", "-c"),
        f"grep -sH . {_FILES}/* /sys/devices/system/cpu/smt/control; "
        "grep -sHm1 -e ^flags -e ^Speculation_Store /proc/cpuinfo /proc/self/status; "
        f"dmesg | grep -E {shlex.quote(f'(^|] )({topics}) ?:')}",
    ]


@dataclass(frozen=True)
class State:
    text: str | None
    """What its file says. None if this kernel has no such file."""
    mode: str | None
    obstacle: str | None
    complaint: str | None
    """The log line in which the kernel turned an option down."""
    is_running: bool
    is_clear: bool
    """Whether the table knows the text."""


@dataclass(frozen=True)
class Evidence:
    files: dict[str, str]
    flags: str
    smt: str
    task: str
    log: list[str]

    @classmethod
    def parse(cls, output: str) -> "Evidence":
        lines = [line.strip() for line in output.splitlines()]
        files = dict(line.partition(":")[::2] for line in lines if line.startswith(f"{_FILES}/"))
        facts = {
            name: next((found[1].strip() for line in lines if (found := re.match(pattern, line))), "")
            for name, pattern in _FACTS.items()
        }
        log = [_LOG_STAMP.sub("", line, count=1) for line in lines if line and not line.startswith("/")]
        return cls({PurePath(path).name: text for path, text in files.items()}, **facts, log=log)

    @classmethod
    def of_host(cls, host: Host) -> "Evidence":
        files = host.read(f"{_FILES}/*", "/proc/cpuinfo").items()
        return cls.parse("\n".join(f"{path}:{line}" for path, text in files for line in (text or "").splitlines()))

    def words_to_match(self, options: str) -> list[str]:
        """For a guest of this host, which cannot see all that the CPU is immune to. They go after `options`."""
        return [
            each.off
            for each in table().mitigations.values()
            if each.off and self._verdict_on(each) == _NOT_AFFECTED
            if not ((wish := wish_for(each, options)) and (each.forcible or wish == each.off or "=force" in wish))
        ]

    def state_of(self, mitigation: Mitigation, host: "Evidence | None" = None) -> State:
        common, text = table(), self._text_of(mitigation)
        log = [line for line in self.log if mitigation.log and line.startswith(mitigation.log)]
        facts = [f"{name}: {getattr(self, name)}" for name in _FACTS]
        facts += [f"host: {host._verdict_on(mitigation)}", f"host flags: {host.flags}"] if host else []
        said = "\n".join([text or "", *facts, *(f"log: {line}" for line in log)])

        def shows(pattern: str | None) -> bool:
            return bool(pattern and re.search(pattern, said, re.MULTILINE))

        def first(patterns: dict[str, str]) -> str | None:
            return next((name for name, pattern in patterns.items() if shows(pattern)), None)

        mode, obstacle = first(mitigation.modes), first(mitigation.obstacles) or first(common.obstacles)
        return State(
            text=text,
            mode=mode,
            obstacle=obstacle,
            complaint=next((line for line in log if re.search(common.complaint, line)), None),
            is_running=bool(mode) or shows(common.half_on),
            is_clear=bool(text is None or mode or obstacle or (shows(common.off) and not shows(mitigation.unclear))),
        )

    def _verdict_on(self, mitigation: Mitigation) -> str:
        """A kernel may be older than the vulnerability. The CPU's flags can still rule it out."""
        lacks_flag = mitigation.only_with_flag and self.flags and mitigation.only_with_flag not in self.flags.split()
        return self._text_of(mitigation) or (_NOT_AFFECTED if lacks_flag else "")

    def _text_of(self, mitigation: Mitigation) -> str | None:
        text = self.files.get(mitigation.file or "")
        if text and mitigation.part:
            found = re.search(mitigation.part, text)
            return found[1] if found else None
        return text
