"""Times as files write them: CF units, text, or parts in several columns."""

from typing import Any

import numpy as np


def as_times(values: np.ndarray, attrs: dict[Any, Any], name: str) -> tuple[np.ndarray, dict]:
    return values, attrs
