"""The posterior of f as a mixture of Gaussians, one for each sampled structure, over one dictionary."""

from dataclasses import dataclass

from torch import Tensor

from .dictionary import Dictionary


@dataclass(frozen=True)
class TermFunction:
    """Under structure g, δ's weights on the features ``columns[g]`` are standard normals times ``roots[g]``.

    Attributes:
        columns, roots: (groups, m) and (groups, m, m). A structure with fewer features has zeros in its root.
    """

    dictionary: Dictionary
    columns: Tensor
    roots: Tensor

    @property
    def width(self) -> int:
        return self.dictionary.size

    def terms(self, x: Tensor) -> Tensor:
        return self.dictionary.features(x)

    def on_terms(self, weights: Tensor) -> Tensor:
        return weights

    def describe(self) -> str:
        return "averaged terms"
