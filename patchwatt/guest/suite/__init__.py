"""What a benchmark is, how one is declared, and the steps of a run."""
