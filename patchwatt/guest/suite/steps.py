"""One run of a benchmark, as requests to the agent. Only its command lies inside the window."""

from collections.abc import Iterator
from dataclasses import dataclass

from patchwatt.guest import protocol
from patchwatt.guest.protocol import Hook, Reply, Request, Stream
from patchwatt.guest.suite import stress_ng
from patchwatt.guest.suite.benchmark import FEATURES, Benchmark, Run, failure, filled, last_words

SERVER_SECONDS = 60

_NOBODY = "65534"
_AS_NOBODY = ("setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups")
_COMMAND, _CHECK = "the command", "the check"


@dataclass(frozen=True)
class Step:
    name: str
    request: Request


def steps_of(benchmark: Benchmark, work: int) -> Iterator[Step]:
    user = _AS_NOBODY if benchmark.unprivileged else ()
    yield Step("its needs", ("need", *benchmark.needs))
    if benchmark.folder:
        yield Step("copying its files", ("do", "cp", "-R", f"{benchmark.folder}/.", "."))
    if benchmark.unprivileged:
        yield Step("giving its files away", ("do", "chown", "-R", f"{_NOBODY}:{_NOBODY}", "."))
    if benchmark.setup:
        yield Step("the set-up", ("do", *user, *filled(benchmark.setup, work)))
    if benchmark.server:
        wait = (str(benchmark.port), str(SERVER_SECONDS))
        yield Step("the server", ("serve", *wait, *user, *filled(benchmark.server, work)))
    if benchmark.drop_caches:
        yield Step("dropping caches (CONFIG_PROC_SYSCTL)", ("drop",))
        if benchmark.stressor:  # Reading the tool from disk is no part of its work.
            yield Step("loading stress-ng", ("do", *stress_ng.LOAD))
    yield Step(_COMMAND, ("run", *user, *benchmark.command(work)))
    if benchmark.check:
        yield Step(_CHECK, ("do", *user, *filled(benchmark.check, work)))


def take_steps(stream: Stream, benchmark: Benchmark, work: int, on_start: Hook, on_end: Hook) -> Run:
    """Up to the first that fails. The caller clears up."""
    results: dict[str, Reply] = {}
    for step in list(steps_of(benchmark, work)):
        results[step.name] = result = protocol.ask(stream, step.request, on_start, on_end)
        if result.status:
            if step.name not in (_COMMAND, _CHECK):
                return _not_started(step, result)
            break
    return benchmark.verify(results[_COMMAND], work, results.get(_CHECK))


def _not_started(step: Step, result: Reply) -> Run:
    verb = step.request[0]
    if verb == "need":
        option = f" ({FEATURES[result.output]})" if result.output in FEATURES else ""
        return Run(None, None, f"the kernel lacks {result.output}{option}")
    if verb == "serve" and result.report:
        return Run(None, f"{step.name} {result.report}{last_words(result)}")
    return Run(None, failure(step.name, result))
