"""The recourse benchmark's tables, from its stored results."""

import json
from pathlib import Path

import numpy as np
from markdown_table import markdown_table
from recourse_paper import PAPER, PAPER_INDIVIDUALS
from recourse_settings import SETTINGS

NAMES = {
    "oracle": "Oracle",
    "linear": "Linear",
    "dowhy": "DoWhy auto",
    "gp": "GP",
    "cvae": "CVAE (quoted)",
    "bwgp": "BW-GP",
    "cate-oracle": "CATE oracle",
    "cate-gp": "CATE GP",
    "cate-cvae": "CATE CVAE (quoted)",
    "cate-bwgp": "CATE BW-GP",
}


def report(folder: Path) -> str:
    records = {(path.parent.name, path.stem): json.loads(path.read_text()) for path in folder.glob("*/*.json")}
    settings = [setting for setting in SETTINGS if any(key[0] == setting for key in records)]
    tables = {f"{setting}, facts from the training rows": paper_rows(records, setting) for setting in settings}
    tables["The oracle against the paper's"] = oracle_rows(records)
    tables["Fresh facts: valid (%) at a multiple of the oracle's cost"] = fresh_rows(records, settings)
    tables["Seconds per individual"] = speed_rows(records, settings)
    tables["Against the grid search"] = race_rows(records)
    return "\n\n".join(f"### {title}\n\n{markdown_table(rows)}" for title, rows in tables.items() if rows)


def valid_costs(record: dict) -> np.ndarray:
    return 100 * np.array(record["cost"])[record["valid"]]


def cost_multiple(record: dict, oracle: dict | None) -> str:
    """Mean cost over the oracle's, on the individuals that both solve."""
    if oracle is None or not (both := np.logical_and(record["valid"], oracle["valid"])).any():
        return "-"
    return f"{np.array(record['cost'])[both].mean() / np.array(oracle['cost'])[both].mean():.2f}"


def paper_rows(records: dict, setting: str) -> list[dict]:
    rows = []
    for method, name in NAMES.items():
        record, quoted = records.get((setting, method)), PAPER.get((setting, method))
        ours, theirs = ["-"] * 5, ["-"] * 4
        if record:
            costs = valid_costs(record)
            ours = [
                f"{100 * np.mean(record['valid']):.0f}",
                f"{costs.mean():.1f} ± {costs.std():.1f}" if len(costs) else "-",
                cost_multiple(record, records.get((setting, "oracle"))),
                f"{record['mmd']:.3f}",
                f"{record['paired_mmd']:.3f}",
            ]
        if quoted:
            valid, cost, sd, mmd = quoted
            multiple = f"{cost / PAPER[setting, 'oracle'][1]:.2f}"
            theirs = [valid, f"{cost} ± {sd}", multiple, "-" if mmd is None else f"{mmd:.3f}"]
        if record or quoted:
            titles = ["Valid (%)", "Cost (%)", "× oracle", "MMD", "Paired MMD"]
            titles += ["Paper: valid", "Paper: cost", "Paper: × oracle", "Paper: MMD"]
            rows.append({"Method": name, **dict(zip(titles, ours + theirs, strict=True))})
    return rows


def spread(costs: list[float]) -> str:
    return f"{100 * np.mean(costs):.1f} ({100 * min(costs):.1f} to {100 * max(costs):.1f})" if costs else "-"


def oracle_rows(records: dict) -> list[dict]:
    rows = []
    for setting in SETTINGS:
        if record := records.get((setting, "oracle")):
            costs, (_, quoted, sd, _) = valid_costs(record), PAPER[setting, "oracle"]
            error, quoted_error = costs.std() / np.sqrt(len(costs)), sd / np.sqrt(PAPER_INDIVIDUALS)
            repeats = [run for (name, method), run in records.items() if name == setting and "repeat" in method]
            rows.append(
                {
                    "Setting": setting,
                    "Facts": len(record["valid"]),
                    "Cost (%) ± s.e.": f"{costs.mean():.1f} ± {error:.1f}",
                    "Paper": f"{quoted} ± {quoted_error:.1f}",
                    "Gap in s.e.": f"{(costs.mean() - quoted) / np.hypot(error, quoted_error):+.1f}",
                    "Over data sets: our search": spread([run["cost"] for run in repeats]),
                    "Over data sets: grid": spread([run["grid_cost"] for run in repeats]),
                }
            )
    return rows


def fresh_rows(records: dict, settings: list[str]) -> list[dict]:
    rows = []
    for method, name in NAMES.items():
        fresh = {setting: records.get((setting, f"fresh-{method}")) for setting in settings}
        if fresh and all(fresh.values()):
            row = {"Method": name}
            for setting, record in fresh.items():
                multiple = cost_multiple(record, records.get((setting, "fresh-oracle")))
                row[setting] = f"{100 * np.mean(record['valid']):.0f} at {multiple}"
            rows.append({**row, "Mean valid": f"{100 * np.mean([np.mean(r['valid']) for r in fresh.values()]):.1f}"})
    return rows


def speed_rows(records: dict, settings: list[str]) -> list[dict]:
    return [
        {"Method": name, **{setting: f"{records[setting, method]['seconds']:.2f}" for setting in settings}}
        for method, name in NAMES.items()
        if settings and all((setting, method) in records for setting in settings)
    ]


def race_rows(records: dict) -> list[dict]:
    return [
        {
            "Setting": setting,
            "Individual": method.removeprefix("race-"),
            "Seconds": f"{record['seconds']:.2f}",
            "Grid: seconds": f"{record['grid_seconds']:.1f}",
            "Speed-up": f"{record['grid_seconds'] / record['seconds']:.0f}",
            "Cost (%)": f"{100 * record['cost']:.1f}",
            "Grid: cost (%)": f"{100 * record['grid_cost']:.1f}",
        }
        for (setting, method), record in sorted(records.items())
        if method.startswith("race-")
    ]
