"""Does the BW-GP's forecast of an experiment's worth agree with what real refits give?

    python examples/benchmarks/active_learning_refits.py

For each setting of x, rows are drawn from one posterior draw, the mechanism is refitted with them, and the risk is
taken again. The forecast refits nothing.
"""

import copy

import harness
import networkx as nx
import numpy as np
import pandas as pd
from dowhy import gcm
from scipy.stats import spearmanr

import dowhy_bwgp as bwgp
from dowhy_bwgp.active_learning import expected_risk, suggest_interventions

CASES = {
    "log-normal": lambda x, u: np.exp(0.7 * x + 0.4 * u),
    "noise grows with x": lambda x, u: np.sin(1.5 * x) + 0.3 * np.exp(0.7 * x) * u,
}
SETTINGS = np.linspace(-3, 3, 7)
NUM_OBSERVED, ROWS_PER_EXPERIMENT, NUM_REFITS = 80, 4, 10
LOSS = {"domains": {"x": (-3, 3)}, "weights": {"y": 1.0}, "exploration": 0}


def compare(equation) -> dict:
    gcm.util.general.set_random_seed(0)
    x = np.random.uniform(-2, 1, NUM_OBSERVED)
    data = pd.DataFrame({"x": x, "y": equation(x, np.random.normal(size=len(x)))})
    model = harness.assigned_model(nx.DiGraph([("x", "y")]), data)
    bwgp.fit(model, data)
    before = expected_risk(model, **LOSS).sum()
    # Every setting meets the same posterior draws.
    worlds = [bwgp.draw_causal_model(model).causal_mechanism("y") for _ in range(NUM_REFITS)]
    forecast, real = [], []
    for setting in SETTINGS:
        table = suggest_interventions(model, [{"x": setting}], rows=ROWS_PER_EXPERIMENT, **LOSS)
        forecast.append(table["risk_reduction"][0] / before)
        parents, risks = np.full(ROWS_PER_EXPERIMENT, setting), []
        for world in worlds:
            refitted = copy.deepcopy(model)
            targets = np.append(data["y"], world.draw_samples(parents))
            refitted.causal_mechanism("y").refit(np.append(x, parents), targets)
            risks.append(expected_risk(refitted, **LOSS).sum())
        real.append(1 - np.array(risks) / before)
    shares = {"Forecast": forecast, "Refits, mean": np.mean(real, axis=1), "Refits, median": np.median(real, axis=1)}
    return {
        **{title: ", ".join(f"{share:.0%}" for share in values) for title, values in shares.items()},
        "Rank correlation": f"{spearmanr(forecast, shares['Refits, mean']).statistic:.2f}",
        "Largest risk after ÷ before": f"{1 - np.min(real):.0f}",
    }


def main(arguments: list[str] | None = None) -> None:
    harness.command_line(__doc__).parse_args(arguments)
    harness.set_up()
    print(f"The share of the risk that an experiment removes, at x = {SETTINGS.tolist()}")
    print(harness.markdown_table([{"Case": name, **compare(equation)} for name, equation in CASES.items()]))


if __name__ == "__main__":
    main()
