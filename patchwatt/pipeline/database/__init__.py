"""PostgreSQL, which is the truth: one module for each group of tables."""
