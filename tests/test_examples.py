"""The examples run, and the benchmarks measure what they say."""

import importlib
import re
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.image import imread
from scipy.stats import norm

from dowhy_bwgp.datasets import Equation, KnownSCM

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def script(monkeypatch):
    """Import an example or a benchmark by name."""
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.syspath_prepend(EXAMPLES / "benchmarks")
    return importlib.import_module


def test_scores_match_the_closed_forms_for_a_normal_forecast(script):
    accuracy, harness = script("accuracy"), script("harness")
    truth = norm.ppf((np.arange(100) + 0.5) / 100)
    draws = np.tile(norm.ppf((np.arange(4000) + 0.5) / 4000)[::-1], (100, 1))
    exact = truth * (2 * norm.cdf(truth) - 1) + 2 * norm.pdf(truth) - np.pi**-0.5
    expected = {
        "crps": exact.mean() / 2,
        "median_error": np.abs(truth).mean() / 2,
        "coverage_90": 0.9,
        "coverage_50": 0.5,
    }
    assert accuracy.score(draws, truth, scale=2) == pytest.approx(expected, rel=1e-3)
    np.testing.assert_allclose(harness.crps(np.zeros((100, 1)), truth), np.abs(truth))
    # From two draws the plain score is 0.28 too high. The standard error is below 0.01.
    pairs, values = np.random.normal(size=(10_000, 2)), np.random.normal(size=10_000)
    assert harness.crps(pairs, values, unbiased=True).mean() == pytest.approx(np.pi**-0.5, abs=0.03)


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("benchmarks/*.py")))
def test_a_benchmark_imports_and_its_help_gives_its_command(script, name, capsys):
    if name == "real_columns":
        pytest.importorskip("quantile_forest")
    if main := getattr(script(name), "main", None):
        with pytest.raises(SystemExit):
            main(["--help"])
        assert f"python examples/benchmarks/{name}.py" in capsys.readouterr().out


def test_a_results_table_gains_only_the_runs_that_it_lacks(script, tmp_path):
    measured = []

    def measure(seed):
        measured.append(seed)
        return pd.DataFrame({"seed": seed, "score": np.random.normal(size=2)})

    resume, path = script("harness").resume_table, tmp_path / "results.csv"
    first = resume(path, [{"seed": 0}, {"seed": 1}], measure)
    second = resume(path, [{"seed": 1}, {"seed": 2}], measure)
    assert measured == [0, 1, 2]
    assert second.seed.tolist() == [1, 1, 2, 2]
    assert second.score[:2].tolist() == pytest.approx(first.score[2:].tolist())
    assert len(pd.read_csv(path)) == 6


def test_no_run_starts_once_the_minutes_are_spent(script, tmp_path):
    script("harness").resume_files({tmp_path / "run.json": dict}, minutes=0)
    assert not list(tmp_path.iterdir())


def test_situations_are_set_beside_the_baselines_same_seeds(script):
    runs = pd.DataFrame(
        [{"situation": "inside", "seed": 1, "crps": 0.1, "coverage": 0.9, "average_covered": 1.0, "seconds": 2.0}]
    )
    baseline = pd.concat([runs.assign(crps=0.2, coverage=0.8, seconds=3.0), runs.assign(seed=2)])
    line = script("situations").report(runs, baseline).splitlines()[2]
    assert line == "| inside | 0.100 | 90% | 100% | 2.0 | 0.50 | 80% | 100% | 3.0 |"


def test_a_task_keeps_each_facts_noise_and_its_outside_question_leaves_the_data(script):
    task = script("accuracy_cases").make_task("linear", 50, seed=0)
    for question in task.questions.values():
        change = question.roots - task.facts[["x1", "x2"]]
        np.testing.assert_allclose(question.truth.y, task.facts.y + 1.5 * change.x1 - change.x2, atol=1e-12)
    assert (task.questions["outside"].roots > task.training[["x1", "x2"]].max()).any(axis=1).all()


def test_the_accuracy_benchmark_resumes_from_stored_results(script, tmp_path, capsys):
    accuracy = script("accuracy")
    wanted = [accuracy.Run(method, "linear", 250, 0) for method in ("gp", "dowhy_good")]
    script("harness").resume_files({run.path(tmp_path): partial(accuracy.execute, run) for run in wanted})
    stored = [run.path(tmp_path).read_text() for run in wanted]
    accuracy.main(
        [str(tmp_path), "--methods", "gp", "dowhy_good", "--suites", "main", "--cases", "linear", "--seeds", "1"]
    )
    assert [run.path(tmp_path).read_text() for run in wanted] == stored
    assert "| DoWhy GOOD | 1 |" in capsys.readouterr().out
    # The fact's own value, as an answer, would score about 1.
    assert accuracy.read_records(wanted, tmp_path).query("question == 'inside'").crps.max() < 0.15


def test_the_baselines_spline_inverts_and_its_slope_matches_autograd(script):
    recipe = script("paper_recipe")
    values = torch.linspace(-7, 7, 101, dtype=torch.double, requires_grad=True)
    parameters = torch.tensor(np.random.normal(size=(101, 3 * recipe.BINS - 1)))
    warped, log_slope = recipe.spline(values, parameters)
    torch.testing.assert_close(torch.autograd.grad(warped.sum(), values)[0], log_slope.exp())
    torch.testing.assert_close(recipe.spline(warped, parameters, inverse=True), values)


def test_the_baseline_returns_the_fact_when_nothing_changes(script):
    x, y = torch.tensor(np.random.normal(size=(30, 2))), torch.tensor(np.random.normal(size=30))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        draws = script("paper_recipe").PaperRecipe(x[:20], y[:20]).fit(steps=5).counterfactuals(x, y, x, num_draws=4)
    torch.testing.assert_close(draws, y[:, None].expand(-1, 4), atol=1e-5, rtol=0)


def test_the_light_tunnels_scores_are_ideal_for_a_true_model(script):
    scm = KnownSCM({"red": norm(), "ir": Equation.additive(["red"], np.square, norm())})
    rows = scm.counterfactuals({"red": np.linspace(5, 9, 2000)}, scm.sample(2000, seed=0)[1])
    (scores,) = script("light_tunnel").score_experiment(scm.causal_model(), "red", rows, {"ir": 1.0}, num_draws=39)
    # Three standard errors: 0.01 for the CRPS of a standard normal, and 0.007 for the coverage.
    assert scores["CRPS"] == pytest.approx(np.pi**-0.5, abs=0.03)
    assert scores["coverage"] == pytest.approx(0.9, abs=0.021)


def test_the_light_tunnel_example_says_what_is_wrong_with_a_folder(script, tmp_path):
    example = script("light_tunnel")
    with pytest.raises(SystemExit, match=r"has no uniform_reference\.csv"):
        example.main([str(tmp_path)])
    rows = pd.DataFrame(1.0, index=range(3), columns=list(example.tunnel_graph()))
    rows.to_csv(tmp_path / "uniform_reference.csv", sep=";", decimal=",")
    with pytest.raises(SystemExit, match=r"hold plain numbers.*'1,0'"):
        example.main([str(tmp_path)])
    rows.rename(columns=str.upper).to_csv(tmp_path / "uniform_reference.csv", sep=";")
    with pytest.raises(SystemExit, match="has 3 complete rows, and 400 are needed"):
        example.main([str(tmp_path)])


def test_the_lalonde_example_finds_the_experiments_effect(script, capsys):
    script("lalonde").main([])
    text = capsys.readouterr().out
    effect, lower, upper = (int(amount.replace(",", "")) for amount in re.findall(r"\$(-?[\d,]*\d)", text))
    assert lower < min(effect, 1794) < max(effect, 1794) < upper < lower + 3500
    assert float(re.search(r"simulated +([\d.]+)", text)[1]) == pytest.approx(6349, rel=0.15)


def test_the_nhefs_example_agrees_with_the_textbook(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    effect = script("nhefs").effect.summary().iloc[0]
    assert 2 < effect.lower < 3.5 < effect.upper < 5


def test_the_chemist_finds_the_best_recipe_despite_a_slip(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(UserWarning, match="Experiment 11 has a surprising 'yield'"):
        example = script("chemist")
    campaign = example.campaign
    assert (campaign.failures.index.tolist(), campaign.spent) == ([12], 16)
    # The best recipe gives 86, and the median one 56.
    assert np.mean([example.run_in_the_lab(campaign.best().intervention[0])["yield"] for _ in range(20)]) > 80


def test_the_papers_figures_are_drawn(script, tmp_path):
    script("paper_figures").main([str(tmp_path / "figures.png")])
    assert imread(tmp_path / "figures.png").std() > 0


def test_only_a_low_noise_correlation_covers_shuffled_ranks(script, tmp_path, capsys):
    script("unidentifiable").main([str(tmp_path / "bands.png")])
    lines = capsys.readouterr().out.splitlines()[2:6]
    coverage = {correlation: rest for correlation, _, *rest in (map(float, line.split()) for line in lines)}
    assert coverage[1][-1] < 0.05
    # 200 facts and 250 training rows give a standard error of about 0.03.
    assert min(coverage[0]) > 0.8
    assert (tmp_path / "bands.png").exists()


def test_widths_of_an_effect_are_compared_within_each_seed(script):
    widths = {("LearnEffect", 7): [2, 80], ("LearnEffect", 11): [1, 10], ("Default goal", 22): [4, 40]}
    runs = pd.DataFrame(
        {"name": "kiln", "seed": seed, "method": method, "step": step, "width": width, "covered": seed == 0}
        for (method, step), own in (widths | {("Random", 22): [4, 10]}).items()
        for seed, width in enumerate(own)
    )
    # The last ratios are 1/2 and 8, whose logarithms have a mean of log 2 and a standard error of log 4.
    assert "| 6.32 (50%) | 0.25 ± 0.00 | 2.00 ± 2.77 |" in script("goals").report_effects(runs)
