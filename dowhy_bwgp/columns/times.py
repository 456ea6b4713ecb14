"""Dates and durations, which are numbers of days inside the package: for a date, since the start of 1970 in UTC."""

from datetime import tzinfo
from typing import Literal

import numpy as np
import pandas as pd

from dowhy_bwgp.arrays import Floats, Values

Time = Literal["date", "duration"]

_TIMES: dict[str, Time] = {
    "datetime64": "date",
    "datetime": "date",
    "date": "date",
    "timedelta64": "duration",
    "timedelta": "duration",
}
_MILLISECONDS_A_DAY = 86_400_000


def time_of(values: Values) -> Time | None:
    """Tell whether the values are dates, durations or neither."""
    if values.dtype.kind not in "OMm":
        return None
    flat = np.ravel(values)
    return _TIMES.get(pd.api.types.infer_dtype(flat[~pd.isna(flat)], skipna=True))


def timezone_of(values: Values) -> tzinfo | None:
    """Return the time zone of the first date."""
    flat = np.ravel(values)
    return getattr(flat[~pd.isna(flat)][0], "tzinfo", None)


def to_days(values: Values, time: Time) -> Floats:
    """Return the days in an array of any shape, with NaN where a value is missing."""
    flat = np.ravel(values)
    spans = pd.to_timedelta(flat) if time == "duration" else pd.to_datetime(flat, utc=True) - pd.Timestamp(0, tz="UTC")
    return np.array(spans / pd.Timedelta(days=1), dtype=np.float64).reshape(values.shape)


def from_days(days: Values, time: Time, timezone: tzinfo | None) -> Values:
    """The inverse of `to_days`, to the millisecond. The values are pandas' own, as in a frame of mixed columns."""
    spans = np.round(np.ravel(days).astype(np.float64) * _MILLISECONDS_A_DAY).astype("timedelta64[ms]")
    index = pd.Index(spans if time == "duration" else spans + np.datetime64(0, "ms"))
    if timezone is not None:
        index = index.tz_localize("UTC").tz_convert(timezone)
    return np.asarray(index.to_numpy(dtype=object)).reshape(days.shape)
