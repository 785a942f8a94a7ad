"""Type aliases for NumPy arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating[Any]]
type ComplexArray = NDArray[np.complexfloating]
type IntArray = NDArray[np.signedinteger[Any]]
type BoolArray = NDArray[np.bool_]

# A structured array or one of its rows. Numba kernels access its fields as attributes.
type RecordArray = Any
