"""What a campaign keeps: frames as plain arrays, and a note of the rows to which its model was fitted."""

import zlib
from collections.abc import Hashable
from typing import Any

import pandas as pd
from dowhy.gcm import ProbabilisticCausalModel

from dowhy_bwgp.mechanisms import PosteriorMechanism
from dowhy_bwgp.mechanisms.storage import Plain


def fingerprint(causal_model: ProbabilisticCausalModel) -> dict[Hashable, int]:
    """Return a checksum of each posterior's training rows."""
    checksums = {}
    for node in causal_model.graph:
        mechanism = causal_model.causal_mechanism(node)
        if isinstance(mechanism, PosteriorMechanism) and mechanism.is_fitted:
            posterior = mechanism.posteriors[0]
            checksums[node] = zlib.crc32(posterior.x.numpy().tobytes() + posterior.lower.numpy().tobytes())
    return checksums


def frame_to_plain(frame: object) -> Plain:
    """Return a frame's labels and arrays, since pandas does not promise to open its other versions' pickles.

    Whatever else a user passed for rows is kept as it is.
    """
    if not isinstance(frame, pd.DataFrame):
        return {"other": frame}
    arrays = [column.to_numpy() for _, column in frame.items()]
    return {"index": frame.index.to_numpy(), "columns": list(frame.columns), "arrays": arrays}


def frame_from_plain(plain: Plain) -> Any:
    """The inverse of `frame_to_plain`."""
    if "other" in plain:
        return plain["other"]
    columns = {position: pd.Series(array, dtype=array.dtype) for position, array in enumerate(plain["arrays"])}
    frame = pd.DataFrame(columns, index=range(len(plain["index"]))).set_axis(pd.Index(plain["index"]), axis=0)
    return frame.set_axis(pd.Index(plain["columns"], tupleize_cols=False), axis=1)
