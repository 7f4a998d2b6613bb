"""The order of boots: seeded, random and balanced, so that drift is charged to neither side."""

import random

from patchwatt.sides import Side


def sides_in_order(seed: str, block: int) -> tuple[Side, Side]:
    """Of blocks 1 and 2, 3 and 4 and so on, a random one starts with `pre`. More blocks never reorder earlier ones."""
    couple, place = divmod(block - 1, 2)
    pre_first = random.Random(f"{seed}/{couple}").getrandbits(1) == place
    return ("pre", "post") if pre_first else ("post", "pre")
