"""The command that repeats a result, from any folder and in another home."""

import shlex
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from patchwatt.database import comparisons, given, requests
from patchwatt.database.comparisons import Comparison, Source
from patchwatt.errors import PatchwattError
from patchwatt.files import atomically
from patchwatt.hashing import hash_of
from patchwatt.kernel.config import BUNDLED, as_file
from patchwatt.kernel.repository import Repository
from patchwatt.plan import Method, Plan, Prefilter
from patchwatt.stages.context import Context
from patchwatt.urls import without_secrets


def run_command(context: Context, fix_id: str) -> str:
    cve, _, target = requests.get_fix(context.db, fix_id)
    plan = comparisons.get_plan(context.db, target.plan_id)
    words = ["run", cve, "--tree", without_secrets(target.repository), "--branch", target.branch]
    words += _each("--config", _config_files(context, target.config_id))
    settings = {
        "prefilter": plan.prefilter is Prefilter.NONE and "none",
        "workloads": ",".join(file for file, _ in plan.workloads),
    }
    return _command(words, plan, settings)


def compare_command(context: Context, comparison: Comparison, plan: Plan) -> str | None:
    """None if a ready image is no longer where it was."""
    words = ["compare" if plan.pairs else "prefilter"]
    if source := comparison.source:
        words += ["--tree", without_secrets(source.repository), *_commits(context, source)]
        words += _each("--config", _config_files(context, source.config_id))
    else:
        pre, post = (given.recall(context.db, each or "") for each in (comparison.pre_kernel, comparison.post_kernel))
        if not (pre and post):
            return None
        words += ["--pre-image", *pre, "--post-image", *post]
    words += _each("--pre-options", [comparison.pre_options]) + _each("--post-options", [comparison.post_options])
    words += _each("--workload", (file for file, _ in plan.workloads))
    words += ["--no-prefilter"] * (plan.prefilter is Prefilter.NONE)
    if plan.limit_pct is not None:
        words += ["--fail-above", f"{plan.limit_pct:.15g}"]
        words += _each("--allow", given.recall(context.db, _gate_key(comparison.id, plan.id)))
    return _command(words, plan, {})


def note_allowances(context: Context, comparison_id: str, plan_id: str, allowed: Iterable[str]) -> None:
    """They are no part of the plan, since they change no job."""
    given.remember(context.db, _gate_key(comparison_id, plan_id), allowed)


def _gate_key(comparison_id: str, plan_id: str) -> str:
    return hash_of("allow", comparison_id, plan_id)


def _command(words: list[str], plan: Plan, settings: Mapping[str, object]) -> str:
    is_fixed = plan.pairs == plan.max_pairs
    options = ["--exhaustive"] * (plan.prefilter is Prefilter.EXHAUSTIVE)
    options += ["--method", "gdb"] * (plan.method is Method.GDB)
    options += ["--threshold", str(plan.threshold)]
    options += ["--runs" if is_fixed else "--pairs", str(plan.pairs)] * bool(plan.pairs)
    settings = {**settings, "guest_cpu": plan.guest_cpu, "max_pairs": plan.pairs and not is_fixed and plan.max_pairs}
    environment = [f"PATCHWATT_{key.upper()}={shlex.quote(str(value))} " for key, value in settings.items() if value]
    return "".join(environment) + shlex.join(["patchwatt", *words, *options, *_each("--benchmark", plan.benchmarks)])


def _each(option: str, values: Iterable[str]) -> list[str]:
    return [word for value in values if value for word in (option, value)]


def _config_files(context: Context, config_id: str) -> list[str]:
    config = comparisons.get_config(context.db, config_id)
    if config.name in BUNDLED and not config.own_text:
        return [config.name]
    return given.recall(context.db, config_id) or [_copy(context, config_id, config.name, lambda: as_file(config))]


def _commits(context: Context, source: Source) -> list[str]:
    """A commit made from a patch or from uncommitted changes is in no clone, so it is named as a patch."""
    pre, post = source.pre, source.post
    if patches := given.recall(context.db, hash_of(pre, post)):
        return ["--pre", pre, *_each("--patch", patches)]
    with suppress(PatchwattError):
        repository = Repository.if_mirrored(context.settings.home, source.repository)
        if repository and repository.has_made(post):
            if pre == post:
                return []  # Both sides are the work tree.
            diff = ("diff-tree", "-r", "--patch", "--binary", "--end-of-options", pre, post)
            patch = _copy(context, hash_of(pre, post), "change.patch", lambda: repository.git.expect(*diff).output)
            return ["--pre", pre, "--patch", patch]
    return ["--pre", pre, "--post", post]


def _copy(context: Context, key: str, name: str, content: Callable[[], bytes]) -> str:
    """Stands in for a file that has changed since, or that there never was."""
    file = context.settings.home / "repeat" / key[:16] / name[-60:]
    if not file.exists():
        with atomically(file) as draft:
            draft.write_bytes(content())
    return str(file)
