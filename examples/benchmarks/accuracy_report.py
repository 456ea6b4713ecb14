"""The accuracy benchmark's stored scores, as Markdown tables."""

import json

import numpy as np
import pandas as pd
from markdown_table import markdown_table

NAMES = {
    "bwgp": "BW-GP",
    "gp": "GP",
    "paper": "Paper's recipe",
    "dowhy_good": "DoWhy GOOD",
    "dowhy_better": "DoWhy BETTER",
    "causalflows": "causalflows",
}
SCORES = {
    "crps": "CRPS",
    "median_error": "Error of the median",
    "coverage_90": "90% coverage",
    "coverage_50": "50% coverage",
}


def read_records(runs, results) -> pd.DataFrame:
    paths = [run.path(results) for run in runs]
    return pd.DataFrame([record for path in paths if path.exists() for record in json.loads(path.read_text())])


def by_case(scores: pd.DataFrame, score: str) -> pd.DataFrame:
    """One method's mean over seeds for each case, and its standard error."""
    return scores.groupby("case", sort=False)[score].agg(["mean", "sem"])


def overall(scores: pd.DataFrame, score: str) -> tuple[float, float]:
    """The mean over cases, geometric for errors, with its standard error by the delta method."""
    cases = by_case(scores, score)
    if score.startswith("coverage"):
        return cases["mean"].mean(), np.linalg.norm(cases["sem"]) / len(cases)
    mean = np.exp(np.log(cases["mean"]).mean())
    return mean, mean * np.linalg.norm(cases["sem"] / cases["mean"]) / len(cases)


def cell(score: str, mean: float, error: float) -> str:
    if np.isnan(mean):
        return ""
    scale, digits, unit = (100, 1, "%") if score.startswith("coverage") else (1, 3, "")
    return " ± ".join(f"{scale * number:.{digits}f}" for number in (mean, error) if not np.isnan(number)) + unit


def summary_table(methods: dict[str, pd.DataFrame]) -> str:
    rows = [
        {
            "Method": NAMES[method],
            "Runs": len(scores),
            **{title: cell(score, *overall(scores, score)) for score, title in SCORES.items()},
            "Fit": f"{scores.fit_seconds.mean():.1f} s",
        }
        for method, scores in methods.items()
    ]
    return markdown_table(rows)


def case_table(methods: dict[str, pd.DataFrame]) -> str:
    """Every method's CRPS for each case, then the BW-GP's coverage."""
    columns = {NAMES[method]: (scores, "crps") for method, scores in methods.items()}
    if "bwgp" in methods:
        columns |= {f"BW-GP {SCORES[score]}": (methods["bwgp"], score) for score in ("coverage_90", "coverage_50")}
    cells = {
        title: {case: cell(score, *row) for case, row in by_case(scores, score).iterrows()}
        for title, (scores, score) in columns.items()
    }
    return markdown_table(pd.DataFrame(cells).fillna("").reset_index(names="CRPS by case").to_dict("records"))


def crps_ratios(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.Series:
    """For each case, our CRPS over theirs, on the seeds that both have run."""
    means = ours.merge(theirs, on=["case", "seed"]).groupby("case")[["crps_x", "crps_y"]].mean()
    return means.crps_x / means.crps_y


def target_table(methods: dict[str, pd.DataFrame]) -> str:
    ours = methods["bwgp"]
    crps, wide, narrow = (overall(ours, score)[0] for score in ("crps", "coverage_90", "coverage_50"))
    ratios = {method: crps_ratios(ours, scores) for method, scores in methods.items() if method != "bwgp"}
    targets = [("Geometric-mean CRPS at most 0.070", f"{crps:.4f}", crps <= 0.070)]
    if "paper" in ratios:
        ratio = np.exp(np.log(ratios["paper"]).mean())
        targets.append(("CRPS no worse than the paper's recipe, on the same seeds", f"{ratio:.2f} times", ratio <= 1))
    if ratios:
        worst = pd.concat(ratios).sort_values(ascending=False).groupby(level="case", sort=False).head(1)
        shown = worst.head(max(1, (worst > 1.25).sum()))
        measured = "; ".join(f"{case}: {ratio:.2f} times {NAMES[method]}" for (method, case), ratio in shown.items())
        targets.append(
            ("No case over 1.25 times the best other method, on the same seeds", measured, worst.max() <= 1.25)
        )
    cases = by_case(ours, "coverage_90")
    reach = cases["mean"] + 2 * cases["sem"].fillna(0)
    lowest = f"{reach.idxmin()}: {cell('coverage_90', *cases.loc[reach.idxmin()])}"
    targets += [
        ("Mean 90% coverage from 87% to 94%", f"{wide:.1%}", 0.87 <= wide <= 0.94),
        ("No case's 90% coverage more than two standard errors under 80%", lowest, reach.min() >= 0.8),
        ("Mean 50% coverage from 45% to 55%", f"{narrow:.1%}", 0.45 <= narrow <= 0.55),
    ]
    return markdown_table(
        [
            {"Target": target, "Measured": value, "Result": "met" if met else "**missed**"}
            for target, value, met in targets
        ]
    )


def scores_by_method(records: pd.DataFrame, question: str) -> dict[str, pd.DataFrame]:
    """For each method, a row per case and seed. A graph's scores are the means over its nodes."""
    asked = records[records.question == question].reindex(columns=["method", "case", "seed", "fit_seconds", *SCORES])
    runs = asked.groupby(["method", "case", "seed"], sort=False, as_index=False).mean()
    return dict(list(runs.groupby("method", sort=False)))


def report(suite: str, records: pd.DataFrame) -> str:
    if records.empty:
        return f"## Suite {suite}\n\nNo results yet.\n"
    methods = scores_by_method(records, "inside")
    parts = [f"## Suite {suite}", summary_table(methods), case_table(methods)]
    if suite == "main":
        if "bwgp" in methods:
            parts += ["### Targets", target_table(methods)]
        outside = scores_by_method(records, "outside")
        parts += ["### Interventions outside the training range", summary_table(outside), case_table(outside)]
    return "\n\n".join(parts) + "\n"
