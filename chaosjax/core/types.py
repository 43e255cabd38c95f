"""The types of numbers. In a shape, d counts a state's components, m a control's, n a batch's
items and p an orbit's points.
"""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

# What users may pass for numbers.
ArrayLike: TypeAlias = float | np.ndarray | Array | Sequence["ArrayLike"]
# A NumPy array where the value is known, and a JAX array in compiled code.
Numbers: TypeAlias = np.ndarray | Array

# Within compiled code, which is written for one trajectory.
State: TypeAlias = Float[Array, " d"]
Control: TypeAlias = Float[Array, " m"]
Scalar: TypeAlias = Float[Array, ""]
Flag: TypeAlias = Bool[Array, ""]
Index: TypeAlias = Int[Array, ""] | int

# Outside it.
States: TypeAlias = Float[np.ndarray, "n d"]
Controls: TypeAlias = Float[np.ndarray, "n m"]
# A length, tolerance or noise level for each component of a state.
Levels: TypeAlias = Float[Numbers, " d"]
# The low and the high edge of each component.
Box: TypeAlias = tuple[Numbers, Numbers]
