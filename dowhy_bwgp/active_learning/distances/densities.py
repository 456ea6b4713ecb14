"""The likelihood of a node's values given its parents, for any library's mechanism."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dowhy.gcm import ClassifierFCM, DiscreteAdditiveNoiseModel, ProbabilisticCausalModel
from dowhy.gcm.causal_mechanisms import FunctionalCausalModel, InvertibleFunctionalCausalModel
from scipy.special import logsumexp, ndtr
from scipy.stats import norm

from dowhy_bwgp.active_learning.distances.laws import ExactLaw, Law, Likelihood, exact_law, law_of
from dowhy_bwgp.arrays import Flags, Floats, Values, row_chunks
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.columns.kinds import holds_labels
from dowhy_bwgp.columns.possible import as_numbers, can_take
from dowhy_bwgp.graph.nodes import column_of
from dowhy_bwgp.mechanisms.base import PosteriorMechanism

Density = Callable[[Values, Values], Likelihood]
"""From (n, parents) and (n,) values."""

# Normal scores at which the noise is tabulated: closely where its mass is, and then as far as floats reach.
_SCORES = np.concatenate([np.arange(-37, -4, 0.2), np.linspace(-4, 4, 1601), np.arange(4.2, 37, 0.2)])
_NUM_DRAWS = 1000


def density_of(causal_model: ProbabilisticCausalModel, node: Hashable) -> Density:
    """Return the most exact likelihood that a node's mechanism allows."""
    mechanism = causal_model.causal_mechanism(node)
    if not causal_model.graph.in_degree(node):
        # The roots of a `KnownSCM` keep a `distribution`, and its other nodes an `equation`.
        law = law_of(getattr(mechanism, "distribution", mechanism), mechanism.draw_samples)
        return lambda _, values: law.likelihood(values)
    if isinstance(mechanism, PosteriorMechanism):
        return partial(_of_posterior, mechanism, column_of(causal_model, node))
    if isinstance(mechanism, ClassifierFCM):
        return partial(_of_classifier, mechanism)
    if not isinstance(mechanism, FunctionalCausalModel):
        return partial(_in_chunks, partial(_by_simulation, mechanism))
    noise = getattr(mechanism, "noise_model", getattr(getattr(mechanism, "equation", None), "noise", None))
    exact = exact_law(noise)
    slow = partial(_by_simulation, mechanism) if exact is None else partial(_by_quadrature, mechanism, exact)
    if not isinstance(mechanism, InvertibleFunctionalCausalModel):
        return partial(_in_chunks, slow)
    return partial(_of_invertible, mechanism, law_of(noise, mechanism.draw_noise_samples), partial(_in_chunks, slow))


def _of_posterior(mechanism: PosteriorMechanism, column: Column, parents: Values, values: Values) -> Likelihood:
    """Far out, the whole posterior's density is that of its heaviest tail, which only the prior speaks for."""
    scores, possible = np.full(len(values), -np.inf), can_take(column, values)
    if possible.any():
        with np.errstate(divide="ignore"):
            scores[possible] = mechanism.log_likelihood(values[possible], parents[possible], central_warp=True)
    if column.is_discrete or not possible.all():
        return Likelihood.of(scores, is_mass=True)
    link, numbers = mechanism.link, column.read(values)
    lower, upper = link.interval(numbers)
    if not link.step:
        return Likelihood.of(scores, lower < upper)
    # A rounded measurement may be compared with an unrounded one, by spreading each step's mass over it.
    spread = mechanism.log_likelihood(link.rounded(numbers), parents, central_warp=True) - np.log(link.step)
    return Likelihood(np.where(lower < upper, scores, -np.inf), np.where(np.isinf(upper - lower), -np.inf, spread))


def _of_classifier(mechanism: ClassifierFCM, parents: Values, values: Values) -> Likelihood:
    chances = mechanism.estimate_probabilities(parents)
    positions = pd.Index(mechanism.get_class_names(np.arange(chances.shape[1]))).get_indexer(values)
    with np.errstate(divide="ignore"):
        return Likelihood.of(np.log(chances[np.arange(len(values)), positions] * (positions >= 0)), is_mass=True)


def _of_invertible(
    mechanism: InvertibleFunctionalCausalModel, law: Law, slow: Density, parents: Values, values: Values
) -> Likelihood:
    if not _inverts(mechanism, parents):
        return slow(parents, values)
    (mass, density), is_flat = _by_inversion(mechanism, law, parents, values)
    # The equation may still clip its noise, too seldom for a sample to show it.
    if is_flat.any():
        mass[is_flat], density[is_flat] = slow(parents[is_flat], values[is_flat])
    return Likelihood(mass, density)


def _inverts(mechanism: InvertibleFunctionalCausalModel, parents: Values) -> bool:
    """Whether values give their noise back. An equation that rounds, clips or folds its noise does not."""
    noise = mechanism.draw_noise_samples(len(parents))
    values = mechanism.evaluate(parents, noise)
    if np.size(noise) != len(parents) or holds_labels(np.ravel(values)):
        return False
    with np.errstate(all="ignore"):
        recovered = as_numbers(np.ravel(mechanism.estimate_noise(values, parents)))
    return bool(np.allclose(recovered, np.ravel(noise), atol=1e-4 * np.std(noise) + 1e-9))


def _by_inversion(
    mechanism: InvertibleFunctionalCausalModel, law: Law, parents: Values, values: Values
) -> tuple[Likelihood, Flags]:
    """The noise's likelihood over the slope of the value in the noise, and the rows at which there is no slope."""
    numbers, is_count = as_numbers(values), isinstance(mechanism, DiscreteAdditiveNoiseModel)
    possible = numbers % 1 == 0 if is_count else np.isfinite(numbers)
    numbers = np.where(possible, numbers, 0.0)

    def value_at(noise: Floats) -> Floats:
        return as_numbers(np.ravel(mechanism.evaluate(parents, noise[:, None])))

    with np.errstate(all="ignore"):
        noise = as_numbers(np.ravel(mechanism.estimate_noise(numbers[:, None], parents)))
        mass, density = law.likelihood(noise)
        if is_count:
            return Likelihood.of(np.where(possible, mass, -np.inf), is_mass=True), np.zeros_like(possible)
        scale = float(np.std(mechanism.draw_noise_samples(_NUM_DRAWS))) or 1.0
        step = 1e-5 * np.maximum(np.abs(noise), scale)
        below, at, above = (value_at(noise + offset) for offset in (-step, 0.0, step))
        # Next to the end of the noise's range, only one side may be defined.
        slope = np.fmax(np.abs(above - at), np.abs(at - below)) / step
        # A search for the noise of a value that cannot occur ends somewhere all the same.
        possible &= np.abs(at - numbers) <= slope * step + 1e-9 * np.abs(numbers)
        mass, density = np.where(possible, [mass, density - np.log(slope)], -np.inf)
    return Likelihood(mass, density), possible & ((above == at) | (at == below))


def _by_quadrature(mechanism: FunctionalCausalModel, law: ExactLaw, parents: Values, values: Values) -> Likelihood:
    """Cut the noise into cells. Where the value is flat they add to its mass, and where it crosses, to its density."""
    tails = ndtr(-np.abs(_SCORES))
    with np.errstate(all="ignore"):
        noise = np.where(_SCORES < 0, law.distribution.ppf(tails), law.distribution.isf(tails))
        usable = np.isfinite(noise)
        chances = np.where(_SCORES[usable][1:] <= 0, 1, -1) * np.diff(tails[usable])
        table = mechanism.evaluate(parents.repeat(usable.sum(), axis=0), np.tile(noise[usable], len(values))[:, None])
        table = np.reshape(table, (len(values), -1))
        equal = table.astype(object) == values[:, None] if table.dtype.kind in "US" else table == values[:, None]
        is_flat = (table[:, 1:] == table[:, :-1]) & equal[:, 1:]
        mass = np.log((equal[:, 1:] / 2 + equal[:, :-1] / 2) @ chances * is_flat.any(axis=1))
        if holds_labels(table[0]):
            return Likelihood.of(mass, is_mass=True)
        gaps = table.astype(float) - as_numbers(values)[:, None]
        rises = np.abs(np.diff(gaps, axis=1))
        # Between two flat stretches there is a jump, and no values.
        is_level = np.pad(rises == 0, ((0, 0), (1, 1)))
        crosses = ((gaps[:, 1:] > 0) != (gaps[:, :-1] > 0)) & ~(is_level[:, :-2] & is_level[:, 2:])
        density = np.log(np.where(crosses, chances / rises, 0.0).sum(axis=1))
    return Likelihood.of(np.where(mass > -np.inf, mass, density), mass > -np.inf)


def _by_simulation(mechanism: Any, parents: Values, values: Values) -> Likelihood:
    """Draw at each row's parents: frequencies for values that repeat, a kernel estimate, and normal tails beyond."""
    draws = np.reshape(mechanism.draw_samples(parents.repeat(_NUM_DRAWS, axis=0)), (len(values), -1))
    if holds_labels(draws[0]):
        hits = (draws.astype(object) == values[:, None]).sum(axis=1)
        return Likelihood.of(np.log(hits.clip(min=0.5) / _NUM_DRAWS), is_mass=True)
    draws, numbers = np.sort(draws.astype(float), axis=1), as_numbers(values)
    hits, repeats = (draws == numbers[:, None]).sum(axis=1), np.diff(draws, axis=1) == 0
    is_atom = np.pad(repeats, ((0, 0), (0, 1))) | np.pad(repeats, ((0, 0), (1, 0)))
    centre, spread = draws.mean(axis=1), draws.std(axis=1).clip(min=1e-12)
    quartiles = np.diff(np.quantile(draws, [0.25, 0.75], axis=1), axis=0)[0] / 1.349
    width = (0.9 * _NUM_DRAWS**-0.2 * np.where(quartiles > 0, np.minimum(spread, quartiles), spread))[:, None]
    # Draws that nearly all repeat may be whole numbers, or may come from resampled residuals.
    on_grid = is_atom.mean(axis=1) > 0.9
    kernels = np.where(is_atom & ~on_grid[:, None], -np.inf, norm.logpdf(numbers[:, None], draws, width))
    density = logsumexp(kernels, axis=1) - np.log(_NUM_DRAWS)
    beyond = (numbers < draws[:, 0]) | (numbers > draws[:, -1])
    density = np.where(beyond, np.maximum(density, norm.logpdf(numbers, centre, spread)), density)
    unseen = np.where(on_grid & (numbers % 1 == 0), np.minimum(density, np.log(0.5 / _NUM_DRAWS)), -np.inf)
    return Likelihood(np.where(hits > 0, np.log(hits.clip(min=1) / _NUM_DRAWS), unseen), density)


def _in_chunks(density: Density, parents: Values, values: Values) -> Likelihood:
    chunks = row_chunks(len(values), len(_SCORES))
    return Likelihood(*np.concatenate([density(parents[rows], values[rows]) for rows in chunks], axis=1))
