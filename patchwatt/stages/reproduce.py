"""A profile's study as ordinary requests: a backfill, runs of single CVEs and a sweep."""

from patchwatt.database import cves
from patchwatt.errors import UsageError
from patchwatt.mitigations.cells import cells_for
from patchwatt.profiles import Profile
from patchwatt.settings import Settings
from patchwatt.stages import backfill
from patchwatt.stages.context import Context
from patchwatt.stages.feeds import ingest_feeds, raise_failures
from patchwatt.stages.submit import known_records, request_cves
from patchwatt.stages.sweep import steer, submit_sweep
from patchwatt.stages.variants import Choice, open_repository


def submit_study(context: Context, profile: Profile) -> list[int]:
    """Returns the requests. What can be refused is refused before anything is queued."""
    context = context.with_settings(repository=context.settings.repository or profile.repository)
    _read_the_feed(context)
    known_records(context.db, list(profile.cases))
    requests = []
    if profile.sweep_ref:
        open_repository(context).resolve(profile.sweep_ref)
    if profile.versions:
        requests.append(backfill.steer(context, profile.versions, backfill.Action.START).request.id)
    for cve, benchmarks in profile.cases.items():
        requests.append(request_cves(context.with_settings(benchmarks=tuple(benchmarks)), [cve]).id)
    if profile.sweep_ref:
        sweep_id = submit_sweep(for_the_sweep(context, profile), Choice(profile.sweep_ref), cells_for([], []))
        steer(context.db, sweep_id, on_the_stack=True)
        requests.insert(0, sweep_id)
    return requests


def for_the_sweep(context: Context, profile: Profile) -> Context:
    """A number of runs that the user chose holds for the sweep too."""
    return (
        context if "runs" in departures(context.settings, profile) else context.with_settings(runs=profile.sweep_runs)
    )


def departures(settings: Settings, profile: Profile) -> list[str]:
    """What the environment has changed of the profile."""
    wanted = Settings.model_validate(profile.settings)
    return [key for key in profile.settings if getattr(settings, key) != getattr(wanted, key)]


def require_workers_with(profile: Profile, theirs: Settings) -> None:
    if theirs.profile != profile.name:
        raise UsageError(
            "The stack's workers would take these jobs with their own guest and counters. "
            f'Put profile = "{profile.name}" into {theirs.file} and each worker\'s, or run `patchwatt down` first.'
        )


def _read_the_feed(context: Context) -> None:
    """The feed has ended, so a study that goes on after a stop needs no network."""
    reports = list(ingest_feeds(context, context.settings.feeds))
    raise_failures([each for each in reports if not (cves.feed(context.db, each.source) or {}).get("records")])
