"""What would one household have spent on food with half as much income again?

Fits Engel's 235 Belgian households of 1857 (public domain, shipped with statsmodels), prints our interval beside
stock DoWhy's point answer, and saves a plot.

    python examples/quickstart.py [picture.png]
"""

import argparse

import matplotlib.pyplot as plt
import networkx as nx
import numpy as np
from dowhy import gcm
from statsmodels.datasets import engel

import dowhy_bwgp as bwgp

HOUSEHOLD = 15
MORE_INCOME = {"income": lambda income: 1.5 * income}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", nargs="?", default="quickstart.png", help="where to save the plot")
    picture = parser.parse_args(arguments).picture
    gcm.config.disable_progress_bars()
    gcm.util.general.set_random_seed(0)

    data = engel.load_pandas().data.rename(columns={"foodexp": "food"})
    household = data.loc[[HOUSEHOLD]]

    model = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("income", "food")]))
    bwgp.assign_causal_mechanisms(model, data)  # The one line that differs from stock DoWhy.
    gcm.fit(model, data)
    answer = bwgp.counterfactual_distribution(model, MORE_INCOME, household).summary().loc[(HOUSEHOLD, "food")]

    gcm.config.set_default_n_jobs(1)  # On 235 rows, starting workers takes longer than DoWhy's model search.
    stock = gcm.InvertibleStructuralCausalModel(nx.DiGraph([("income", "food")]))
    gcm.auto.assign_causal_mechanisms(stock, data)
    gcm.fit(stock, data)
    stock_answer = gcm.counterfactual_samples(stock, MORE_INCOME, observed_data=household)["food"].item()

    income = household["income"].item()
    print(f"Household {HOUSEHOLD} earned {income:.0f} francs and spent {answer.factual:.0f} on food.")
    print(f"With {1.5 * income:.0f} francs, it would have spent:")
    print(f"  dowhy_bwgp   {answer['median']:.0f}, with a 95% interval of {answer.lower:.0f} to {answer.upper:.0f}")
    print(f"  stock DoWhy  {stock_answer:.0f}, with no interval")
    draw(model, stock, data, household, answer, stock_answer).savefig(picture, dpi=130)
    print(f"Saved {picture}")


def draw(model, stock, data, household, answer, stock_answer):
    """Plot the household's counterfactual curve over the data, with stock DoWhy's beside it."""
    figure, ax = plt.subplots(figsize=(9, 5), layout="constrained")
    incomes = np.linspace(data["income"].min(), 2000, 60)
    bwgp.plot_mechanism(model, "food", data, fact=household, span=(incomes[0], incomes[-1]), ax=ax)

    stock_curve = [
        gcm.counterfactual_samples(stock, {"income": lambda _, x=x: x}, observed_data=household)["food"].item()
        for x in incomes
    ]
    ax.plot(incomes, stock_curve, "--", color="black", linewidth=1.2, label="stock DoWhy", zorder=4)

    new_income = 1.5 * household["income"].item()
    ax.vlines(new_income, answer.lower, answer.upper, color="#8a3000", linewidth=3, zorder=6)
    ax.annotate(
        f"With 50% more income: {answer['median']:.0f} ({answer.lower:.0f} to {answer.upper:.0f})\n"
        f"Stock DoWhy says {stock_answer:.0f}",
        xy=(new_income, answer.upper),
        xytext=(0, 70),
        textcoords="offset points",
        horizontalalignment="center",
        arrowprops={"arrowstyle": "->", "color": "#8a3000"},
    )
    ax.set(xlabel="income (francs a year)", ylabel="food spending (francs a year)", xlim=(incomes[0], incomes[-1]))
    ax.get_legend().remove()
    ax.set_title("What would this household have spent on food with another income?", loc="left")
    ax.spines[["top", "right"]].set_visible(False)
    handles, _ = ax.get_legend_handles_labels()
    labels = ["households", "any household: median, 50% and 95%", "this household: median and 95%", "as observed"]
    figure.legend(
        handles, [*labels, "this household, by stock DoWhy"], loc="outside lower center", ncols=3, frameon=False
    )
    return figure


if __name__ == "__main__":
    main()
