"""Which benchmarks execute a change, decided in three tiers, cheapest first."""
