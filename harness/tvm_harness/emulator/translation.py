"""Translates a PTX module to C. Each PTX function becomes a C function that runs one thread."""

from __future__ import annotations

import itertools
import json
import re
from dataclasses import dataclass, field

from tvm_harness.emulator.images import Image, UnreadableImage
from tvm_harness.emulator.instructions import table
from tvm_harness.emulator.instructions.control import callee_of
from tvm_harness.emulator.operands import Scope, Unimplemented, c_name, held_as
from tvm_harness.emulator.syntax import (
    Block,
    Function,
    Instruction,
    Label,
    Registers,
    Variable,
    parse,
)

_SPACES = {"shared": "SHARED", "local": "LOCAL", "const": "CONSTANT", "global": "GLOBAL"}
_MAX_THREADS, _SLOTS = 1024, 256
# In a function with more instructions, inlined bounds checks cost more to compile than they save.
_MAX_INLINED_LENGTH = 400
_NEEDS_SUBNORMALS = re.compile(
    r"call|.*(f64|bf16)|(?!(ld|st|mov|selp|copysign)\.|cvt(\.rn)?(\.[fsu]\d+){2}$|.*\.ftz).*f32"
)
_SUMS_AND_PRODUCTS = ("add.", "sub.", "mul.", "fma.")


@dataclass
class _DriverRequirements:
    """What a function needs from the driver, including through the functions that it calls."""

    # The C code that describes each variable.
    variables: set[str] = field(default_factory=set)
    callees: set[str] = field(default_factory=set)
    waits: bool = False


def translate(image: Image) -> str:
    module = parse(image.ptx)
    names = {function.name for function in module.functions}
    parts = ['#include "ptx.h"', *(f"static {_signature(name)};" for name in sorted(names))]
    parts += [_content(variable) for variable in module.variables if variable.space != "shared"]
    needs: dict[str, _DriverRequirements] = {}
    # Kernels never run concurrently, so they can share the slots that module variables leave free.
    first_free = len(module.variables) + 1
    for function in sorted(module.functions, key=lambda each: each.is_kernel):
        writer = _FunctionWriter(function, module.variables, names, first_free)
        parts.append(writer.code())
        needs[function.name] = writer.needs
        first_free = first_free if function.is_kernel else next(writer.slots)
    kernels = [
        _kernel(function, needs, image.registers.get(function.name, 0), module.architecture)
        for function in module.functions
        if function.is_kernel
    ]
    return "\n".join([*parts, "const Kernel kernels[] = {", *kernels, "{0}};\n"])


def _signature(name: str) -> str:
    return f"void {c_name(name)}(const Thread *restrict thread, void **parameters)"


def _content(variable: Variable) -> str:
    items = (
        Scope().read(i.strip(), variable.type) for i in variable.content.split(",") if i.strip()
    )
    name, count = c_name(variable.name), max(variable.count, 1)
    try:
        values = ", ".join(items)
    except Unimplemented:
        raise UnreadableImage(f"the variable {variable.name} holds addresses") from None
    return f"static _Alignas(16) {held_as(variable.type)} {name}[{count}] = {{{values or 0}}};"


def _kernel(
    function: Function, needs: dict[str, _DriverRequirements], registers: int, arch: int
) -> str:
    reached = [function.name]
    for name in reached:
        reached += sorted(needs[name].callees - set(reached))
    variables = sorted({variable for name in reached for variable in needs[name].variables})
    waits = any(needs[name].waits for name in reached)
    threads = min(function.most_threads or _MAX_THREADS, _MAX_THREADS)
    numbers = f"{int(waits)}, {int(_only_flushes(function))}, {threads}, {registers}, {arch}"
    listed = f"(const Variable[]){{{', '.join([*variables, '{0}'])}}}"
    sizes = f"(const u32[]){{{', '.join(map(str, (*function.parameter_bytes, 0)))}}}"
    return f'{{"{function.name}", {c_name(function.name)}, {numbers}, {listed}, {sizes}}},'


def _only_flushes(function: Function) -> bool:
    """Whether a kernel's arithmetic flushes all subnormals, as most kernels do under fast math."""
    opcodes = {instruction.opcode for instruction in function.body.instructions()}
    return function.is_kernel and not any(map(_NEEDS_SUBNORMALS.match, opcodes))


class _FunctionWriter:
    def __init__(
        self, function: Function, shared: list[Variable], callable_: set[str], first_slot: int
    ) -> None:
        self.needs, self.slots = _DriverRequirements(), itertools.count(first_slot)
        self._function, self._of_the_module, self._callable = function, shared, callable_
        self._sites, self._only_flushes = 0, _only_flushes(function)
        # Loads and stores of shared memory, since the last barrier.
        self._unordered: set[str] = set()

    def code(self) -> str:
        given = enumerate(self._function.parameters)
        scope = Scope(parameters={name: f"(char *)parameters[{place}]" for place, name in given})
        described = {}
        for slot, variable in enumerate(self._of_the_module, 1):
            described[variable.name] = _declare(variable, slot, scope)
        body = self._block(self._function.body, scope)
        self.needs.variables |= {described[name] for name in scope.used}
        if self._sites > _MAX_INLINED_LENGTH:
            body = body.replace("load_global(", "emulator_load(GLOBAL, ")
        return f"static {_signature(self._function.name)} {{\nu8 carry = 0;\n{body}\n}}"

    def _block(self, block: Block, outer: Scope) -> str:
        scope, lines, arrays = Scope(outer), [], []
        for statement in block.statements:
            if isinstance(statement, Registers):
                names = (
                    name[: name.index("<") + 1] if "<" in name else name for name in statement.names
                )
                scope.registers |= dict.fromkeys(names, statement.type)
            elif isinstance(statement, Variable) and statement.space == "param":
                scope.parameters[statement.name] = c_name(statement.name)
                arrays.append(f"_Alignas(16) char {c_name(statement.name)}[{statement.size}];")
            elif isinstance(statement, Variable):
                self.needs.variables.add(_declare(statement, next(self.slots), scope))
            elif isinstance(statement, Label):
                lines.append(f"{c_name(statement.name)}:;")
            elif isinstance(statement, Block):
                lines.append(self._block(statement, scope))
            else:
                lines.append(self._instruction(statement, scope))
        labels = (each.name for each in block.statements if isinstance(each, Label))
        head = "".join(f"__label__ {c_name(name)};" for name in labels)
        return "\n".join(["{", head, scope.declarations(), *arrays, *lines, "}"])

    def _instruction(self, instruction: Instruction, scope: Scope) -> str:
        self._sites += 1
        guard = f"if ({scope.read(instruction.guard, 'pred')}) " if instruction.guard else ""
        name = instruction.opcode
        try:
            if name.startswith("call"):
                name = f"call {(callee := callee_of(instruction.operands))}"
                if callee not in self._callable:
                    raise Unimplemented
                self.needs.callees.add(callee)
            if name == "exit" and not self._function.is_kernel:
                raise Unimplemented
            code, waits = table.translate(instruction, scope, self._sites)
        except Unimplemented:
            # The error is raised only if a kernel reaches this instruction.
            return f"{guard}emulator_lacks({json.dumps(name)});"
        self.needs.waits |= waits
        if self._only_flushes and name.startswith(_SUMS_AND_PRODUCTS):
            code = code.replace("flushed(", "flushed_by_the_cpu(")
        return f"{self._keeping_step(instruction.opcode)}{guard}{{{code}}}"

    def _keeping_step(self, opcode: str) -> str:
        """Keep a warp in lockstep: all lanes finish loading shared memory before any stores, and
        the reverse.
        """
        name, *modifiers = opcode.split(".")
        if name in ("bar", "barrier"):
            self._unordered.clear()
        if name not in ("ld", "st") or not any(word.startswith("shared") for word in modifiers):
            return ""
        self._unordered.add(name)
        if len(self._unordered) == 1:
            return ""
        self.needs.waits = True
        return f"emulator_keep_step({self._sites});"


def _declare(variable: Variable, slot: int, scope: Scope) -> str:
    if slot >= _SLOTS:
        raise UnreadableImage(f"a kernel has more than {_SLOTS - 1} variables")
    scope.variables[variable.name] = f"VARIABLE_START({slot})"
    content = c_name(variable.name) if variable.space in ("const", "global") else "0"
    return f'{{"{variable.name}", {_SPACES[variable.space]}, {slot}, {variable.size}, {content}}}'
