"""How long does ranking 1,000 candidates take, beside one fit of the graph?

    python examples/benchmarks/active_learning_speed.py

The graph has 10 nodes and 500 rows. Times are CPU seconds on one thread.
"""

import harness
import numpy as np
from dowhy import gcm
from scipy.stats import norm

import dowhy_bwgp as bwgp
from dowhy_bwgp.active_learning import make_candidates, suggest_interventions
from dowhy_bwgp.datasets import Equation, KnownSCM


def ladder(num_parents: int) -> KnownSCM:
    """Each node depends on the ones just before it, so that an intervention reaches as many nodes as it can."""
    nodes = {"x0": norm()}
    for index in range(1, 10):
        parents = [f"x{earlier}" for earlier in range(max(0, index - num_parents), index)]
        nodes[f"x{index}"] = Equation.additive(parents, lambda *xs: sum(np.sin(1.5 * x) for x in xs), norm(0, 0.4))
    return KnownSCM(nodes)


def main(arguments: list[str] | None = None) -> None:
    harness.command_line(__doc__).parse_args(arguments)
    harness.set_up()
    lines = []
    for mechanism in (bwgp.GPMechanism(), bwgp.BWGPMechanism()):
        for num_parents in (1, 3):
            gcm.util.general.set_random_seed(0)
            scm = ladder(num_parents)
            data, _ = scm.sample(500, seed=0)
            model = harness.assigned_model(scm.graph, data, mechanism=mechanism)
            candidates = make_candidates(dict.fromkeys(scm.nodes, (-4, 4)), steps=100, observe=False)
            _, fitting = harness.timed(bwgp.fit, model, data)
            table, ranking = harness.timed(suggest_interventions, model, candidates)
            # What the speed costs: the first choice, beside the best of a coarser list, all at 128 samples.
            choice = table["intervention"][0]
            rivals = make_candidates(dict.fromkeys(scm.nodes, (-4, 4)), steps=5, observe=False)
            careful = suggest_interventions(model, [choice, *rivals], method="sampling", num_samples=128)
            worth = careful["risk_reduction"][careful["intervention"] == choice].max()
            lines.append(
                {
                    "Mechanism": type(mechanism).__name__,
                    "Parents": num_parents,
                    "Method": table.attrs["method"].replace("_", " "),
                    "Fit (s)": f"{fitting:.1f}",
                    "Ranking (s)": f"{ranking:.1f}",
                    "Ratio": f"{ranking / fitting:.2f}",
                    "First choice's worth": f"{worth / careful['risk_reduction'].max():.0%}",
                }
            )
    print(harness.markdown_table(lines))


if __name__ == "__main__":
    main()
