"""The machine that benchmarks run in: its image, its agent, and QEMU."""
