"""The analyses of the three papers, as pure functions of verdicts and counters."""
