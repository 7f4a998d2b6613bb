"""Execution profiles, and what follows from them on any machine: who runs a change, and how much it adds."""
