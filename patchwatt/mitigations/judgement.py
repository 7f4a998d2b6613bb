"""Whether a boot had the mitigations that its options ask for. Pure: it reads the evidence and nothing else."""

from dataclasses import asdict
from typing import Any, NoReturn

from patchwatt.errors import KernelError
from patchwatt.mitigations.cells import every_cell
from patchwatt.mitigations.evidence import Evidence
from patchwatt.mitigations.table import Mitigation, Option, table
from patchwatt.mitigations.wishes import ALL_OFF, wish_for
from patchwatt.outcomes import Outcome


def judge(options: str, other_options: str, output: str, host: Evidence | None = None) -> dict[str, Any]:
    """The proof of one side's boot, from the output of `evidence.command()`. Raises KernelError if there is none.

    Beside the evidence it holds `active`, the mode of each mitigation that is on, and `beyond_reach`, the files
    that report a mitigation which no option of the table switches.
    """
    return _Boot(options, other_options, output, host).proof()


def describe(output: str, host: Evidence | None) -> dict[str, Any]:
    """The same for a boot that has nothing to prove."""
    return _Boot("", "", output, host).description()


class _Boot:
    def __init__(self, options: str, other_options: str, output: str, host: Evidence | None) -> None:
        self.options, self.other_options, self.output = options, other_options, output
        self.evidence = Evidence.parse(output)
        self.mitigations = list(table().mitigations.values())
        self.states = {each.name: self.evidence.state_of(each, host) for each in self.mitigations}
        self.wishes = {each.name: wish_for(each, options) for each in self.mitigations}
        self.others = {each.name: wish_for(each, other_options) for each in self.mitigations}
        self.active = {name: state.mode for name, state in self.states.items() if state.mode}

    def proof(self) -> dict[str, Any]:
        if not self.evidence.flags:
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
        return self.description()

    def description(self) -> dict[str, Any]:
        return asdict(self.evidence) | {"active": self.active, "beyond_reach": self.beyond_reach()}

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
                cure = f" Add {' '.join(each.off or '' for each in causes)}, or it stays on." if causes else ""
                self.refuse(Outcome.NOT_PROVEN, f"{mitigation.off} did not turn it off.{cure}", mitigation)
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

    def beyond_reach(self) -> dict[str, str]:
        switched = {each.file for each in self.mitigations if each.name in self.active}
        files = self.evidence.files.items()
        return {file: text for file, text in files if file not in switched and text.startswith("Mitigation")}

    def refuse(self, outcome: Outcome, sentence: str, mitigation: Mitigation | None = None) -> NoReturn:
        quotes = []
        if mitigation:
            quotes = [self.states[mitigation.name].complaint]
            if text := self.evidence.files.get(mitigation.file or ""):
                quotes.append(f"{mitigation.file}: {text}")
        raise KernelError(outcome, "\n".join([sentence, *filter(None, quotes)]), self.output)
