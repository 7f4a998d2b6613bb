"""What a booted kernel says about its mitigations, and whether it had those that its options ask for."""

import re
import shlex
from dataclasses import dataclass
from pathlib import PurePath
from typing import NoReturn

from patchwatt.base.comparison import Outcome
from patchwatt.base.errors import KernelError
from patchwatt.base.host.access import Host
from patchwatt.guest.mitigations.table import ALL_OFF, Mitigation, Option, every_cell, table, wish_for

_FILES = "/sys/devices/system/cpu/vulnerabilities"
_FACTS = {
    "flags": r"/proc/cpuinfo:flags\s*:(.*)",
    "smt": r"/sys/devices/system/cpu/smt/control:(.*)",
    "task": r"/proc/self/status:Speculation_Store_Bypass:(.*)",
}
NOT_AFFECTED = "Not affected"
_IMMUNE = (NOT_AFFECTED, "Mitigation: TSX disabled")
LOG_STAMP = re.compile(r"^(\[[^\]]*\]\s*)*")


def evidence_command() -> list[str]:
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
        log = [LOG_STAMP.sub("", line) for line in lines if line and not line.startswith("/")]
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
            if each.off and self._verdict_on(each) == NOT_AFFECTED
            if not ((wish := wish_for(each, options)) and (each.forcible or wish == each.off or "=force" in wish))
        ]

    def state_of(self, mitigation: Mitigation, host: "Evidence | None" = None) -> State:
        common, text = table(), self._text_of(mitigation)
        log = [line for line in self.log if mitigation.log and line.startswith(mitigation.log)]
        facts = [f"{name}: {getattr(self, name)}" for name in _FACTS]
        facts.append(" ".join(["immune:", *sorted(name for name, said in self.files.items() if said in _IMMUNE)]))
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
        return self._text_of(mitigation) or (NOT_AFFECTED if lacks_flag else "")

    def _text_of(self, mitigation: Mitigation) -> str | None:
        text = self.files.get(mitigation.file or "")
        if text and mitigation.part:
            found = re.search(mitigation.part, text)
            return found[1] if found else None
        return text


@dataclass(frozen=True)
class Proof(Evidence):
    active: dict[str, str]
    """The mode of each mitigation that is on."""
    beyond_reach: dict[str, str]
    """The files that report a mitigation which no option of the table switches."""


def judge(options: str, other_options: str, output: str, host: Evidence | None = None) -> Proof:
    """One side's boot, from the output of `evidence_command`. Raises KernelError if its options are not proven."""
    return _Boot(options, other_options, output, host).proof()


class _Boot:
    def __init__(self, options: str, other_options: str, output: str, host: Evidence | None) -> None:
        self.options, self.other_options, self.output = options, other_options, output
        self.evidence = Evidence.parse(output)
        self.mitigations = list(table().mitigations.values())
        self.states = {each.name: self.evidence.state_of(each, host) for each in self.mitigations}
        self.wishes = {each.name: wish_for(each, options) for each in self.mitigations}
        self.others = {each.name: wish_for(each, other_options) for each in self.mitigations}
        self.active = {name: state.mode for name, state in self.states.items() if state.mode}

    def proof(self) -> Proof:
        if not self.evidence.flags and (self.options or self.other_options):
            self.refuse(Outcome.NOT_PROVEN, "The guest did not report its CPU flags and mitigations.")
        tested = [each for each in self.mitigations if self.wishes[each.name] != self.others[each.name]]
        for each in tested:
            if (word := self.wishes[each.name]) is None:
                self.check_default_differs(each)
            elif word != each.off:
                self.check_on(each, word)
        self.check_defaults([each for each in tested if not self.wishes[each.name] and self.is_off_opposite(each)])
        self.check_left_out()
        for each in self.mitigations:
            if each.off and self.wishes[each.name] == each.off:
                self.check_off(each, tested)
        switched = {each.file for each in self.mitigations if each.name in self.active}
        files = self.evidence.files.items()
        others = {file: text for file, text in files if file not in switched and text.startswith("Mitigation")}
        return Proof(**vars(self.evidence), active=self.active, beyond_reach=others)

    def is_off_opposite(self, mitigation: Mitigation) -> bool:
        return self.others[mitigation.name] == mitigation.off

    def check_on(self, mitigation: Mitigation, name: str) -> None:
        state, option = self.states[mitigation.name], mitigation.options.get(name, Option(name, design=""))
        if not state.mode and self.lost_smt(option):
            self.active[mitigation.name] = "SMT off"
        elif not state.mode and not state.is_clear:
            self.refuse(Outcome.NOT_PROVEN, f"{name} cannot be proven.", mitigation)
        elif not state.mode:
            self.refuse(Outcome.DOES_NOT_APPLY, f"{name} does not apply: {self.why_inactive(mitigation)}.", mitigation)
        elif option.mode not in (None, state.mode) or (state.complaint and "=" in name and not option.design):
            self.refuse(Outcome.FELL_BACK, f"{name} fell back to {state.mode}.", mitigation)

    def lost_smt(self, option: Option) -> bool:
        asks_for_it = option.disables_smt or option.name.endswith(",nosmt")
        return asks_for_it and self.evidence.smt in ("off", "forceoff") and "nosmt" not in self.other_options

    def check_defaults(self, mitigations: list[Mitigation]) -> None:
        """These are off on the other side and left to the kernel on this one, so it must have turned on some."""
        if len(mitigations) == 1:
            self.check_on(mitigations[0], mitigations[0].name)
        elif mitigations and not any(each.name in self.active for each in mitigations):
            outcome = Outcome.DOES_NOT_APPLY if self.evidence.files else Outcome.NOT_PROVEN
            self.refuse(outcome, "By default this kernel reports no mitigation in effect on this CPU.")

    def check_default_differs(self, mitigation: Mitigation) -> None:
        option, mode = mitigation.options.get(self.others[mitigation.name] or ""), self.states[mitigation.name].mode
        if option and mode and not option.disables_smt and (option.mode == mode or len(mitigation.modes) == 1):
            self.refuse(Outcome.DOES_NOT_APPLY, f"{option.name} does not apply: it is the default here.", mitigation)

    def check_left_out(self) -> None:
        """Leaving out what the CPU does not need would only repeat `all on`."""
        for cell in every_cell().values():
            if cell.left_out and (cell.post_options, cell.pre_options) == (self.options, self.other_options):
                states = [self.states[each.name] for each in table().on_one_switch(cell.left_out)]
                if all(state.text is None or state.obstacle for state in states):
                    why = self.why_inactive(cell.left_out)
                    self.refuse(Outcome.DOES_NOT_APPLY, f"There is nothing to leave out: {why}.", cell.left_out)

    def check_off(self, mitigation: Mitigation, tested: list[Mitigation]) -> None:
        state = self.states[mitigation.name]
        if state.is_running:
            causes = [
                each
                for each in self.mitigations
                if each in table().on_one_switch(mitigation) or each.name in mitigation.forced_by
                if self.wishes[each.name] != each.off and self.states[each.name].is_running
            ]
            # What the option under test brings with it is part of its cost.
            if mitigation in tested or not any(each in tested for each in causes):
                remedy = f" Add {' '.join(each.off or '' for each in causes)}, or it stays on." if causes else ""
                self.refuse(Outcome.NOT_PROVEN, f"{mitigation.off} did not turn it off.{remedy}", mitigation)
        elif tested == [mitigation] and not state.is_clear:
            self.refuse(Outcome.NOT_PROVEN, f"{mitigation.off} cannot be proven.", mitigation)

    def why_inactive(self, mitigation: Mitigation) -> str:
        state = self.states[mitigation.name]
        if state.complaint:
            words = state.complaint.rpartition(": ")[2].rstrip(".")
            return "it is not compiled in" if "compile" in words else f'the kernel says "{words}"'
        if mitigation.file and state.text is None:
            return "this kernel does not have it"
        return state.obstacle or (f"{ALL_OFF} beats it" if ALL_OFF in self.options.split() else mitigation.otherwise)

    def refuse(self, outcome: Outcome, sentence: str, mitigation: Mitigation | None = None) -> NoReturn:
        quotes = []
        if mitigation:
            quotes = [self.states[mitigation.name].complaint]
            if text := self.evidence.files.get(mitigation.file or ""):
                quotes.append(f"{mitigation.file}: {text}")
        raise KernelError(outcome, "\n".join([sentence, *filter(None, quotes)]), self.output)
