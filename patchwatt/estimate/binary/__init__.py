"""A kernel's machine code, and what differs between two kernels."""
