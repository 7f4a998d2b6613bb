"""Measuring: the clock, the energy meter and the runs that they time."""
