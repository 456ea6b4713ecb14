"""Starting values for a kernel's periods, whose likelihood has a narrow peak for every frequency in the data."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from gpytorch import kernels
from scipy import signal
from torch import Tensor

from ..observations import tamed
from ..tensors import DTYPE, map_rows
from .parameters import Hyperparameter, own_hyperparameters
from .reading import components

_MAX_ROWS = 1000
_MAX_CYCLES = 1000
_STEPS_PER_CYCLE = 8
_NUM_PEAKS = 3


@dataclass(frozen=True)
class Period:
    """One learnt number that sets a frequency along some columns. `entry` is its place in the flattened parameter."""

    parameter: Hyperparameter
    entry: int
    columns: tuple[int, ...]

    @property
    def frequency(self) -> float:
        """In cycles per unit."""
        return self._converted(float(self.parameter.value.flatten()[self.entry]))

    def move_to(self, frequency: float) -> None:
        raw = self.parameter.raw.data
        values = self.parameter.constraint.inverse_transform(torch.full_like(raw, self._converted(frequency)))
        raw.view(-1)[self.entry] = values.flatten()[self.entry]

    def allows(self, frequencies: Tensor) -> Tensor:
        shape = self.parameter.raw.shape
        low, high = sorted(
            self._converted(float(bound.expand(shape).flatten()[self.entry])) for bound in self.parameter.constraint
        )
        return (low < frequencies) & (frequencies < high)

    def _converted(self, number: float) -> float:
        """From the value to the frequency, or back."""
        if self.parameter.name == "mixture_means":
            return number
        # GPyTorch's cosine kernel repeats after twice its period_length.
        cycles = 0.5 if isinstance(self.parameter.kernel, kernels.CosineKernel) else 1.0
        return cycles / number if number else math.inf


def learnt_periods(kernel: kernels.Kernel, num_parents: int) -> list[Period]:
    """Each entry of the kernel's trainable periods and spectral means, with the columns that it acts on."""
    periods = []
    for part, _, columns in components(kernel, torch.arange(num_parents), split_products=True):
        for parameter in own_hyperparameters(part):
            if parameter.name in ("period_length", "mixture_means") and parameter.raw.requires_grad:
                size = parameter.raw.shape[-1]
                periods += [
                    Period(parameter, entry, tuple(columns[entry % size :: size].tolist()))
                    for entry in range(parameter.raw.numel())
                ]
    return periods


def move_to_peaks(periods: list[Period], x: Tensor, y: Tensor, score: Callable[[], float]) -> None:
    """Move each period in turn to the peak of the periodogram that scores best. No two take the same peak."""
    x, y = x[:_MAX_ROWS], y[:_MAX_ROWS]
    spectra = {column: _peaks(x, y, column) for column in {column for period in periods for column in period.columns}}
    taken: set[tuple[int, float]] = set()
    for period in periods:
        scores = {}
        for column in period.columns:
            peaks = spectra[column]
            free = [peak for peak in peaks[period.allows(peaks)].tolist() if (column, peak) not in taken][:_NUM_PEAKS]
            # The highest peak may be a harmonic, and a parent without a period needs one far longer than its range.
            options = torch.tensor([*free, *(peak / order for peak in free[:1] for order in (2, 3)), 0.05], dtype=DTYPE)
            for frequency in options[period.allows(options)].tolist():
                period.move_to(frequency)
                scores[column, frequency] = score()
        if scores:
            best = max(scores, key=scores.__getitem__)
            period.move_to(best[1])
            taken.add(best)


def _peaks(x: Tensor, y: Tensor, column: int) -> Tensor:
    """The frequencies at which y has peaks of power along a column, highest first."""
    along = tamed(x[:, column])
    trend = torch.cat([x, torch.linalg.vander(along, N=3)], 1)
    residuals = y - trend @ (torch.linalg.pinv(trend) @ y)
    # A wave whose amplitude changes sign along the column shows only in the second series.
    series = torch.stack([residuals, residuals * along], 1)
    # Evenly spaced rows cannot tell a frequency above one cycle in two steps from its alias below.
    gaps, span = along.unique().diff(), float(along.max() - along.min())
    if len(gaps) < 2:
        return x.new_zeros(0)
    most = min(0.5 * span / float(gaps.quantile(0.1)), _MAX_CYCLES)
    frequencies = torch.arange(0.5, most, 1 / _STEPS_PER_CYCLE, dtype=DTYPE) / span

    def power(chunk: Tensor) -> Tensor:
        angles = 2 * math.pi * chunk[:, None] * along
        return ((angles.cos() @ series).square() + (angles.sin() @ series).square()).amax(1)

    powers = map_rows(power, len(x), frequencies)
    peaks = torch.from_numpy(signal.find_peaks(powers.numpy())[0])
    return frequencies[peaks[powers[peaks].argsort(descending=True)]]
