"""Reads PTX text into functions and statements."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

_HEADER = re.compile(
    r"\.(?P<kind>entry|func)\s*(?P<results>\([^)]*\))?\s*(?P<name>[\w$]+)\s*"
    r"(?P<parameters>\([^)]*\))?(?P<limits>[^{;]*)(?P<end>[{;])"
)
_TOKEN = re.compile(r"[{}]|[\w$]+:(?!:)|[^\s;][^;]*;")
_VARIABLE = re.compile(
    r"\.(?P<space>shared|global|const|local|param)\s+(?:\.align\s+\d+\s+)?\.(?P<type>\w+)\s+"
    r"(?P<name>[\w$]+)(?:\[(?P<count>\d*)\])?(?:\s*=\s*\{?(?P<content>[^}]*)\}?)?$"
)
_REGISTERS = re.compile(r"\.reg\s*\.(\w+)\s+(.*)", re.DOTALL)
_INSTRUCTION = re.compile(r"(?:@(\S+)\s+)?([\w.:]+)\s*(.*)", re.DOTALL)
_OPERAND = re.compile(r"\s*(\{[^}]*\}|\([^)]*\)|[^,\s][^,]*?)\s*(?:,|$)")


@dataclass(frozen=True)
class Variable:
    space: str
    type: str
    name: str
    # Zero for dynamic shared memory.
    count: int
    content: str

    @property
    def size(self) -> int:
        return self.count * bits_of(self.type) // 8


@dataclass(frozen=True)
class Registers:
    type: str
    names: tuple[str, ...]


@dataclass(frozen=True)
class Label:
    name: str


@dataclass(frozen=True)
class Instruction:
    # Such as `ld.global.f32`.
    opcode: str
    operands: tuple[str, ...]
    guard: str | None


@dataclass(frozen=True)
class Block:
    statements: list[Variable | Registers | Label | Instruction | Block] = field(
        default_factory=list
    )

    def instructions(self) -> Iterator[Instruction]:
        for statement in self.statements:
            if isinstance(statement, Block):
                yield from statement.instructions()
            elif isinstance(statement, Instruction):
                yield statement


@dataclass(frozen=True)
class Function:
    name: str
    is_kernel: bool
    # The results come first.
    parameters: tuple[str, ...]
    parameter_bytes: tuple[int, ...]
    most_threads: int | None
    body: Block


@dataclass(frozen=True)
class Module:
    architecture: int
    variables: list[Variable]
    functions: list[Function]


def bits_of(kind: str) -> int:
    if kind == "pred":
        return 8
    size = re.search(r"\d+", kind)
    return int(size[0] if size else 0) * (2 if kind.endswith("x2") else 1)


def items_of(operand: str) -> list[str]:
    """The items of a vector or an argument list. Any other operand is a single item."""
    return _OPERAND.findall(operand[1:-1]) if operand[0] in "{(" else [operand]


def parse(ptx: str) -> Module:
    target = re.search(r"\.target\s+sm_(\d+)", ptx)
    module, position = Module(int(target[1]) if target else 0, [], []), 0
    while header := _HEADER.search(ptx, position):
        between = (_VARIABLE.search(t.strip()) for t in ptx[position : header.start()].split(";"))
        module.variables.extend(_variable(found) for found in between if found)
        position = header.end()
        if header["end"] == "{":
            tokens = _TOKEN.finditer(ptx, position)
            body, position = _block(tokens)
            module.functions.append(_function(header, body))
    return module


def _function(header: re.Match[str], body: Block) -> Function:
    lists = (header["results"] or "") + (header["parameters"] or "")
    names = re.findall(r"([\w$]+)(?:\[\d+\])?\s*[,)]", lists)
    limit = re.search(r"\.(?:max|req)ntid\s+([\d, ]+)", header["limits"])
    most = math.prod(map(int, limit[1].split(","))) if limit else None
    types = re.findall(r"\.([bsuf]\d+)\b[^,)\[]*(?:\[(\d+)\])?", lists)
    sizes = tuple(bits_of(kind) // 8 * int(count or 1) for kind, count in types)
    return Function(header["name"], header["kind"] == "entry", tuple(names), sizes, most, body)


def _block(tokens: Iterator[re.Match[str]]) -> tuple[Block, int]:
    """Parse up to the closing brace. Also return the position after it."""
    block = Block()
    for token in tokens:
        text = token[0].removesuffix(";").strip()
        if text == "}":
            return block, token.end()
        if text == "{":
            block.statements.append(_block(tokens)[0])
        elif not text.startswith(".pragma"):
            block.statements.append(_statement(text))
    raise ValueError("the PTX ends inside a function")


def _statement(text: str) -> Variable | Registers | Label | Instruction:
    if text.endswith(":"):
        return Label(text[:-1])
    if found := _VARIABLE.match(text):
        return _variable(found)
    if found := _REGISTERS.match(text):
        return Registers(found[1], tuple(_OPERAND.findall(found[2])))
    if found := _INSTRUCTION.match(text):
        return Instruction(found[2], tuple(_OPERAND.findall(found[3])), found[1])
    raise ValueError(f"the PTX has the statement {text!r}")


def _variable(found: re.Match[str]) -> Variable:
    count = 1 if found["count"] is None else int(found["count"] or 0)
    return Variable(found["space"], found["type"], found["name"], count, found["content"] or "")
