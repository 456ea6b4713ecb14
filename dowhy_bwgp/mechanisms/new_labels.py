"""Labels that facts have shown, but that the fit never saw."""

import zlib
from collections.abc import Hashable, Iterable, Iterator

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats, Values

# Far beyond any ordinary noise, and exact in a float.
_FIRST_CODE = 2.0**52


class NewLabels:
    """A float of noise cannot hold a label, so it holds a code, which this table turns back into the label.

    A code depends on its label alone, so the table never changes an answer that it has given.
    """

    def __init__(self, labels: Iterable[Hashable] = ()) -> None:
        self._labels: dict[float, Hashable] = {}
        self.codes(np.fromiter(labels, dtype=object))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(list(self._labels.values()))

    def codes(self, labels: Values) -> Floats:
        """Remember the labels, and return their codes."""
        positions, distinct = pd.factorize(labels)
        codes = [_FIRST_CODE + zlib.crc32(repr(label).encode()) for label in distinct]
        self._labels.update(zip(codes, distinct, strict=True))
        return np.asarray(np.array(codes, dtype=np.float64)[positions])

    def restore(self, values: Values, noise: Floats) -> Values:
        """Return the values, with its label wherever the noise is a code."""
        for code, label in list(self._labels.items()):
            if (is_code := noise == code).any():
                values = values.astype(object)
                values[is_code] = np.fromiter([label], dtype=object)
        return values
