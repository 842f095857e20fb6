"""Names for the array types in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.float32]  # working values; NaN is missing
Floats = NDArray[np.floating[Any]]  # float64: geometry, parameters and totals
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]
Array = NDArray[Any]
Shape = tuple[int, ...]
Box = tuple[slice, ...]  # with starts and stops, and steps of 1
