"""How fast the prefilter screens changes, and what it misses."""
