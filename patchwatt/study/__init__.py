"""The analyses of Rauscher et al. and Herzog et al., as pure functions of verdicts and counters."""
