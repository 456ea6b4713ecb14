"""Abduction of a draw: pick, for each row, a whole mechanism in proportion to how well it explains the row."""

from collections.abc import Callable

import torch
from torch import Tensor

from dowhy_bwgp.arrays import distinct_rows

from ..tensors import bisect, map_rows, project
from ..warps.spline import cumulative
from .bank import BANK_SIZE, HALF
from .component import Component
from .deviation import log_evidence
from .mixture import Mixture, Share

# Most rows fit most draws, so a few candidates do. A row moves on to more while its effective sample size is below
# the second figure.
_ROUNDS = ((16, 11.0), (128, 32.0), (BANK_SIZE, 0.0))

Score = Callable[[Tensor, Tensor], Tensor]


def pick_draws(
    mixture: Mixture,
    x: Tensor,
    lower: Tensor,
    upper: Tensor,
    keys: Tensor,
    uniforms: Tensor,
    first: Tensor | None = None,
    *,
    short: bool,
) -> Tensor:
    """(n, t) draws, each with chance p(y | first) p(second | first, y), from uniforms (n, 2 + t).

    A row's long draws share their first number, which may be given, (n, 1). Rows with equal keys are copies of a fact.
    """
    terms = [component.terms(x) for component in mixture.components]
    variances = (
        [] if short or first is not None else list(map(Component.deviation_variances, mixture.components, terms))
    )

    def score_first(facts: Tensor, candidates: Tensor) -> Tensor:
        def evaluate(share: Share) -> Tensor:
            component, rows, own = share.component, facts[share.rows], share.of(candidates)
            own_terms, ends = terms[share.number][rows], (lower[rows, None], upper[rows, None])
            if short:
                return component.noise_map(x[rows], project(own_terms, component.short_draws, own), own).log_likelihood(
                    *ends
                )
            location, variance = component.mean(own_terms, own), component.by_group(variances[share.number][rows], own)
            if len(component.function.columns) == 1:
                # With a single group, the first number fixes one half of δ.
                location, variance = location + HALF * project(own_terms, component.deviations, own), variance / 2
            return log_evidence(component.noise_map(x[rows], location, own), variance, *ends)

        columns: Tensor | slice = slice(None)
        if not short and len(candidates) == 1 and all(len(part.function.columns) > 1 for part in mixture.components):
            scored, columns = mixture.earliest_alike(candidates[0]).unique(return_inverse=True)
            candidates = scored[None]
        return mixture.combine(evaluate, candidates, (len(facts), candidates.shape[1]))[:, columns]

    def score_second(facts: Tensor, candidates: Tensor) -> Tensor:
        def evaluate(share: Share) -> Tensor:
            component, rows = share.component, facts[share.rows]
            own_terms, own = terms[share.number][rows], firsts[rows]
            draws = own + BANK_SIZE * share.of(candidates)
            location = component.mean(own_terms, own) + component.deviation(own_terms, draws, own)
            return component.noise_map(x[rows], location, own).log_likelihood(lower[rows, None], upper[rows, None])

        scores = mixture.combine(evaluate, firsts[facts], (len(facts), candidates.shape[1]))
        # A second number of zero marks a short draw.
        return scores.masked_fill_(candidates == 0, -torch.inf)

    if short:
        return _pick(mixture, score_first, keys, uniforms[:, 0], uniforms[:, 1:-1])
    firsts = _pick(mixture, score_first, keys, uniforms[:, 0], uniforms[:, 1:2]) if first is None else first
    offsets = (uniforms[:, 0] * BANK_SIZE).frac()
    return firsts + BANK_SIZE * _pick(mixture, score_second, keys * BANK_SIZE + firsts[:, 0], offsets, uniforms[:, 2:])


def _pick(mixture: Mixture, score: Score, keys: Tensor, offsets: Tensor, uniforms: Tensor) -> Tensor:
    """Sample by importance among evenly spaced candidates, which start at a random offset. Equal keys score alike."""
    picks = torch.empty(uniforms.shape, dtype=torch.long)
    pending = torch.arange(len(uniforms))
    for count, enough in _ROUNDS:
        if not len(pending) or count < uniforms.shape[1]:
            continue
        stride = BANK_SIZE // count
        starts = (offsets[pending] * stride).long().clamp(max=stride - 1)
        distinct, copies = map(torch.from_numpy, distinct_rows([keys[pending].numpy(), starts.numpy()]))
        steps = stride * torch.arange(count)[None]

        def weigh(rows: Tensor, starts: Tensor, steps: Tensor = steps) -> Tensor:
            candidates = steps + starts[:, None] if steps.shape[1] < BANK_SIZE else steps
            return score(rows, candidates).nan_to_num(nan=-1e300, neginf=-1e300).softmax(1)

        weights = map_rows(weigh, mixture.numbers_per_row(count), pending[distinct], starts[distinct])
        columns = bisect(cumulative(weights), *torch.broadcast_tensors(copies[:, None], uniforms[pending]))
        picks[pending] = starts[:, None] + stride * columns
        pending = pending[(weights.square().sum(1) * max(enough, uniforms.shape[1]) > 1)[copies]]
    return picks
