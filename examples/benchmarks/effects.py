"""How close are the conditional effects of a treatment, beside BART, BCF and a causal forest?

    python examples/benchmarks/effects.py RESULTS.csv

IHDP (Hill 2011) comes with EconML, and ACIC 2016 (Dorie et al. 2019) with causallib. The run resumes from the rows that
RESULTS.csv holds. The defaults were tuned on IHDP's even seeds and ACIC's odd instances.
"""

from functools import partial

import harness
import networkx as nx
import numpy as np
import pandas as pd
from dowhy import gcm
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_predict

import dowhy_bwgp as bwgp

LEVEL = 0.9
# stochtree's default of 100 draws, with no burn-in, leaves its chains far from settled.
DRAWS = 500


def ihdp(seed):
    from econml.data.dgps import ihdp_surface_B

    y, t, x, truth = ihdp_surface_B(seed)
    return pd.DataFrame(x[:, 1:]).add_prefix("x"), t.astype(int), y, truth


def acic(instance, num_rows=None):
    from causallib.datasets import load_acic16

    x, rows = (table[:num_rows] for table in load_acic16(instance, raw=True))
    return x, rows.z.to_numpy(), np.where(rows.z, rows.y1, rows.y0), (rows.mu1 - rows.mu0).to_numpy()


DATA = {
    "IHDP": (ihdp, range(1, 20, 2)),
    "ACIC, 1,000 rows": (partial(acic, num_rows=1000), range(1, 11)),
    "ACIC": (acic, range(1, 11)),
}


def ours(x, t, y):
    """Each method gives each row's (estimate, lower, upper), and the (lower, upper) of their average."""
    data = x.assign(t=t, y=y)
    model = harness.fitted_model(nx.DiGraph((parent, "y") for parent in data if parent != "y"), data)
    effect = bwgp.average_causal_effect(model, "y", {"t": 1}, {"t": 0})
    rows, average = effect.per_row(LEVEL), effect.summary(LEVEL).iloc[0]
    return rows[["mean", "lower", "upper"]].to_numpy().T, average[["lower", "upper"]]


def numbers(x):
    return pd.get_dummies(x).to_numpy(float)


def propensity(x, t):
    classifier = HistGradientBoostingClassifier(max_depth=3, max_iter=60, random_state=0)
    return cross_val_predict(classifier, numbers(x), t, method="predict_proba")[:, 1]


def from_draws(draws):
    ends = [(1 - LEVEL) / 2, (1 + LEVEL) / 2]
    return [draws.mean(axis=1), *np.quantile(draws, ends, axis=1)], np.quantile(draws.mean(axis=0), ends)


def bart(x, t, y, chains=1):
    from stochtree import BARTModel

    model, features = BARTModel(), np.column_stack([numbers(x), propensity(x, t)])
    both = np.vstack([np.column_stack([features, np.full(len(t), arm)]) for arm in (1.0, 0.0)])
    options = {"random_seed": 0, "num_chains": chains, "num_threads": 1}
    lengths = {"num_gfr": max(5, chains), "num_burnin": DRAWS // chains, "num_mcmc": DRAWS // chains}
    model.sample(np.column_stack([features, t]), y, X_test=both, general_params=options, **lengths)
    return from_draws(np.subtract(*np.split(model.y_hat_test, 2)))


def bcf(x, t, y):
    from stochtree import BCFModel

    model, options = BCFModel(), {"random_seed": 0, "num_threads": 1}
    lengths = {"num_burnin": DRAWS, "num_mcmc": DRAWS}
    model.sample(numbers(x), t.astype(float), y, propensity_train=propensity(x, t), general_params=options, **lengths)
    return from_draws(model.tau_hat_train.reshape(len(t), -1))


def causal_forest(x, t, y):
    from econml.dml import CausalForestDML

    model = CausalForestDML(discrete_treatment=True, n_jobs=1, random_state=0).fit(y, t, X=numbers(x))
    ends = model.effect_interval(numbers(x), alpha=1 - LEVEL)
    return [model.effect(numbers(x)), *ends], np.ravel(model.ate__inference().conf_int(1 - LEVEL))


METHODS = {
    "BW-GP": ours,
    "BART": bart,
    "BART, ten chains": partial(bart, chains=10),
    "BCF": bcf,
    "Causal forest": causal_forest,
}


def measure(data, instance, method):
    x, t, y, truth = DATA[data][0](instance)
    gcm.util.general.set_random_seed(0)
    ((estimate, lower, upper), (least, most)), seconds = harness.timed(METHODS[method], x, t, y)
    scores = {
        "error": np.sqrt(np.mean((estimate - truth) ** 2)),
        "coverage": np.mean((lower <= truth) & (truth <= upper)),
        "average_covered": float(least <= truth.mean() <= most),
        "seconds": seconds,
    }
    return pd.DataFrame([{"data": data, "instance": instance, "method": method} | scores])


def report(runs):
    lines = []
    for (data, method), own in runs.groupby(["data", "method"], sort=False):
        unseen = own if data == "IHDP" else own[own.instance % 2 == 0]
        lines.append(
            {
                "Data": data,
                "Method": method,
                "Root PEHE": harness.mean_and_error(own.error, 2),
                "On instances not tuned on": f"{unseen.error.mean():.2f}",
                "Conditional effects covered": f"{own.coverage.mean():.0%}",
                "Averages covered": f"{own.average_covered.sum():.0f} of {len(own)}",
                "Seconds": f"{own.seconds.mean():.1f}",
            }
        )
    return harness.markdown_table(lines)


def main(arguments=None):
    parser = harness.command_line(__doc__, "results")
    harness.add_subset(parser, "--data", DATA)
    harness.add_subset(parser, "--methods", METHODS)
    options = parser.parse_args(arguments)
    harness.set_up()
    wanted = [
        {"data": data, "instance": instance, "method": method}
        for data in options.data
        for method in options.methods
        for instance in DATA[data][1]
    ]
    print(report(harness.resume_table(options.results, wanted, measure)))


if __name__ == "__main__":
    main()
