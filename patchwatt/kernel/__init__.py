"""Kernel source, configuration and builds."""
