"""Sending objects to another process without cutting them off from DoWhy's seed."""

import io
import pickle
from dataclasses import dataclass
from typing import Any

import cloudpickle

from dowhy_bwgp.graph.seeding import global_generators


@dataclass(frozen=True, eq=False, repr=False)
class Parcel:
    """Whatever in ``content`` holds a global generator, as SciPy's distributions do, holds the receiver's on arrival.

    Within one process nothing is pickled or copied.
    """

    content: Any

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        _Packer(file).dump(self.content)
        return _unpack, (file.getvalue(),)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self._generators = {id(generator): number for number, generator in enumerate(global_generators())}

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self._generators:
            return _global_generator, (self._generators[id(value)],)
        return super().reducer_override(value)


def _global_generator(number: int) -> Any:
    return global_generators()[number]


def _unpack(packed: bytes) -> Parcel:
    return Parcel(pickle.loads(packed))
