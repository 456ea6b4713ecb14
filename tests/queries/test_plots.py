import numpy as np
import pytest

import dowhy_bwgp as bwgp


def line_labelled(ax, start):
    return next(line for line in ax.lines if line.get_label().startswith(start))


def test_the_mechanism_plot_shows_the_facts_true_curve(chain, chain_data):
    fact = chain_data.loc[3]

    ax = bwgp.plot_mechanism(chain, "y", chain_data, parent="m", fact=fact, span=(-3, 3))

    m, y = line_labelled(ax, "counterfactual").get_data()
    np.testing.assert_allclose(y, fact.y + np.sin(m) + m - np.sin(fact.m) - fact.m, atol=0.3)
    assert line_labelled(ax, "fact").get_xydata().tolist() == [[fact.m, fact.y]]
    # The points have been moved to the fact's w, so that only y's own noise is left round the curve.
    m, y = ax.collections[0].get_offsets().T
    assert np.std(y - np.sin(m) - m - fact.w) == pytest.approx(0.3, abs=0.07)


def test_the_mechanism_plot_takes_text_parents_and_boolean_nodes(table, table_data):
    ax = bwgp.plot_mechanism(table, "level", table_data, parent="region", fact=table_data[:1])
    ax.figure.canvas.draw()
    chance = bwgp.plot_mechanism(table, "cured", table_data).lines[0].get_ydata()

    assert len(ax.get_xticklabels()) == 3
    assert chance[0] < 0.15
    assert chance[-1] > 0.85


@pytest.mark.parametrize(
    ("node", "options", "message"),
    [
        ("level", {}, "parent must be one of.*'dose', 'region'"),
        ("dose", {}, "parent must be one of"),
        ("grade", {}, "holds labels"),
        ("cured", {"span": (2, 1)}, "span must be"),
    ],
)
def test_the_mechanism_plot_names_what_it_cannot_draw(table, table_data, node, options, message):
    with pytest.raises(ValueError, match=message):
        bwgp.plot_mechanism(table, node, table_data, **options)


@pytest.mark.parametrize("num_rows", [1, 5, 60])
def test_the_counterfactual_plot_shows_the_summarys_medians(table, table_data, num_rows):
    facts = table_data[:num_rows].rename(index=lambda row: f"_${row}^$")
    result = bwgp.counterfactual_distribution(table, {"dose": 0.5, "region": "north"}, facts, num_samples=30)

    figure = result.plot()
    figure.canvas.draw()

    panels = {ax.get_xlabel(): ax for ax in figure.axes}
    assert set(panels) == {"level", "cured", "grade"}
    drawn = [x for line in panels["level"].lines if line.get_label().startswith("median") for x in line.get_xdata()]
    assert set(drawn) == set(result.summary().xs("level", level="node")["median"])
    heights = [bar.get_height() for bar in panels["grade"].containers[1]]
    assert heights == pytest.approx(list(result.probabilities("grade").mean()))


def test_a_node_with_no_answer_still_plots(chain, chain_data):
    result = bwgp.counterfactual_distribution(chain, {"x": 1.0}, chain_data[:2].assign(y=np.nan), num_samples=10)

    assert "no answer" in result.plot("y").axes[0].texts[0].get_text()
