"""How far one causal model is from another: the KL and MMD distances of Rubenstein et al."""

from collections.abc import Hashable
from typing import Any, Literal

import numpy as np
import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel, draw_samples, interventional_samples
from dowhy.gcm.independence_test.kernel_operation import apply_rbf_kernel
from scipy.spatial.distance import pdist

from dowhy_bwgp.active_learning.candidates import Candidates, read_candidates
from dowhy_bwgp.active_learning.distances.divergence import Divergence
from dowhy_bwgp.arrays import Floats, Indices
from dowhy_bwgp.checks import check_amount, check_count
from dowhy_bwgp.columns.column import is_number
from dowhy_bwgp.graph.interventions import Intervention, values_of
from dowhy_bwgp.graph.nodes import column_of, require_fitted
from dowhy_bwgp.graph.tasks import progress

_MAX_SAMPLES = 50_000
# The kernel matrix grows with the square of this, so larger samples are compared block by block.
_MMD_BLOCK = 1000


def intervention_distances(
    reference: ProbabilisticCausalModel,
    estimate: ProbabilisticCausalModel,
    interventions: Candidates,
    *,
    num_samples: int = 2000,
    lengthscale: float | None = None,
) -> pd.DataFrame:
    """Compare two fitted models' joint distributions under each intervention, over the nodes that it leaves alone.

    KL[reference ‖ estimate] is the mean log ratio of the mechanisms' likelihoods over rows drawn from the reference. It
    is infinite if the estimate cannot give one of them. The MMD has an RBF kernel on the numbers, each divided by its
    standard deviation under the reference, and on one-hot labels.

    Args:
        reference: The model M, such as the truth.
        estimate: The model M̂, over the same nodes.
        interventions: As the candidates of `suggest_interventions`. A node set over a range is compared too.
        num_samples: The rows drawn from each model under each intervention; at most 50,000.
        lengthscale: The MMD kernel's, in standard deviations. By default the median distance between reference rows.

    Returns:
        A frame with the columns ``intervention``, ``kl`` and ``mmd``, in the order given.
    """
    return _compare(reference, estimate, interventions, ["kl", "mmd"], num_samples, lengthscale)


def model_distance(
    reference: ProbabilisticCausalModel,
    estimate: ProbabilisticCausalModel,
    interventions: Candidates,
    *,
    metric: Literal["kl", "mmd"] = "mmd",
    num_samples: int = 2000,
    lengthscale: float | None = None,
) -> float:
    """Return the supremum of one of the `intervention_distances` over a set of interventions."""
    if metric not in ("kl", "mmd"):
        raise ValueError(f"metric must be 'kl' or 'mmd', but got {metric!r}.")
    return float(_compare(reference, estimate, interventions, [metric], num_samples, lengthscale)[metric].max())


def _compare(
    reference: ProbabilisticCausalModel,
    estimate: ProbabilisticCausalModel,
    interventions: Candidates,
    metrics: list[str],
    num_samples: int,
    lengthscale: float | None,
) -> pd.DataFrame:
    require_fitted(reference, "reference")
    require_fitted(estimate, "estimate")
    if odd := set(reference.graph) ^ set(estimate.graph):
        raise ValueError(f"The two models need the same nodes, but only one of them has {sorted(odd, key=str)}.")
    check_count("num_samples", num_samples, 50, _MAX_SAMPLES)
    if lengthscale is not None:
        check_amount("lengthscale", lengthscale)
    checked = read_candidates(reference, interventions)
    divergence = Divergence(reference, estimate) if "kl" in metrics else None
    lines = []
    for intervention in progress(checked, "Comparing models"):
        line: dict[str, Any] = {"intervention": intervention}
        ours = _sample(reference, reference, intervention, num_samples)
        if divergence is not None:
            line["kl"] = divergence(intervention, ours)
        if "mmd" in metrics:
            nodes = [node for node in reference.graph if isinstance(intervention.get(node, ()), tuple)]
            both = pd.concat([ours, _sample(estimate, reference, intervention, num_samples)], ignore_index=True)
            line["mmd"] = _mmd(*_encode(both, nodes, num_samples), lengthscale)
        lines.append(line)
    return pd.DataFrame(lines)


def _sample(
    model: ProbabilisticCausalModel, reference: ProbabilisticCausalModel, intervention: Intervention, size: int
) -> pd.DataFrame:
    settings = {
        node: iter(values_of(column_of(reference, node), setting, np.random.uniform(size=size)))
        for node, setting in intervention.items()
    }
    functions = {node: lambda _, values=values: next(values) for node, values in settings.items()}
    return (
        interventional_samples(model, functions, num_samples_to_draw=size) if functions else draw_samples(model, size)
    )


def _encode(both: pd.DataFrame, nodes: list[Hashable], size: int) -> tuple[Floats, list[Indices]]:
    """Return standardised numbers and label codes, for the reference's rows followed by the estimate's."""
    numbers, labels = [np.zeros((len(both), 0))], []
    for node in nodes:
        codes, uniques = pd.factorize(both[node])
        if len(uniques) <= 2 or not all(map(is_number, uniques)):
            labels.append(codes)
        else:
            values = both[node].to_numpy(dtype=float)
            numbers.append((values - values[:size].mean()) / (values[:size].std() or values.std()))
    return np.column_stack(numbers), labels


def _mmd(numbers: Floats, labels: list[Indices], lengthscale: float | None) -> float:
    """The square root of the unbiased estimate of MMD², or 0 where that is negative."""
    points = np.column_stack([numbers, *(np.eye(codes.max() + 1)[codes] for codes in labels)])
    if not points.shape[1]:
        return 0.0
    ours, theirs = np.split(points, 2)
    if lengthscale is None:
        gaps = pdist(ours[:_MMD_BLOCK])
        lengthscale = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
    squares = []
    for block in np.array_split(np.arange(len(ours)), -(-len(ours) // _MMD_BLOCK)):
        size = len(block)
        kernel = apply_rbf_kernel(np.vstack([ours[block], theirs[block]]), precision=0.5 / lengthscale**2)
        within = (kernel[:size, :size].sum() + kernel[size:, size:].sum() - 2 * size) / (size * (size - 1))
        squares.append(within - 2 * kernel[:size, size:].mean())
    return float(np.sqrt(max(np.mean(squares), 0.0)))
