"""What does each feature cost in time and memory, beside a yardstick and as its input grows?

    python examples/benchmarks/speed.py RESULTS.csv [--only WORDS]

Each measurement has a process of its own. Times are CPU seconds on one thread, but for the workers'. Memory is the
peak resident size of the whole process, libraries included. The run resumes from the rows that RESULTS.csv holds.
Needs Linux or macOS.
"""

import multiprocessing
import subprocess
import sys
import time
from functools import partial

import effects
import harness
import pandas as pd
import speed_tasks as tasks
from dowhy import gcm
from joblib import parallel_config

import dowhy_bwgp as bwgp
from dowhy_bwgp import active_learning as al


def beside_automatic(query, num_facts=1):
    ours = partial(tasks.on_graph, query, num_facts)
    return ours, "the same on `gcm.auto`'s mechanisms", partial(ours, build=tasks.automatic_model)


YARDSTICKS = {
    "Assign and fit ten nodes on 500 rows": (
        partial(tasks.fit_graph, 10, 500),
        "`gcm.auto` and `gcm.fit`",
        partial(tasks.fit_graph, 10, 500, tasks.automatic_model),
    ),
    "`gcm.counterfactual_samples`, 100,000 facts": (
        partial(tasks.on_node, tasks.stock_counterfactuals, 100_000),
        "the same on DoWhy's GP regressor",
        partial(tasks.on_node, tasks.stock_counterfactuals, 100_000, tasks.point_gp_model),
    ),
    "`counterfactual_distribution`, 10,000 facts × 1,000 draws": (
        partial(tasks.on_node, tasks.distribution, 10_000),
        "a 20,000 × 400 × 1,000 matrix product",
        tasks.matrix_product,
    ),
    **{
        f"Fit {size:,} rows": (partial(tasks.fit_node, size), "300 boosted trees", partial(tasks.fit_boosting, size))
        for size in (100_000, 1_000_000)
    },
    "Fit 250 rows": (partial(tasks.fit_node, 250), "the paper's recipe", partial(tasks.fit_paper_recipe, 250)),
    "Fit and conditional effects, three ACIC tables of 1,000 rows": (
        partial(tasks.acic_effects, effects.ours),
        "stochtree's BART",
        partial(tasks.acic_effects, effects.bart),
    ),
    "`gcm.attribute_anomalies`, 3 facts": beside_automatic(
        lambda model, facts: gcm.attribute_anomalies(model, "x5", facts), 3
    ),
    "`gcm.intrinsic_causal_influence`": beside_automatic(lambda model, _: gcm.intrinsic_causal_influence(model, "x5")),
    "`gcm.arrow_strength`": beside_automatic(lambda model, _: gcm.arrow_strength(model, "x5")),
    "`gcm.distribution_change`": (
        partial(tasks.distribution_change, harness.assigned_model),
        "the same with `gcm.auto`'s mechanisms",
        partial(tasks.distribution_change, tasks.automatic_model),
    ),
}


def on_graph(query):
    return partial(tasks.on_graph, query)


# Each task at a size and at ten times that.
GROWTH = {
    "Fit one node: rows": (tasks.fit_node, 1000),
    "Fit 1,000 rows: parents": (partial(tasks.fit_node, 1000), 4),
    "Fit 250 rows: nodes": (tasks.fit_copies, 5),
    "Load and first use: nodes": (tasks.load, 5),
    "`gcm.draw_samples`: rows": (on_graph(lambda model, facts: gcm.draw_samples(model, len(facts))), 100_000),
    "`gcm.interventional_samples`: rows": (
        on_graph(lambda model, facts: gcm.interventional_samples(model, tasks.SHIFT, facts)),
        10_000,
    ),
    "`gcm.counterfactual_samples`, one node: facts": (partial(tasks.on_node, tasks.stock_counterfactuals), 100_000),
    "`gcm.counterfactual_samples`: facts": (on_graph(tasks.stock_counterfactuals), 100),
    "`counterfactual_distribution`: facts": (on_graph(tasks.distribution), 100),
    "`counterfactual_distribution`, first call: label parents": (tasks.with_label_parents, 6),
    "`average_causal_effect`, one node: rows": (partial(tasks.on_node, tasks.effect("y")), 100_000),
    "`average_causal_effect`: rows": (on_graph(tasks.effect("x5")), 100),
    "`average_causal_effect`, a small count: rows": (
        lambda num_rows: partial(tasks.effect("y"), *tasks.count_node(1, num_rows)),
        1000,
    ),
    "`sensitivity`, 13 correlations: rows": (tasks.sensitivity, 100),
    "`dose_response`, ten doses: rows": (
        on_graph(lambda model, facts: bwgp.dose_response(model, "x5", "x3", [d / 5 for d in range(10)], facts)),
        100,
    ),
    "`mediation`: rows": (
        on_graph(lambda model, facts: bwgp.mediation(model, "x5", {"x2": 1.0}, {"x2": 0.0}, ["x3"], facts)),
        100,
    ),
    "`interventional_distribution`: rows": (
        on_graph(lambda model, facts: bwgp.interventional_distribution(model, {"x2": 1.0}, facts)),
        100,
    ),
    "`credible_intervals`: facts": (on_graph(tasks.intervals), 100),
    "`diagnose`: rows": (on_graph(bwgp.diagnose), 100),
    "`probabilities` of a count in the hundreds: rows": (tasks.count_probabilities, 100),
    "`find_recourse`: people": (partial(tasks.on_applicants, tasks.advice), 5),
    "`evaluate_actions`: people": (partial(tasks.on_applicants, tasks.verdicts), 50),
    "`expected_risk`: candidates": (
        partial(tasks.on_candidates, lambda model, own: al.expected_risk(model, candidates=own)),
        100,
    ),
    "`intervention_distances`: interventions": (tasks.distances, 2),
    "`suggest_interventions`: candidates": (partial(tasks.on_candidates, al.suggest_interventions), 100),
    "`suggest_interventions`: pending experiments": (tasks.with_pending, 2),
    "`plan`: steps": (lambda steps: tasks.on_candidates(partial(al.plan, budget=steps)), 5),
    "A campaign step, default goal: runs so far": (partial(tasks.campaign_step, goal=None), 20),
    "A campaign step, `Maximize`: runs so far": (partial(tasks.campaign_step, goal=al.Maximize("toughness")), 20),
    "A campaign step, `LearnEffect`: runs so far": (
        partial(tasks.campaign_step, goal=al.LearnEffect("toughness", {"power": 0.8}, {"power": 0.2})),
        20,
    ),
    "`Campaign.save`: runs so far": (tasks.save_campaign, 20),
}
WORKERS = {
    "Workers, 3 nodes on 500 rows": partial(tasks.fit_with_workers, 3, 500),
    "Workers, 20 nodes on 500 rows": partial(tasks.fit_with_workers, 20, 500),
    "Workers, the same after an earlier fit": partial(tasks.fit_with_workers, 20, 500, earlier_fits=1),
    "Workers, 20 nodes on 5,000 rows": partial(tasks.fit_with_workers, 20, 5000),
}
IMPORT = "`import dowhy_bwgp` after `dowhy.gcm`"


def prepare(task, side):
    """The set-up of one of a task's two measurements."""
    if task in YARDSTICKS:
        return YARDSTICKS[task][2 * side]()
    if task in GROWTH:
        return GROWTH[task][0](GROWTH[task][1] * 10**side)
    if task in WORKERS:
        gcm.config.set_default_n_jobs(-1 if side else 1)
        return WORKERS[task]()
    imports = "import dowhy.gcm" + ", dowhy_bwgp" * side
    return partial(subprocess.run, [sys.executable, "-c", imports], check=True)


def time_here(task, side):
    gcm.util.general.set_random_seed(0)
    call, is_one_thread = prepare(task, side), task in YARDSTICKS | GROWTH
    clock = time.process_time if is_one_thread else time.perf_counter
    # Some of DoWhy's functions start workers whatever its settings say, and their time would go uncounted.
    with parallel_config(backend="sequential" if is_one_thread else "loky"):
        start = clock()
        call()
        seconds = clock() - start
    # Idle workers would keep this process for five minutes.
    for worker in multiprocessing.active_children():
        worker.terminate()
    return seconds, harness.peak_memory()


def measure(task, side):
    seconds, peak = harness.in_own_process(time_here, task, side)
    print(f"{task}, {side}: {seconds:.2f} s", file=sys.stderr)
    return pd.DataFrame([{"task": task, "side": side, "seconds": seconds, "gigabytes": peak / 1e9}])


def report(runs):
    """A table each for the yardsticks, the growth, and what is timed by the wall clock."""
    tables = [], [], []
    for task, own in runs.groupby("task", sort=False):
        (first, second), peaks = own.seconds, [f"{peak:.2f}" for peak in own.gigabytes]
        times = f"{first:.2f} s", f"{second:.2f} s"
        if task in YARDSTICKS:
            line = {"Time": times[0], "Peak GB": peaks[0], "Yardstick": YARDSTICKS[task][1], "Its time": times[1]}
            tables[0].append({"Work": task, **line, "Ratio": f"{first / second:.2g}"})
        elif task in GROWTH:
            line = {"Size": f"{GROWTH[task][1]:,}", "Time": times[0], "At ten times that": times[1]}
            tables[1].append({"Work": task, **line, "Ratio": f"{second / first:.1f}", "Peak GB": " and ".join(peaks)})
        else:
            tables[2].append({"By the wall clock": task, "Without": times[0], "With": times[1]})
    return "\n\n".join(harness.markdown_table(table) for table in tables if table)


def main(arguments=None):
    parser = harness.command_line(__doc__, "results")
    parser.add_argument("--only", nargs="+", default=[""], help="run the tasks whose names hold one of these")
    options = parser.parse_args(arguments)
    names = [task for task in (*YARDSTICKS, *GROWTH, *WORKERS, IMPORT) if any(own in task for own in options.only)]
    wanted = [{"task": task, "side": side} for task in names for side in (0, 1)]
    print(report(harness.resume_table(options.results, wanted, measure)))


if __name__ == "__main__":
    main()
