"""From samples to verdicts: pure functions on data frames, and the reader of samples files."""
