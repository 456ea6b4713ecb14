"""Reading off a column's values how it was recorded: its rounding, its heaps and its bounds."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri
from scipy.stats import poisson

from dowhy_bwgp.arrays import Floats, Indices
from dowhy_bwgp.columns.column import Column
from dowhy_bwgp.columns.grids import find_grid, is_on_grid
from dowhy_bwgp.columns.links import INDICATOR, Link

_MAX_HEAPS = 40
_FEW_ROWS = 50
_NEIGHBOURS = 5
_MISSED_ROWS = 4
# A heap is a bound if no more rows lie beyond it than these shares of its own rows and of all rows.
_ESCAPES_OF_HEAP, _ESCAPES_OF_ALL = 0.1, 0.03
# Fewer values than this are a short scale, whose thin end is no escape from the level before it.
_SHORT_SCALE = 12
_ODDS_OF_NO_BOUND = 4.0


@dataclass(frozen=True)
class _Tally:
    """A column's sorted distinct values, with their total weight and their number of rows."""

    values: Floats
    counts: Floats
    rows: Indices
    tolerance: float

    @staticmethod
    def of(numbers: Floats, weights: Floats) -> "_Tally":
        values, inverse = np.unique(numbers, return_inverse=True)
        spread = float(np.ptp(np.quantile(values, [0.1, 0.9])))
        # The error of float32, unless the column's offset makes that as large as its detail.
        tolerance = min(2e-7 * float(np.abs(np.quantile(values, [0.01, 0.99])).max()), 1e-5 * spread)
        clusters = np.concatenate([[0], np.cumsum(np.diff(values) > tolerance)])
        by_count = np.lexsort((np.bincount(inverse, weights), clusters))
        commonest = values[by_count[np.flatnonzero(np.diff(clusters, append=-1))]]
        counts = np.bincount(clusters[inverse], weights).astype(np.float64)
        return _Tally(commonest, counts, np.bincount(clusters[inverse]), tolerance)


def find_link(column: Column, numbers: Floats, weights: Floats) -> Link:
    """Return the link of a column with these training numbers, spaced so that the latent value is roughly normal."""
    numbers, weights = numbers[weights > 0], weights[weights > 0]
    if column.levels is not None:
        return _level_link(column, numbers, weights)
    is_guessed = column.has_guessed_limits
    link = Link() if is_guessed else Link(lower=column.lower, upper=column.upper)
    if column.kind == "continuous" and not is_guessed and link.is_identity:
        return link
    tally = _Tally.of(numbers, weights)
    link = _with_grid(link, tally, is_count=column.kind == "count")
    heaps = _find_heaps(tally, link)
    lower, upper = (_find_bound(tally, heaps, side) if math.isinf(end) else None for side, end in _sides(link))
    heaps = heaps[(heaps >= (lower or 0)) & (heaps <= (len(tally.values) if upper is None else upper))]
    link = replace(
        link,
        tolerance=tally.tolerance,
        lower=link.lower if lower is None else float(tally.values[lower]),
        upper=link.upper if upper is None else float(tally.values[upper]),
    )
    # Whole numbers that stay well above zero may be temperatures as well as counts.
    may_reach_zero = column.kind == "count" and (tally.values[0] < 1.5 * numbers.std() or len(numbers) < _FEW_ROWS)
    if is_guessed and tally.values[0] >= 0 and (lower is not None or may_reach_zero):
        link = replace(link, floor=min(link.origin % link.step if link.step else 0.0, float(tally.values[0])))
    return _with_heaps(link, tally, heaps)


def chance_of_passing(on_bound: float, escaped: float, expected: float) -> float:
    """Return the chance that a value passes a guessed bound.

    Either there is no bound, and ``expected`` rows should lie beyond it, or there is one that a few rows escape.
    """
    escapes = round(escaped)
    without = _ODDS_OF_NO_BOUND * poisson.pmf(escapes, expected)
    no_bound = without / (without + 2 / ((escapes + 1) * (escapes + 2)))
    return float(no_bound + (1 - no_bound) * (escaped + 0.5) / (on_bound + escaped + 1))


def describe_link(link: Link) -> list[str]:
    """List a link's rules in words."""
    inner = [heap for heap in link.heaps if link.lower < heap < link.upper]
    ends = [end for end in (link.lower, link.upper) if math.isfinite(end)]
    rules = [f"in steps of {link.step:g}"] if link.step else []
    rules += ["piled up at " + " and ".join(f"{end:g}" for end in ends)] if ends else []
    if inner:
        rules.append(f"{len(inner)} heaps" if len(inner) > 3 else "heaped at " + " and ".join(f"{h:g}" for h in inner))
    return rules


def _sides(link: Link) -> list[tuple[int, float]]:
    return [(-1, link.lower), (1, link.upper)]


def _level_link(column: Column, positions: Floats, weights: Floats) -> Link:
    num_levels = len(column.levels or ())
    if num_levels <= 2:
        return INDICATOR
    counts = np.bincount(positions.astype(np.intp), weights, num_levels) + 0.5
    link = Link.of_levels(ndtri(np.cumsum(counts)[:-1] / counts.sum()))
    zero = column.read(np.zeros(1))[0] if column.is_open_scale else math.inf
    return replace(link, floor=math.ceil(zero)) if zero <= 0 else link


def _with_grid(link: Link, tally: _Tally, is_count: bool) -> Link:
    grid = find_grid(tally.values, tally.counts)
    bounds = np.array([end for _, end in _sides(link) if math.isfinite(end)])
    if grid is None or not is_on_grid(bounds, *grid).all() or (is_count and (grid[0] % 1 or grid[1] % 1)):
        return replace(link, step=1.0) if is_count else link
    seen = tally.values[is_on_grid(tally.values, *grid)]
    return replace(link, step=grid[0], origin=grid[1], seen=seen if (seen % 1).any() else link.seen)


def _find_heaps(tally: _Tally, link: Link) -> Indices:
    """The values that hold far more rows than those around them. Rounding and copies make ties too, but evenly."""
    values, counts, total = tally.values, tally.counts, tally.counts.sum()
    is_common = counts >= max(4, min(0.02 * total, max(20, 0.002 * total)))
    # Uneven weights make some rows heavy, and those are no heaps. A table of counts has a heap in a row or two.
    is_common &= (tally.rows >= 3) | (values == 0) | (counts >= 0.1 * total) & (counts > 3 * np.median(counts))
    offsets = np.delete(np.arange(-_NEIGHBOURS, _NEIGHBOURS + 1), _NEIGHBOURS)
    heaps = []
    for index in np.flatnonzero(is_common) if len(values) > 1 else ():
        if link.step and is_on_grid(values[index], link.step, link.origin):
            cells = values[index] + link.step * offsets
            is_within = (values[0] - link.step / 2 < cells) & (cells < values[-1] + link.step / 2)
            passed = np.append(0, np.cumsum(counts))[
                np.searchsorted(values, cells[:, None] + link.step * np.array([-0.5, 0.5]))
            ]
            around = np.diff(passed)[:, 0]
            usual = max(around[is_within & (np.abs(offsets) == 1)].mean(), np.median(around[is_within]))
            stands_out = counts[index] > 1.3 * usual + 4 * math.sqrt(usual + 1)
        else:
            usual = np.median(counts[[at for at in index + offsets if 0 <= at < len(values)]])
            # Off a grid, even ties as common as their neighbours' are no chance.
            stands_out = counts[index] >= 4 * usual or counts[index] >= 0.02 * total
        if stands_out:
            heaps.append(index)
    return np.sort(np.array(sorted(heaps, key=lambda index: -counts[index])[:_MAX_HEAPS], dtype=np.intp))


def _find_bound(tally: _Tally, heaps: Indices, side: int) -> int | None:
    """The largest heap that no rows, or only a few, lie beyond."""
    counts, total = tally.counts, tally.counts.sum()
    bounds = []
    for heap in heaps:
        beyond = counts[heap + 1 :].sum() if side > 0 else counts[:heap].sum()
        most = max(min(_ESCAPES_OF_HEAP * counts[heap], _ESCAPES_OF_ALL * total), 3 * (counts[heap] >= 12))
        # A heap with few rows on either side is the bound of the side with fewer.
        if beyond <= most * (len(counts) >= _SHORT_SCALE) and 2 * beyond + (side > 0) * 1e-9 <= total - counts[heap]:
            bounds.append(int(heap))
    return max(bounds, key=lambda heap: counts[heap], default=None)


def _with_heaps(link: Link, tally: _Tally, heaps: Indices) -> Link:
    """Give each heap the latent width that its normal scores take, at the rate that the values around it set."""
    if not len(heaps):
        return link
    values = tally.values
    spans = np.array([[_span_end(link, tally, heaps, heap, side) for side in (-1, 1)] for heap in heaps])
    scores = np.diff(ndtri((np.append(0, np.cumsum(tally.counts)) + 0.5) / (tally.counts.sum() + 1)))
    edges = np.concatenate([values[:1] - link.step / 2, (values[1:] + values[:-1]) / 2, values[-1:] + link.step / 2])
    edges[heaps], edges[heaps + 1] = spans.T
    ordinary = np.setdiff1d(np.arange(len(values)), heaps)
    reach = max(_NEIGHBOURS, len(ordinary) // 10)
    widths = np.diff(spans)[:, 0]
    for number, heap in enumerate(heaps):
        place = int(np.searchsorted(ordinary, heap))
        near = ordinary[max(0, place - reach) : place + reach] if len(ordinary) >= 3 else np.arange(len(values))
        own = np.diff(edges)[near]
        # A bound's interval is open, so its width does not matter.
        if link.lower < values[heap] < link.upper:
            widths[number] = scores[heap] * np.minimum(own, 8 * np.median(own)).sum() / scores[near].sum()
    added = np.cumsum(widths - np.diff(spans)[:, 0])
    cells = spans + np.column_stack([np.append(0, added[:-1]), added])
    return replace(link, heaps=values[heaps], cells=cells, spans=spans)


def _span_end(link: Link, tally: _Tally, heaps: Indices, heap: int, side: int) -> float:
    """Where a heap ends. It takes over an empty stretch beside it, as a detection limit's stand-in value does."""
    value, others = tally.values[heap], tally.values[heap::side][1 : _NEIGHBOURS + 2]
    own = value + side * link.step / 2
    if not len(others) or value == dict(_sides(link))[side]:
        return float(own)
    gap = abs(others[0] - value)
    spacing = max(link.step, np.abs(np.diff(others)).mean()) if len(others) > 1 else gap
    # The stretch is empty for a reason if several rows should have fallen in it.
    is_hole = (gap / spacing - 1) * tally.counts[heap + side] >= _MISSED_ROWS
    end = (value + others[0]) / 2 if heap + side in heaps else others[0] - side * spacing / 2
    if not link.step:
        return float(end if heap + side in heaps or is_hole else own)
    if (
        heap + side not in heaps
        and not is_hole
        and is_on_grid(np.array([value, others[0]]), link.step, link.origin).all()
    ):
        return float(own)
    # The nearest border between two cells of the grid, short of the neighbour.
    border = link.origin + link.step * (math.floor((end - link.origin) / link.step + 1e-6) + 0.5)
    return float(np.clip(border, *sorted((value, others[0] - side * min(link.step, gap) / 2))))
