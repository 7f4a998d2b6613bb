"""CPU mitigations: which there are, which comparisons a sweep makes of them, and whether a boot had them."""
