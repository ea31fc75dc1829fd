"""Arrow arrays as columns."""

from typing import Any

import numpy as np
import pyarrow as pa

from monitor.events import Coded, Floats


def floats(array: Any) -> Floats:
    """NaN for null. From the buffers, because `to_numpy` imports pandas where it is installed."""
    array = array if array.type == pa.float64() else array.cast(pa.float64(), safe=False)
    return _filled(array, np.float64, np.nan)  # type: ignore[no-any-return]


def coded(array: Any) -> Coded:
    array = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
    indices = array.indices if array.indices.type == pa.int32() else array.indices.cast(pa.int32())
    values = [*array.dictionary.to_pylist(), None]
    return Coded(_filled(indices, np.int32, len(values) - 1), values)


def _filled(array: Any, dtype: Any, null: float) -> Any:
    """A copy of an Arrow array's values, with `null` where it has none."""
    validity, data = array.buffers()
    rows = slice(array.offset, array.offset + len(array))
    values = np.frombuffer(data, dtype, rows.stop)[rows].copy()
    if array.null_count:
        bits = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")
        values[bits[rows] == 0] = null
    return values
