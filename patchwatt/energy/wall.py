"""A wall meter, read by the user's own command. Its text may hold a password, and so may whatever it prints."""

import re
import shlex
import time
from decimal import Decimal

from patchwatt.energy.counter import NotMeasured
from patchwatt.host.access import Host

LIMIT_SECONDS = 10
_FEWEST_STEPS = 10
# What plugs count in, as joules: watt-hours with up to three decimals, and watt-minutes.
_USUAL_STEPS = tuple(map(Decimal, ("3600", "360", "60", "36", "3.6")))
_MOST_OVERHANG_SHARE, _HARMLESS_OVERHANG_SECONDS = 0.1, 2
_ANSWER = re.compile(r"(.*)\nstatus (\d+)\nend\n", re.DOTALL)
_JOULES = re.compile(r"\ufeff?\s*([0-9]{1,18}(?:\.[0-9]+)?(?:[eE][+-]?0?[0-9])?)\s*J?\s*")


class WallMeter:
    """Read before the window opens and after it has closed, so the command adds to neither time nor package energy."""

    def __init__(self, host: Host, command: str) -> None:
        self._host = host
        # It goes in by standard input, because arguments show in process lists and in messages.
        guarded = f"(eval {shlex.quote(command)}) </dev/null 2>/dev/null; printf '\\nstatus %s\\n' $?"
        self._script = f"{{ {guarded}; }} | head -c 400; echo end; exit\n".encode()
        self._first: Decimal | NotMeasured = NotMeasured("the wall meter was not started")
        self._began = 0.0

    def start(self) -> None:
        self._began = time.monotonic()
        try:
            self._first = self._read()
        except NotMeasured as why:
            self._first = why

    def stop(self, seconds: float) -> float:
        """The joules of a window of that length. Raises NotMeasured."""
        if isinstance(first := self._first, NotMeasured):
            raise first
        last = self._read()
        overhang = time.monotonic() - self._began - seconds
        if last < first:
            raise NotMeasured("the wall meter's count fell, so the meter has restarted")
        if last == first:
            raise NotMeasured(f"the wall meter's count did not move in {seconds:.2f} s: raise run_seconds")
        if last - first < _FEWEST_STEPS * (step := _step_of(first, last)):
            raise NotMeasured(
                f"the wall meter counts in steps of {step:f} J, too coarse for {last - first:f} J: raise run_seconds"
            )
        if overhang > max(_HARMLESS_OVERHANG_SECONDS, _MOST_OVERHANG_SHARE * seconds):
            raise NotMeasured(f"meter_command took {overhang:.1f} s around a run of {seconds:.1f} s: raise run_seconds")
        return float(last - first)

    def _read(self) -> Decimal:
        with self._host.spawn(["timeout", "-s", "KILL", str(LIMIT_SECONDS), "sh"]) as shell:
            shell.stdin.write(self._script)
            output = shell.stdout.read().decode(errors="replace")
        if not output.endswith("end\n"):
            raise NotMeasured(f"meter_command did not finish within {LIMIT_SECONDS:g} s")
        answer = _ANSWER.fullmatch(output)
        if answer and answer[2] != "0":
            raise NotMeasured(f"meter_command failed with status {answer[2]}: try it in a shell on {self._host.name}")
        if not (number := answer and _JOULES.fullmatch(answer[1])):
            raise NotMeasured("meter_command must print one number, such as 1234.5: the joules counted so far")
        return Decimal(number[1])


def _step_of(*counts: Decimal) -> Decimal:
    """The coarsest step that fits the counts: a usual one, or that of the last digit printed."""
    last_digit = Decimal(1).scaleb(min(int(count.as_tuple().exponent) for count in counts))
    return max([last_digit, *(step for step in _USUAL_STEPS if all(count % step == 0 for count in counts))])
