"""Small frames of samples, and their verdicts as plain rows."""

import uuid

import numpy as np
import pandas as pd

from patchwatt.analysis.verdicts import verdicts

PRE = [10.0, 10.6, 9.7, 10.3, 9.9]
POST = [10.4, 9.8, 10.7, 10.1, 10.2]


def runs(pre, post, **columns):
    sides = ["pre"] * len(pre) + ["post"] * len(post)
    return pd.DataFrame({"comparison": "fix", "benchmark": "fork", "side": sides, "seconds": [*pre, *post]} | columns)


def pairs(pre, post, **columns):
    boots = [uuid.UUID(int=number) for number in range(len(pre) + len(post))]
    return runs(pre, post, boot=boots, block=[*range(len(pre)), *range(len(post))], **columns)


def effect(overhead_pct, sem_pct, **columns):
    """Six pairs with just this overhead, and this standard error of its log."""
    noise = np.array([-1, 1] * 3) * 5**0.5 * sem_pct / 100
    return pairs([10] * 6, 10 * (1 + overhead_pct / 100) * np.exp(noise), **columns)


def rows(*samples, margin_pct=1):
    return verdicts(pd.concat(samples), margin_pct).to_dict("records")


def only(*samples, margin_pct=1):
    (row,) = rows(*samples, margin_pct=margin_pct)
    return row
