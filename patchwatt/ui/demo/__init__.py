"""Real Linux source with real CVE fixes, for a first run without a clone of mainline."""
