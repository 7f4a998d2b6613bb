"""How the status reads on a terminal."""

from patchwatt.cli.output import Facts, duration, print_table, say


def print_status(facts: Facts) -> None:
    stack = facts["stack"]
    stopped = [name for name, is_running in stack["services"].items() if not is_running]
    if stack["up"]:
        say(f"Stack: up at {stack['url']} (`patchwatt up` prints the login)")
    elif facts["workers"] and not stack["url"]:
        say("Stack: up on another machine")
    elif 0 < len(stopped) < len(stack["services"]) - 1:
        say(f"Stack: {', '.join(stopped)} stopped. `patchwatt up` starts them again.")
    else:
        say("Stack: down")
    if facts["workers"]:
        say(f"Workers: {', '.join(f'{count} {queue}' for queue, count in facts['workers'].items())}")
    for feed in facts["feeds"]:
        state = f"FAILED: {feed['error']}" if feed["error"] else f"{feed['records']} records"
        say(f"Feed {feed['source']}: {state}")
    say(f"CVEs: {facts['known']} known, {sum(row['cves'] for row in facts['funnel'])} asked for")
    for table, columns in (
        ("funnel", ["outcome", "cves"]),
        ("backfills", ["versions", "branch", "state", "cves", "pending"]),
    ):
        if facts[table]:
            say()
            print_table(facts[table], columns)
    say()
    for cves in facts["paused_runs"]:
        say(f"Paused until you repeat it: patchwatt run {cves}")
    for machine in facts["machines"]:
        say(f"Machine {machine['name']}: {machine['mode']}, energy {machine['energy_source'] or 'not measured'}")
        if machine["paused_reason"]:
            say(f"  PAUSED until `patchwatt doctor --resume`: {machine['paused_reason']}")
    if checked := facts["audits"]["checked"]:
        kept = ", ".join(facts["audits"]["kept"]) or "none"
        say(f"Of {checked} drops by tier 2 that were audited, tier 3 kept: {kept}")
    if facts["queue"]:
        queue = ", ".join(f"{count} {kind}" for kind, count in facts["queue"].items())
        say(f"Queue: {queue}; an estimated {duration(facts['estimated_seconds_left'])} of machine time left")
    else:
        say("Queue: empty")
    for job in facts["running"]:
        steps = f", {job['steps_done']} of {job['steps']}" if job["steps"] else ""
        activity = f"{job['activity'] or job['kind']}{steps}"
        say(f"Running for {duration(job['seconds'])} on {job['worker']}: {job['name']}, {activity}")
