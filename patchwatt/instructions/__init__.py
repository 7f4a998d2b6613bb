"""The kernel instructions that a change adds to a unit of work, from deterministic emulation."""
