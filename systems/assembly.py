"""Turning a formula into SIMD machine code, with the LLVM that Numba brings."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core.cgutils import for_range, global_constant, make_bytearray
from numba.core.compiler_lock import global_compiler_lock

from dynflow.systems.elementary import ELEMENTARY
from dynflow.systems.instructions import DOUBLE, INSTRUCTIONS, LANES, WORD
from dynflow.systems.symbols import Graph, Symbol
from dynflow.systems.tracing import Formula, operations

INPUTS = ("time", "state", "parameter")
MOST_INLINED = 16  # uses of one elementary function
# Numbers of operations: beyond the first, registers run short; beyond the second, the optimiser's
# time, which grows faster than the formula, is not repaid.
SHORT, LONG = 200, 3000


def emit(
    build: ir.IRBuilder,
    formula: Formula,
    vector: ir.VectorType,
    read: Callable[[str, int], ir.Value],
    write: Callable[[int, ir.Value], Any],
) -> None:
    values: dict[int, ir.Value] = {}
    ordered = operations(formula)
    uses = Counter(x.name for x in ordered)
    rows: dict[int, list[int]] = {}

    def value(x: Symbol | float) -> ir.Value:
        if not isinstance(x, Symbol):
            return vector([x] * vector.count)
        return read(x.name, x.operands[0]) if x.name in INPUTS else values[x.index]

    for row, x in enumerate(formula):
        if isinstance(x, Symbol):
            rows.setdefault(x.index, []).append(row)
        else:
            write(row, value(x))
    for x in ordered:
        if x.name in ELEMENTARY:
            function = elementary(build.module, x, vector, uses[x.name] <= MOST_INLINED)
            values[x.index] = build.call(function, [value(y) for y in x.operands])
        elif x.name == "lookup":
            values[x.index] = look_up(build, x.operands[0], value(x.operands[1]))
        elif x.name not in INPUTS:
            values[x.index] = INSTRUCTIONS[x.name](build, *map(value, x.operands))
        for row in rows.get(x.index, ()):
            write(row, value(x))


def look_up(build: ir.IRBuilder, table: bytes, index: ir.Value) -> ir.Value:
    name, result = f"table_{sha256(table).hexdigest()}", index
    if name not in build.module.globals:
        global_constant(build.module, name, make_bytearray(table))
    start = build.bitcast(build.module.globals[name], DOUBLE.as_pointer())
    for lane in map(WORD, range(index.type.count)):
        address = build.gep(start, [build.fptosi(build.extract_element(index, lane), WORD)])
        result = build.insert_element(result, build.load(address, align=1), lane)
    return result


def elementary(module: ir.Module, use: Symbol, vector: ir.VectorType, inline: bool) -> ir.Function:
    name, arity = f"vector_{use.name}", len(use.operands)
    if name not in module.globals:
        function = ir.Function(module, ir.FunctionType(vector, [vector] * arity), name)
        function.linkage = "internal"
        function.attributes.add("alwaysinline" if inline else "noinline")
        build = ir.IRBuilder(function.append_basic_block())
        formula = [ELEMENTARY[use.name](*Graph().inputs("state", arity))]
        emit(build, formula, vector, lambda _, k: function.args[k], lambda _, x: build.ret(x))
    return module.globals[name]


def assemble(formula: Formula) -> tuple[int, Any]:
    """The address of the formula's kernel, and the object that keeps it in memory."""
    length = len(operations(formula))
    width = 8 if length < SHORT else 4
    vector, module = ir.VectorType(DOUBLE, width), ir.Module()
    signature = ir.FunctionType(ir.VoidType(), [vector.as_pointer()] * 4)
    kernel = ir.Function(module, signature, "kernel")
    arguments = dict(zip((*INPUTS, "result"), kernel.args, strict=True))
    build = ir.IRBuilder(kernel.append_basic_block())
    with for_range(build, WORD(LANES // width)) as loop:
        starts = {name: build.gep(start, [loop.index]) for name, start in arguments.items()}

        def address(name: str, row: int) -> ir.Value:
            return build.gep(starts[name], [WORD(row * LANES // width)])

        emit(
            build,
            formula,
            vector,
            lambda name, row: build.load(address(name, row), align=8),
            lambda row, x: build.store(x, address("result", row), align=8),
        )
    build.ret_void()
    return machine_code(str(module), optimise=length < LONG)


@lru_cache(maxsize=32)
@global_compiler_lock
def machine_code(text: str, optimise: bool) -> tuple[int, Any]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=2 if optimise else 0,
        jit=True,
    )
    module, passes = llvm.parse_assembly(text), llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_instruction_combine_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    engine = llvm.create_mcjit_compiler(module, machine)
    engine.finalize_object()
    return engine.get_function_address("kernel"), engine
