"""Takes jobs from the queue, which is the jobs table, and runs them."""
