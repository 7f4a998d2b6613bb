"""The measuring machine as a computer: access to it, here or over SSH, and whether it is quiet."""
