"""Which benchmarks execute a change, in three tiers of rising cost."""
