"""A posterior as nested lists, dictionaries and NumPy arrays, which do not depend on torch to be read."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch

from .draws.component import Component
from .draws.mixture import Mixture
from .kernels.basis import Basis
from .kernels.function import KernelFunction
from .kernels.general_term import GeneralTerm
from .kernels.matern import Matern
from .kernels.remainder import Remainder
from .kernels.spec import KernelSpec
from .observations import Units
from .posterior import Posterior
from .terms.dictionary import Dictionary
from .terms.function import TermFunction
from .warps.network import NetworkWarp
from .warps.structured import Block, HiddenLayer, StructuredWarp
from .warps.tails import Tails

# These names, and the classes' field names, are part of the stored format.
_RECORDS = {
    record.__name__: record
    for record in (
        Basis,
        Block,
        Component,
        Dictionary,
        GeneralTerm,
        HiddenLayer,
        KernelFunction,
        KernelSpec,
        Mixture,
        NetworkWarp,
        Posterior,
        Remainder,
        Matern,
        StructuredWarp,
        Tails,
        TermFunction,
        Units,
    )
}


def to_plain(posterior: Posterior) -> dict[str, Any]:
    plain: dict[str, Any] = _encode(posterior)
    return plain


def from_plain(plain: dict[str, Any]) -> Posterior:
    posterior: Posterior = _decode(plain)
    return posterior


def _encode(value: Any) -> Any:
    if is_dataclass(value):
        return {"record": type(value).__name__} | {
            field.name: _encode(getattr(value, field.name)) for field in fields(value)
        }
    if isinstance(value, torch.Tensor):
        return {"tensor": value.numpy()}
    if isinstance(value, dict):
        return {"plain": value}
    return [_encode(item) for item in value] if isinstance(value, tuple) else value


def _decode(value: Any) -> Any:
    if isinstance(value, dict) and "tensor" in value:
        return torch.from_numpy(np.array(value["tensor"]))
    if isinstance(value, dict) and "plain" in value:
        return value["plain"]
    if isinstance(value, dict):
        return _RECORDS[value["record"]](**{name: _decode(item) for name, item in value.items() if name != "record"})
    return tuple(_decode(item) for item in value) if isinstance(value, list) else value
