"""How fast is the BW-GP, beside the paper's recipe and DoWhy's point-only GP regressor?

    python examples/benchmarks/speed.py

Times are CPU seconds on one thread. Most of the run goes to the paper's recipe.
"""

from statistics import median

import harness
import torch
from accuracy_cases import MAIN_CASES
from dowhy import gcm
from paper_recipe import STEPS, PaperRecipe

import dowhy_bwgp as bwgp

TRAINING_ROWS = 250


def seconds(function, *arguments, repeats):
    """The median CPU time of a call."""
    return median(harness.timed(function, *arguments)[1] for _ in range(repeats))


def measure(case, options):
    """A row of the fitting table and a row of the sampling table."""
    training, _ = MAIN_CASES[case].sample(TRAINING_ROWS, seed=0)
    x, y = training.drop(columns="y").to_numpy(), training["y"].to_numpy()
    parents = MAIN_CASES[case].sample(options.rows, seed=1)[0].drop(columns="y").to_numpy()
    label = {"Case": case, "Parents": x.shape[1]}

    ours = bwgp.BWGPMechanism()
    our_fit = seconds(ours.fit, x, y, repeats=options.repeats)
    recipe = PaperRecipe(torch.tensor(x), torch.tensor(y))
    their_fit = seconds(recipe.fit, options.recipe_steps, repeats=1) * STEPS / options.recipe_steps
    fitting = label | {
        "BW-GP fit": f"{our_fit:.2f} s",
        "Paper's recipe": f"{their_fit:.0f} s" + ("" if options.recipe_steps == STEPS else " (extrapolated)"),
        "Times faster": f"{their_fit / our_fit:.0f}",
    }

    regressor = gcm.AdditiveNoiseModel(gcm.ml.create_gaussian_process_regressor())
    regressor.fit(x, y)
    our_draw, their_draw = (
        seconds(model.draw_samples, parents, repeats=options.repeats) for model in (ours, regressor)
    )
    sampling = label | {
        f"BW-GP, {options.rows:,} rows": f"{our_draw:.2f} s",
        "DoWhy's GP regressor": f"{their_draw:.2f} s",
        "Times as long": f"{our_draw / their_draw:.1f}",
    }
    return fitting, sampling


def main(arguments=None):
    parser = harness.command_line(__doc__)
    parser.add_argument("--cases", nargs="+", choices=MAIN_CASES, default=["hetero", "sparse6"])
    parser.add_argument("--rows", type=int, default=300_000, help="the number of rows to sample")
    parser.add_argument("--repeats", type=int, default=3, help="the number of timings behind each median")
    parser.add_argument("--recipe-steps", type=int, default=STEPS, help="time only this many steps, and extrapolate")
    options = parser.parse_args(arguments)
    harness.set_up()
    gcm.util.general.set_random_seed(0)
    torch.manual_seed(0)
    for rows in zip(*(measure(case, options) for case in options.cases), strict=True):
        print(harness.markdown_table(list(rows)), end="\n\n")


if __name__ == "__main__":
    main()
