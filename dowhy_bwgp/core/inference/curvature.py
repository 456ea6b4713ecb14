"""The gradient and Gauss-Newton curvature of the expected log likelihood, in all weights at once.

A row's likelihood depends on the weights through two statistics: the noise u and log du/dy, or u at both ends of
an interval. It is concave in them, so their gradients give a curvature that is never negative. For an exact row
that is ∇u ∇uᵀ + ∇log u' ∇log u'ᵀ, whose expectation is the Fisher information, by Stein's lemma.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dowhy_bwgp.arrays import row_chunks

from ..kernels.basis import Basis
from ..normal import log_normal_density
from ..observations import Observations
from ..tensors import project
from ..terms.dictionary import Dictionary
from ..warps.noise_map import NoiseMap, log_likelihood
from ..warps.structured import StructuredWarp


@dataclass(frozen=True)
class DesignMatrix:
    """Training rows with the features of f and the warp's hidden units. Weights are f's, then the warp's."""

    data: Observations
    features: Tensor
    activations: dict[str, Tensor]
    warp: StructuredWarp

    @staticmethod
    def build(data: Observations, basis: Basis | Dictionary, warp: StructuredWarp) -> "DesignMatrix":
        return DesignMatrix(data, basis.features(data.x), warp.activations(data.x), warp)

    @property
    def num_features(self) -> int:
        return self.features.shape[1]

    @property
    def size(self) -> int:
        return self.num_features + self.warp.size

    def span(self, block: str) -> slice:
        """Where a block of the warp lies among all the weights."""
        own = self.warp.slices[block]
        return slice(own.start + self.num_features, own.stop + self.num_features)

    def outputs(self, rows: slice, weights: Tensor, index: Tensor) -> dict[str, Tensor]:
        location = project(self.features[rows], weights[:, : self.num_features], index)[..., None]
        activations = {name: units[rows] for name, units in self.activations.items()}
        return {"location": location} | self.warp.outputs(activations, weights[:, self.num_features :], index)

    def assemble(self, rows: slice, outputs: dict[str, Tensor]) -> NoiseMap:
        noise_map = self.warp.assemble(outputs["location"][..., 0], outputs)
        known = self.data.noise_variances[rows, None]
        if known.isnan().all():
            return noise_map
        return replace(noise_map, log_scale=torch.where(known.isnan(), noise_map.log_scale, 0.5 * known.log()))

    def noise_map(self, weights: Tensor, rows: slice = slice(None)) -> NoiseMap:
        """The rows' layers under every one of the weights (k, size)."""
        return self.assemble(rows, self.outputs(rows, weights, torch.arange(len(weights))[None]))

    def log_likelihood(self, weights: Tensor) -> Tensor:
        """(k,) the total over the rows under each of the weights."""
        total = weights.new_zeros(len(weights))
        for rows in row_chunks(len(self.data), 16 * len(weights)):
            ends = self.data.lower[rows, None], self.data.upper[rows, None]
            total = total + self.data.weights[rows] @ self.noise_map(weights, rows).log_likelihood(*ends)
        return total


@dataclass(frozen=True)
class Expansion:
    """The expected log likelihood to second order.

    Attributes:
        row_gradients, row_curvatures: (n,) the same in each row's own value of f, for a row of weight one.
    """

    value: float
    gradient: Tensor
    curvature: Tensor
    row_gradients: Tensor
    row_curvatures: Tensor


def expand(design: DesignMatrix, weights: Tensor, index: Tensor) -> Expansion:
    """Σᵢ wᵢ E[∇ log pᵢ] (p,) and Σᵢ wᵢ E[Jᵢᵀ Cᵢ Jᵢ] (p, p), for a row's statistics' Jacobian J and curvature C.

    Row i averages over the draws ``weights[index[i]]``, (k, p). Rows that see different draws err independently.
    """
    value = 0.0
    gradient, curvature = weights.new_zeros(design.size), weights.new_zeros(design.size, design.size)
    row_gradients, row_curvatures = weights.new_empty(2, len(index))
    for rows in row_chunks(len(index), 32 * index.shape[1]):
        outputs = {name: output.requires_grad_() for name, output in design.outputs(rows, weights, index[rows]).items()}
        lower, upper = design.data.lower[rows, None], design.data.upper[rows, None]
        first, second = design.assemble(rows, outputs).statistics(lower, upper)
        leaves = list(outputs.values())
        first_gradients, second_gradients = (_gradients(part, leaves) for part in (first, second))
        scores, slopes, roots = _in_statistics(first.detach(), second.detach(), lower == upper)
        counts = design.data.weights[rows]
        value += float(counts @ scores.mean(1))
        slope = (slopes[0][..., None] * first_gradients + slopes[1][..., None] * second_gradients).mean(1)
        root = (
            torch.cat(
                [
                    roots[0][..., None] * first_gradients + roots[1][..., None] * second_gradients,
                    roots[2][..., None] * second_gradients,
                ],
                1,
            )
            / index.shape[1] ** 0.5
        )
        _accumulate(design, rows, counts[:, None] * slope, counts.sqrt()[:, None, None] * root, gradient, curvature)
        row_gradients[rows], row_curvatures[rows] = slope[:, 0], root[..., 0].square().sum(1)
    return Expansion(value, gradient, curvature.triu() + curvature.triu(1).T, row_gradients, row_curvatures)


def _gradients(statistic: Tensor, leaves: list[Tensor]) -> Tensor:
    gradients = torch.autograd.grad(statistic.sum(), leaves, retain_graph=True, materialize_grads=True)
    # Before torch 2.10, the zeros for an unused leaf require a gradient.
    return torch.cat(gradients, -1).detach()


def _in_statistics(first: Tensor, second: Tensor, exact: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
    """The log likelihood, its two slopes, and the Cholesky factor (l₁₁, l₂₁, l₂₂) of its curvature."""
    scores = log_likelihood(first, second, exact)
    one = torch.ones_like(first)
    slopes, roots = [-first, one], [one, 0 * one, one]
    if exact.all():
        return scores, slopes, roots
    # The ratio of density to mass is bounded by the far end's distance, or by one over the width.
    at_lower, at_upper = ((log_normal_density(end) - scores).clamp(max=20).exp() for end in (first, second))
    diagonal = (at_lower * (at_lower - first)).clamp(min=1e-300).sqrt()
    cross = -at_lower * at_upper / diagonal
    last = (at_upper * (at_upper + second) - cross.square()).clamp(min=0).sqrt()
    return (
        scores,
        [torch.where(exact, *pair) for pair in zip(slopes, (-at_lower, at_upper), strict=True)],
        [torch.where(exact, *pair) for pair in zip(roots, (diagonal, cross, last), strict=True)],
    )


def _accumulate(
    design: DesignMatrix, rows: slice, slope: Tensor, root: Tensor, gradient: Tensor, curvature: Tensor
) -> None:
    """Carry slopes (n, outputs) and curvature roots (n, r, outputs) to the weights' upper triangle."""
    varying = [(0, slice(0, design.num_features), design.features[rows])]
    constant_columns: list[int] = []
    constant_weights: list[int] = []
    loadings = []
    column = 1
    for block in design.warp.blocks:
        span = design.span(block.name)
        if block.loadings is None:
            varying.append((column, span, design.activations[block.name][rows]))
            column += 1
        else:
            constant_columns += range(column, column + len(block.loadings))
            constant_weights += range(span.start, span.stop)
            loadings.append(block.loadings)
            column += len(block.loadings)
    loading, positions = torch.block_diag(*loadings), torch.tensor(constant_weights)
    constant_root = root[..., constant_columns]
    flat = constant_root.flatten(0, 1)
    gradient[positions] += slope[:, constant_columns].sum(0) @ loading
    curvature[positions[:, None], positions] += loading.T @ (flat.T @ flat) @ loading
    for number, (column, span, inputs) in enumerate(varying):
        gradient[span] += slope[:, column] @ inputs
        mixed = inputs.T @ (root[..., column, None] * constant_root).sum(1) @ loading
        curvature[span, positions] += mixed
        curvature[positions, span] += mixed.T
        # NumPy sees that this product is symmetric, and does half of it.
        scaled = (root[..., column].norm(dim=1, keepdim=True) * inputs).numpy()
        curvature[span, span] += torch.from_numpy(scaled.T @ scaled)
        for other_column, other_span, other_inputs in varying[number + 1 :]:
            weight = (root[..., column] * root[..., other_column]).sum(1, keepdim=True)
            curvature[span, other_span] += inputs.T @ (weight * other_inputs)
