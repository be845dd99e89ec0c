"""Standard normal numbers, from a generator of its own in each lane."""

import math
from functools import cache
from typing import Any

import numpy as np

from dynflow.systems.assembly import assemble
from dynflow.systems.elementary import normal_log, polynomial
from dynflow.systems.instructions import LANES
from dynflow.systems.lanes import Rows, call
from dynflow.systems.stepping import compiled
from dynflow.systems.tracing import trace


def box_muller(t: Any, integers: Any, p: Any) -> Any:
    """Two normal numbers from two signed 32-bit integers. They are right to 1e-5, out to 6.7."""
    radius = np.sqrt(-2 * normal_log(integers[0] * 2.0**-32 + (0.5 + 2.0**-33), terms=5))
    half = integers[1] * (math.pi * 2.0**-32)  # Half the angle needs only short series.
    series = [(-1) ** (k // 2) / math.factorial(k) for k in range(12)]
    cos, sin = polynomial(half * half, series[::2]), half * polynomial(half * half, series[1::2])
    return radius * (1 - 2 * sin * sin), radius * (2 * sin * cos)


@cache
def compile_box_muller() -> tuple[int, Any]:
    return assemble(trace(box_muller, (2,), list, 0, limit=100))


@compiled
def draw(kernel: int, streams: np.ndarray, normals: Rows, count: int) -> None:
    """Fill `count` rows, rounded up to even, by SFC64 and the compiled `box_muller`."""
    for row in range(0, count, 2):
        for lane in range(LANES):
            a, b, c = streams[lane], streams[LANES + lane], streams[2 * LANES + lane]
            word = a + b + streams[3 * LANES + lane]
            streams[lane] = b ^ (b >> np.uint64(11))
            streams[LANES + lane] = c + (c << np.uint64(3))
            streams[2 * LANES + lane] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + word
            streams[3 * LANES + lane] += np.uint64(1)
            normals[row, lane] = np.int32(word >> np.uint64(32))
            normals[row + 1, lane] = np.int32(word)
    for row in range(0, count, 2):
        # In place, which is safe because both results need both integers.
        call(kernel, normals, normals + row, normals, normals + row)
