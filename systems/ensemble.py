"""Compiling a system, and solving many of its trajectories on a pool of threads."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from dynflow.core.errors import DynflowError
from dynflow.systems import gaussian, ode, sde, stiff
from dynflow.systems.functions import place
from dynflow.systems.instructions import LANES
from dynflow.systems.kernels import Arguments, compile_kernel, try_out
from dynflow.systems.stepping import STIFF, Batch, Block, Problem, integrator
from dynflow.systems.system import System
from dynflow.systems.tracing import Formula, may_pulse, reads, switching_times

LARGEST_STIFF = 1500  # Each thread holds LANES dense Jacobians: 576 MB at this size.


class Solver:
    """A compiled system, with the times at which it is wanted."""

    def __init__(
        self,
        system: System,
        arguments: Arguments,
        examples: tuple[np.ndarray, np.ndarray],
        times: np.ndarray,
        dt: float,
        tolerance: float,
    ) -> None:
        """`examples` are some starts and their varied parameters, to try the functions on."""
        size = math.prod(arguments.shape)
        example = try_out("drift", system.drift, arguments, *examples)
        if example.values.size != size:
            raise DynflowError(
                f"the drift at {place(system.drift)} returns {example.values.size} numbers, but "
                f"the state has {size}: return one rate for each"
            )
        self.kernels = [compile_kernel("drift", system.drift, arguments, example)]
        self.noise = self.compile_noise(system, arguments, examples) if system.diffusion else None

        formulas = [kernel.formula for kernel in self.kernels]
        switches = [t for formula in formulas for t in switching_times(formula or [])]
        stops = np.union1d(times, [t for t in switches if 0 < t < times[-1]])
        slots = np.full(len(stops), -1)
        slots[np.searchsorted(stops, times)] = np.arange(len(times))
        # A long step could pass over a pulse in the forcing.
        pulsed = any(formula is None or may_pulse(formula) for formula in formulas)
        self.problem = Problem(
            drift=self.kernels[0].address,
            size=size,
            dt=dt,
            tolerance=tolerance,
            longest_step=dt if pulsed or self.noise else math.inf,
            most_steps=max(2e4, 5e5 / size),
            patience=1e4 * max(1.0, 1e-7 / tolerance) ** 0.25,
            stops=stops,
            slots=slots,
            cancelled=np.zeros(1, bool),
        )

    def compile_noise(self, system: System, arguments: Arguments, examples: Any) -> sde.Noise:
        size = math.prod(arguments.shape)
        example = try_out("diffusion", system.diffusion, arguments, *examples)
        if example.shape in ((), (size,), arguments.shape):
            sources, rows, columns = size, np.arange(size), np.arange(size)
        elif len(example.shape) == 2 and example.shape[0] == size and example.shape[1]:
            sources = example.shape[1]
            rows, columns = np.divmod(np.arange(size * sources), sources)
        else:
            raise DynflowError(
                f"the diffusion at {place(system.diffusion)} returns shape {example.shape}: return "
                f"one number, {size} numbers or a matrix of shape ({size}, sources of noise)"
            )
        entries = np.arange(len(rows)) % example.values.size  # one number serves them all
        kernel = compile_kernel("diffusion", system.diffusion, arguments, example)
        groups = sources
        if kernel.formula is not None:
            formula = [kernel.formula[entry] for entry in entries]
            kept = np.array([not isinstance(x, float) or x != 0 for x in formula])
            kept[0] |= not kept.any()
            entries, rows = entries[kept], rows[kept]
            used, columns = np.unique(columns[kept], return_inverse=True)
            sources = len(used)
            groups = probe_groups([kernel.formula[entry] for entry in entries], rows, columns)
        self.kernels.append(kernel)
        correction = 0.5 if system.stratonovich and groups else None
        layout = entries, rows, columns, sources, kernel.size
        return sde.Noise(
            kernel.address, gaussian.compile_box_muller()[0], *layout, groups, correction
        )

    def solve_members(self, batch: Batch) -> int:
        def run(members: np.ndarray, work: Any, *method: Any) -> None:
            block = Block.empty(size, batch.parameters.shape[1], remembered=2 * size + 2)
            integrator(*method)(self.problem, batch._replace(members=members), block, work)

        size = self.problem.size
        if self.noise:
            run(batch.members, sde.Work.empty(size, self.noise), sde.platen)
        else:
            run(batch.members, ode.Work.empty(size, False), ode.dormand_prince, ode.interpolant)
        left = batch.members[batch.outcomes[batch.members] == STIFF]
        if len(left):
            if size > LARGEST_STIFF:
                raise DynflowError(
                    f"the system is stiff, and stiff states are limited to {LARGEST_STIFF} "
                    f"numbers, not {size}: use a coarser grid or a much smaller dt"
                )
            run(left, ode.Work.empty(size, implicit=True), stiff.rodas)
        return len(batch.members)

    def solve(self, batch: Batch, threads: int, report: Callable[[int], Any]) -> None:
        """Fill in the batch's values and outcomes, and report each part's size when done."""
        n = len(batch.members)
        share = LANES * min(math.ceil(n / (4 * threads * LANES)), 64)
        parts = [batch._replace(members=batch.members[k : k + share]) for k in range(0, n, share)]
        with ThreadPoolExecutor(threads) as pool:
            try:
                for done in pool.map(self.solve_members, parts):
                    report(done)
            except BaseException:  # such as Ctrl-C, which compiled code does not see
                self.problem.cancelled[0] = True
                raise


def probe_groups(formula: Formula, rows: np.ndarray, columns: np.ndarray) -> int:
    """See `sde.Noise.groups`."""
    if not reads(formula, "state"):
        return len(reads(formula, "time"))
    drivers: dict[int, set[int]] = {}
    for row, column in zip(rows, columns, strict=True):
        drivers.setdefault(row, set()).add(column)
    for entry, column in zip(formula, columns, strict=True):
        if any(drivers.get(row, set()) - {column} for row in reads([entry], "state")):
            return int(columns.max()) + 1
    return 1
