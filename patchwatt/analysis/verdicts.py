"""What a change costs: one verdict for each comparison, benchmark, setting and metric."""

import numpy as np
import pandas as pd

from patchwatt.analysis import intervals, mann_whitney, notes

METRICS = {"runtime": "seconds", "energy": "joules"}
COLUMNS = {
    "comparison": "string",
    "benchmark": "string",
    "setting": "string",
    "metric": "string",
    "overhead_pct": "Float64",
    "ci_low": "Float64",
    "ci_high": "Float64",
    "sem_pct": "Float64",
    "n_pre": "Int64",
    "n_post": "Int64",
    "n_pairs": "Int64",
    "p_mannwhitney": "Float64",
    "verdict": "string",
    "method": "string",
    "note": "string",
}
_SUBJECT = ["comparison", "benchmark"]


def verdicts(samples: pd.DataFrame, margin_pct: float) -> pd.DataFrame:
    """Takes valid samples with the columns of a samples file. A figure that cannot be known is NA."""
    if samples.empty:
        return pd.DataFrame(columns=list(COLUMNS)).astype(COLUMNS)
    samples = samples.reset_index(drop=True)
    runs, groups = _group(samples)
    work = _numbers(samples, "work")
    work = work.where(work.notna().groupby(runs["group"]).transform("any"), 1)

    by_metric = []
    for metric, column in METRICS.items():
        measured = _numbers(samples, column)
        if (usable := measured / work).notna().any():
            reasons = {"no_energy": measured.isna(), "no_work": measured.notna() & work.isna()}
            left_out = pd.DataFrame(reasons).groupby(runs["group"]).sum()
            figures = _figures(runs.assign(value=usable)[usable.notna()])
            by_metric.append(figures.join([groups, left_out]).assign(metric=metric))
    results = pd.concat(by_metric).sort_index(kind="stable").reset_index(drop=True)

    unknowable = ["overhead_pct", "ci_low", "ci_high", "sem_pct", "n_pairs", "p_mannwhitney"]
    results.loc[results["mismatch"].notna(), unknowable] = np.nan
    results["verdict"] = judge(results["ci_low"], results["ci_high"], margin_pct)
    rows = list(results.astype(object).itertuples())
    results["method"] = [notes.method_of(row) for row in rows]
    results["note"] = [notes.note_on(row, margin_pct) for row in rows]
    return results[list(COLUMNS)].astype(COLUMNS)


def judge(low: pd.Series, high: pd.Series, margin_pct: float) -> np.ndarray:
    is_inside = (low >= -margin_pct) & (high <= margin_pct)
    return np.select([is_inside, low > 0, high < 0], ["negligible", "higher", "lower"], "inconclusive")


def _figures(measured: pd.DataFrame) -> pd.DataFrame:
    runs = intervals.assign_units(measured)
    is_lone = (runs["boot"] < 0) & (runs["block"] < 0)
    counts = pd.DataFrame({"n_pre": ~runs["post"], "n_post": runs["post"], "lone_runs": is_lone})
    figures = intervals.estimate(runs).join(counts.groupby(runs["group"]).sum())
    return figures.assign(
        p_mannwhitney=mann_whitney.p_values(runs),
        no_partner=measured.groupby("group").size() - figures["n_pre"] - figures["n_post"],
    )


def _group(samples: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Numbers the groups in order of name. Sides that share no setting form one group, which has a `mismatch`."""
    if not samples["side"].isin(["pre", "post"]).all():
        raise ValueError("every side must be pre or post")
    post = (samples["side"] == "post").astype(bool)
    names = samples.reindex(columns=[*_SUBJECT, "setting"]).astype("string").fillna("")
    by_setting = post.groupby([names[column] for column in names])
    settings = by_setting.agg(["min", "max"]).reset_index()
    settings["has_pre"], settings["has_post"] = ~settings["min"], settings["max"]
    settings["shared"] = settings["has_pre"] & settings["has_post"]
    subject = settings.groupby(_SUBJECT)[["has_pre", "has_post", "shared"]].transform("any")
    is_mismatch = subject["has_pre"] & subject["has_post"] & ~subject["shared"]

    settings["mismatch"] = _mismatch_notes(settings[is_mismatch])
    settings["setting"] = settings["setting"].mask(is_mismatch | (settings["setting"] == ""))
    starts_group = ~settings.duplicated([*_SUBJECT, "setting"])
    group = (starts_group.cumsum() - 1).to_numpy()[by_setting.ngroup().to_numpy()]
    runs = pd.DataFrame(
        {"group": group, "post": post, "boot": _codes(samples, "boot"), "block": _codes(samples, "block")}
    )
    return runs, settings.loc[starts_group, [*_SUBJECT, "setting", "mismatch"]].reset_index(drop=True)


def _mismatch_notes(settings: pd.DataFrame) -> pd.Series:
    subjects = list(zip(settings["comparison"], settings["benchmark"], strict=True))
    sides: dict[tuple[str, str], tuple[list[str], list[str]]] = {subject: ([], []) for subject in subjects}
    for subject, setting, has_post in zip(subjects, settings["setting"], settings["has_post"], strict=True):
        sides[subject][int(has_post)].append(setting)
    texts = {subject: notes.mismatch_note(*names) for subject, names in sides.items()}
    return pd.Series([texts[subject] for subject in subjects], index=settings.index, dtype=object)


def _codes(samples: pd.DataFrame, column: str) -> np.ndarray:
    return pd.factorize(samples[column])[0] if column in samples else np.full(len(samples), -1)


def _numbers(samples: pd.DataFrame, column: str) -> pd.Series:
    if column not in samples:
        return pd.Series(np.nan, index=samples.index)
    values = pd.Series(samples[column].to_numpy(float, na_value=np.nan))
    if ((values <= 0) | np.isinf(values)).any():
        raise ValueError(f"{column} must be positive and finite")
    return values
