"""What did a job-training programme do to earnings? An observational answer, beside the experiment's.

    pip install causaldata && python examples/lalonde.py

The rows are LaLonde's (1986), as Dehejia and Wahba (1999) selected them: 185 men who were trained, and 15,992 from the
Current Population Survey who were not. The randomised experiment found $1,794. The survey's earnings are top-coded,
and many men earned nothing. The columns go in as they are.
"""

import argparse

import networkx as nx
import pandas as pd
from causaldata import cps_mixtape, nsw_mixtape
from dowhy import gcm

import dowhy_bwgp as bwgp


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    gcm.config.disable_progress_bars()
    gcm.util.general.set_random_seed(options.seed)

    trial, survey = nsw_mixtape.load_pandas().data, cps_mixtape.load_pandas().data
    treated = trial[trial.treat == 1].drop(columns="data_id")
    data = pd.concat([treated, survey[treated.columns]], ignore_index=True)

    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([(cause, "re78") for cause in data if cause != "re78"]))
    print(bwgp.assign_causal_mechanisms(model, data).table.loc["re78"], end="\n\n")
    gcm.fit(model, data)

    # The effect on the treated is what they earned, less what they would have earned untrained.
    untrained = bwgp.counterfactual_distribution(model, {"treat": 0}, treated).average_effect().loc["re78"]
    print(
        f"Effect on the treated: ${-untrained['mean']:,.0f}, "
        f"with a 95% interval of ${-untrained.upper:,.0f} to ${-untrained.lower:,.0f}"
    )

    earnings = {}
    for group, rows in (("treated", pd.concat([treated] * 50)), ("survey", data[data.treat == 0])):
        simulated = gcm.interventional_samples(model, {"treat": lambda t: t}, observed_data=rows.reset_index(drop=True))
        earnings[group, "observed"], earnings[group, "simulated"] = describe(rows.re78), describe(simulated.re78)
    print(pd.DataFrame(earnings).T.round(2))


def describe(earnings):
    top_coded = earnings.round() == 25_565
    return {"mean": earnings.mean(), "sd": earnings.std(), "zero": (earnings == 0).mean(), "top code": top_coded.mean()}


if __name__ == "__main__":
    main()
