"""Planted run times, and a look at what was stored."""

from dataclasses import replace
from itertools import count

from patchwatt.measure.testbed import MeteredBoot


def column(db, query):
    return [next(iter(row.values())) for row in db.execute(query)]


def simulate_time(monkeypatch, seconds_per_unit):
    """A run takes what the function says of its boot and benchmark, give or take 0.1 %."""
    metered, runs = MeteredBoot.metered, count()

    def timed(booted, benchmark, work):
        real = metered(booted, benchmark, work)
        seconds = work * seconds_per_unit(booted.record, benchmark) * (1 + 0.001 * (next(runs) % 3 - 1))
        return replace(real, reading=replace(real.reading, seconds=seconds))

    monkeypatch.setattr(MeteredBoot, "metered", timed)
