"""Energy meters: RAPL through powercap or MSRs, and a wall meter."""
