"""Fitting one node: from the user's rows, screened for gaps, copies and wild values, to a frozen result."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike

from dowhy_bwgp.arrays import Flags, Floats
from dowhy_bwgp.columns.column import Column, listing
from dowhy_bwgp.columns.copies import find_copies
from dowhy_bwgp.columns.schema import Schema, one_column
from dowhy_bwgp.columns.wild import find_wild
from dowhy_bwgp.core import Notes, Settings
from dowhy_bwgp.mechanisms.gumbel import GumbelModel
from dowhy_bwgp.mechanisms.latent import LatentModel
from dowhy_bwgp.mechanisms.node_model import TrainingSet

MIN_ROWS, MAX_ROWS = 5, 1_000_000
# A value within this many of its own known standard deviations of the rest is not wild.
_OWN_NOISE = 10
_MAX_POOLED_CELLS = 100_000_000


@dataclass(frozen=True)
class RowFacts:
    """What the user knows of each row: its frequency weight, its noise variance or NaN, and whether an experiment
    set one of the node's ancestors in it.
    """

    weights: Floats | None = None
    noise_variances: Floats | None = None
    is_experimental: Flags | None = None


@dataclass(frozen=True)
class FittedNode:
    """All that a fit leaves behind. ``seed`` salts the picks of posterior draws."""

    schema: Schema
    model: LatentModel | GumbelModel
    seed: int
    num_left_out: int
    wild_values: tuple[float, ...]


def fit_node(
    schema: Schema,
    X: ArrayLike,
    Y: ArrayLike,
    settings_for: Callable[[Schema], Settings],
    start: FittedNode | None,
    facts: RowFacts,
    keep_wild_values: bool,
) -> FittedNode:
    """Fit the complete rows of the parents X and the target Y, starting from an earlier fit if it suits them."""
    parents = schema.split(X)
    targets = one_column(Y, len(parents[0]), schema.target.title)
    schema = schema.including(targets, parents)
    settings, title = settings_for(schema), schema.target.title
    _require_room(schema, len(targets))
    x, numbers = schema.features(parents), schema.target.read(targets)
    complete = ~(np.isnan(x).any(axis=1) | np.isnan(numbers))
    weights = np.ones(len(x)) if facts.weights is None else facts.weights
    variances = np.full(len(x), np.nan) if facts.noise_variances is None else facts.noise_variances
    is_experimental = np.zeros(len(x), dtype=bool) if facts.is_experimental is None else facts.is_experimental
    x, numbers, is_experimental = x[complete], numbers[complete], is_experimental[complete]
    weights, variances = weights[complete], variances[complete]
    needed = MIN_ROWS if settings.fit_hyperparameters else 2
    if max(weights.sum(), len(x)) < needed or len(x) < 2:
        raise ValueError(
            f"Too few rows to fit {title}: it needs at least {needed} with a value for it and for all its parents, "
            f"but got {len(x)}."
        )
    if num_left_out := int(np.sum(~complete)):
        message = f"Left {num_left_out} of {len(complete)} rows out of the fit of {title} for missing cells."
        warnings.warn(message, stacklevel=4)

    is_wild = np.zeros(len(x), dtype=bool)
    if settings.fit_hyperparameters:
        if facts.weights is None:
            # An experiment repeats its settings by design.
            weights[~is_experimental] = ~find_copies(np.column_stack([x, numbers])[~is_experimental])
        if schema.target.levels is None and not keep_wild_values:
            is_own_noise = np.square(numbers - np.median(numbers)) < _OWN_NOISE**2 * variances
            is_wild = find_wild(x, numbers, weights, is_experimental) & ~is_own_noise
    if wild_values := tuple(numbers[is_wild & (weights > 0)].tolist()):
        warnings.warn(wild_value_message(schema.target, wild_values), stacklevel=4)
    notes = Notes(torch.tensor(weights := weights * ~is_wild), torch.tensor(variances), pooled=schema.pooled)
    rows = TrainingSet(torch.from_numpy(x), numbers, weights, notes)
    seed = int(np.random.randint(2**31 - 1))
    warm = start.model if start and start.schema.encodes_like(schema) else None
    model = _model_type(schema).fit(rows, schema.target, settings, seed, warm)
    return FittedNode(
        schema.trained_on([values[complete] for values in parents]), model, seed, num_left_out, wild_values
    )


def wild_value_message(column: Column, values: tuple[float, ...]) -> str:
    """Say which values a fit set aside."""
    return (
        f"Set {len(values)} wild value(s) aside in the fit of {column.title}: "
        f"{listing(column.presented(np.array(values)))}. They lie far beyond all other rows, so samples will not "
        "repeat them. Correct them if they are slips, or give the node a BWGPMechanism(keep_wild_values=True)."
    )


def _model_type(schema: Schema) -> type[LatentModel] | type[GumbelModel]:
    return GumbelModel if schema.target.kind == "unordered" else LatentModel


def _require_room(schema: Schema, num_rows: int) -> None:
    most = min(MAX_ROWS, _MAX_POOLED_CELLS // max(1, len(schema.pooled)))
    if num_rows > most:
        labels = f", whose parents have {len(schema.pooled):,} labels," if most < MAX_ROWS else ""
        raise ValueError(
            f"The fit of {schema.target.title}{labels} takes at most {most:,} rows, but got {num_rows:,}. "
            "Fit on a random sample."
        )
