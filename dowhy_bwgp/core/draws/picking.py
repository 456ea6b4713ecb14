"""Abduction of a draw: pick, for each row, a whole mechanism in proportion to how well it explains the row."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..tensors import map_rows, project
from .bank import BANK_SIZE, HALF
from .component import Component
from .mixture import Mixture, Share

# Most rows fit most draws, so a few candidates do. A row moves on to more while its effective sample size is below
# the second figure.
_ROUNDS = ((16, 11.0), (128, 32.0), (BANK_SIZE, 0.0))

Score = Callable[[Tensor, Tensor], Tensor]


def pick_draws(mixture: Mixture, x: Tensor, lower: Tensor, upper: Tensor, uniforms: Tensor, short: bool) -> Tensor:
    """(n,) a draw i + BANK_SIZE · j for each row, with chance p(y | i) p(j | i, y), from uniforms (n, 3)."""
    terms = [component.terms(x) for component in mixture.components]
    variances = [] if short else list(map(Component.deviation_variances, mixture.components, terms))

    def score_first(facts: Tensor, candidates: Tensor) -> Tensor:
        def evaluate(share: Share) -> Tensor:
            component, rows, own = share.component, facts[share.rows], share.of(candidates)
            own_terms = terms[share.number][rows]
            location = project(own_terms, component.first_halves, own)
            if short:
                location += (1 - HALF) * project(own_terms, component.deviations, own)
            noise_map = component.noise_map(x[rows], location, own)
            if not short:
                noise_map = noise_map.widened(component.by_group(variances[share.number][rows], own) / 2)
            return noise_map.log_likelihood(lower[rows, None], upper[rows, None])

        return mixture.combine(evaluate, candidates, (len(facts), candidates.shape[1]))

    def score_second(facts: Tensor, candidates: Tensor) -> Tensor:
        def evaluate(share: Share) -> Tensor:
            component, rows = share.component, facts[share.rows]
            own_terms, own = terms[share.number][rows], first[rows, None]
            shifts = project(own_terms, component.deviations, component.beside(share.of(candidates), own))
            location = project(own_terms, component.first_halves, own) + HALF * shifts
            return component.noise_map(x[rows], location, own).log_likelihood(lower[rows, None], upper[rows, None])

        scores = mixture.combine(evaluate, first[facts, None], (len(facts), candidates.shape[1]))
        # A second number of zero marks a short draw.
        return scores.masked_fill_(candidates == 0, -torch.inf)

    first = _pick(mixture, score_first, uniforms[:, 0], uniforms[:, 1])
    if short:
        return first
    return first + BANK_SIZE * _pick(mixture, score_second, (uniforms[:, 0] * BANK_SIZE).frac(), uniforms[:, 2])


def _pick(mixture: Mixture, score: Score, offsets: Tensor, uniforms: Tensor) -> Tensor:
    """Sample by importance among evenly spaced candidates, which start at a random offset."""
    picks = torch.empty(len(uniforms), dtype=torch.long)
    pending = torch.arange(len(uniforms))
    for count, enough in _ROUNDS:

        def attempt(rows: Tensor, count: int = count, enough: float = enough) -> Tensor:
            stride = BANK_SIZE // count
            candidates = stride * torch.arange(count)[None]
            if stride > 1:
                candidates = candidates + (offsets[rows, None] * stride).long().clamp(max=stride - 1)
            weights = score(rows, candidates).nan_to_num(nan=-1e300, neginf=-1e300).softmax(1)
            column = (weights.cumsum(1) <= uniforms[rows, None]).sum(1, keepdim=True).clamp(max=count - 1)
            picks[rows] = candidates.expand(len(rows), -1).gather(1, column)[:, 0]
            return weights.square().sum(1) * enough > 1

        if len(pending):
            pending = pending[map_rows(attempt, mixture.numbers_per_row(count), pending)]
    return picks
