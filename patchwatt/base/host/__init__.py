"""A computer, here or over SSH: access to it, its CPUs, and whether it is quiet."""
