"""Performance counters, read with `perf stat`."""
