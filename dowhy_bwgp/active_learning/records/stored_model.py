"""A campaign's model as it is stored, and a note of the rows to which it was fitted."""

import os
import pickle
import shutil
import uuid
import zlib
from collections.abc import Hashable
from pathlib import Path

from dowhy.gcm import ProbabilisticCausalModel, ScipyDistribution
from joblib import wrap_non_picklable_objects

from dowhy_bwgp.graph.copying import parts_of
from dowhy_bwgp.graph.nodes import own_mechanism
from dowhy_bwgp.mechanisms.base import PosteriorMechanism
from dowhy_bwgp.mechanisms.root import RootDistribution


def fingerprint(causal_model: ProbabilisticCausalModel) -> dict[Hashable, int]:
    """Return a checksum of each posterior's training rows, and the number of each root's."""
    checksums = {}
    for node in causal_model.graph:
        mechanism = causal_model.causal_mechanism(node)
        if (own := own_mechanism(causal_model, node)) and own.is_fitted:
            posterior = own.posteriors[0]
            checksums[node] = zlib.crc32(posterior.x.numpy().tobytes() + posterior.lower.numpy().tobytes())
        elif isinstance(mechanism, RootDistribution) and mechanism.data is not None:
            checksums[node] = len(mechanism.data)
    return checksums


def is_fitted_as_noted(causal_model: ProbabilisticCausalModel, noted: dict[Hashable, int]) -> bool:
    """Whether the model still has an earlier fingerprint. One stored in format 1 does not cover the roots."""
    return noted.items() <= fingerprint(causal_model).items()


def model_to_stored(causal_model: ProbabilisticCausalModel) -> ProbabilisticCausalModel | bytes:
    """Return the model itself, so that it stays one object with any other reference in the same file, or else bytes.

    A pickler reads the model after the campaign's lock is released. If a thread refits this package's mechanisms just
    then, the fingerprint tells. Other mechanisms could be caught half fitted, or hold a lambda: they are written now.
    """
    try:
        written = pickle.dumps(causal_model)
    except (pickle.PicklingError, AttributeError, TypeError):
        return pickle.dumps(wrap_non_picklable_objects(causal_model, keep_wrapper=False))
    mechanisms = map(causal_model.causal_mechanism, causal_model.graph)
    return causal_model if all(isinstance(m, PosteriorMechanism | RootDistribution) for m in mechanisms) else written


def model_from_stored(stored: ProbabilisticCausalModel | bytes) -> ProbabilisticCausalModel:
    """The inverse of `model_to_stored`."""
    causal_model = pickle.loads(stored) if isinstance(stored, bytes) else stored
    for part in parts_of(map(causal_model.causal_mechanism, causal_model.graph)):
        # A copied SciPy distribution draws from its own copy of NumPy's generator, which no seed reaches.
        if isinstance(part, ScipyDistribution) and part.scipy_distribution is not None:
            part.scipy_distribution.random_state = None
    return causal_model


def write_atomically(value: object, path: str | os.PathLike[str]) -> None:
    """Pickle to a file beside ``path``, and put that in its place once it is on the disk."""
    target = Path(path).resolve()
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            pickle.dump(value, file)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
