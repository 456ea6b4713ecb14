"""Frames as plain arrays, since pandas does not promise to open the pickles of its other versions."""

from typing import Any

import pandas as pd

from dowhy_bwgp.mechanisms.storage import Plain


def frame_to_plain(frame: object) -> Plain:
    """Return a frame's labels and arrays. Whatever else a user passed for rows is kept as it is."""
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
