"""The recourse benchmark's tables, from its stored results and the paper's figures."""

import json
from pathlib import Path

import harness
import numpy as np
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

# Quoted from Tables 1 and 2 of Weilbach, Gerwinn, Kandemir and Fränzle, "Estimation of Counterfactual Interventions
# under Uncertainties". In the order of the settings: validity (%), mean cost (%), its standard deviation, and MMD.
_ROWS = {
    "oracle": [
        *[(100, 11.2, 7.4, None), (100, 19.7, 12.3, None), (100, 10.3, 8.6, None)],
        *[(100, 17.4, 8.0, None), (100, 15.8, 9.3, None), (100, 19.3, 9.1, None)],
    ],
    "linear": [
        *[(100, 12.0, 8.0, 0.019), (67, 20.6, 10.8, 0.202), (100, 10.1, 8.3, 0.383)],
        *[(100, 18.0, 8.3, 0.121), (96, 16.2, 9.5, 0.101), (94, 19.5, 9.4, 0.094)],
    ],
    "gp": [
        *[(100, 13.3, 9.7, 0.043), (100, 22.0, 13.5, 0.036), (98, 10.3, 8.5, 0.369)],
        *[(100, 22.0, 8.7, 0.128), (100, 18.6, 10.4, 0.042), (100, 21.2, 9.4, 0.040)],
    ],
    "cvae": [(100, 12.7, 8.2, 0.031), (91, 25.4, 14.3, 0.139), (97, 10.1, 8.1, 0.146)],
    "bwgp": [
        *[(100, 13.0, 9.0, 0.069), (99, 22.3, 14.7, 0.043), (99, 10.2, 9.1, 0.120)],
        *[(100, 22.3, 9.3, 0.050), (100, 19.6, 12.1, 0.053), (99, 20.7, 9.2, 0.049)],
    ],
    "cate-oracle": [
        *[(88, 12.4, 9.6, None), (99, 28.1, 28.9, None), (100, 10.1, 8.2, None)],
        *[(88, 25.7, 9.3, None), (89, 21.4, 14.2, None), (92, 23.9, 9.0, None)],
    ],
    "cate-gp": [
        *[(90, 12.6, 8.5, 0.044), (97, 27.4, 17.8, 0.043), (94, 9.6, 8.5, 0.261)],
        *[(91, 26.6, 9.5, 0.082), (93, 22.3, 14.8, 0.088), (98, 24.5, 9.5, 0.086)],
    ],
    "cate-cvae": [(87, 12.8, 10.5, 0.066), (99, 33.4, 25.0, 0.069), (100, 10.1, 8.3, 0.064)],
    "cate-bwgp": [
        *[(93, 12.8, 9.0, 0.073), (98, 29.8, 19.4, 0.039), (98, 9.7, 7.9, 0.089)],
        *[(95, 28.1, 11.1, 0.090), (94, 22.5, 14.4, 0.087), (98, 24.6, 9.4, 0.077)],
    ],
}
# The paper has no CVAE rows for the loan SCM.
PAPER = {(setting, method): row for method, rows in _ROWS.items() for setting, row in zip(SETTINGS, rows, strict=False)}
PAPER_INDIVIDUALS = 100


def report(folder: Path) -> str:
    records = {(path.parent.name, path.stem): json.loads(path.read_text()) for path in folder.glob("*/*.json")}
    settings = [setting for setting in SETTINGS if any(key[0] == setting for key in records)]
    tables = {f"{setting}, facts from the training rows": paper_rows(records, setting) for setting in settings}
    tables["The oracle against the paper's"] = oracle_rows(records)
    tables["Fresh facts: valid (%) at a multiple of the oracle's cost"] = fresh_rows(records, settings)
    tables["Seconds per individual"] = speed_rows(records, settings)
    tables["Against the grid search"] = race_rows(records)
    return "\n\n".join(f"### {title}\n\n{harness.markdown_table(rows)}" for title, rows in tables.items() if rows)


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
                harness.plus_minus(costs.mean(), costs.std(), 1) if len(costs) else "-",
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
                    "Cost (%) ± s.e.": harness.plus_minus(costs.mean(), error, 1),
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
