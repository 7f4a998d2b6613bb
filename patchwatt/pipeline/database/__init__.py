"""PostgreSQL, which is the truth: a module for each group of tables. A query for one result stands with that."""
