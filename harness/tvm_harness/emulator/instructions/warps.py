"""Instructions that the lanes of a warp execute together, including those for tensor cores."""

from tvm_harness.emulator.instructions.operation import Operation, Translator
from tvm_harness.emulator.operands import Unimplemented
from tvm_harness.emulator.syntax import items_of

_ELEMENTS = ("f16", "bf16", "f32", "s8", "u8", "s32")


def meet(op: Operation, mask: str, sent: str = "0") -> str:
    op.waits = True
    return f"Meeting met = emulator_meet({op.site}, {mask}, (u32[]){{{sent}}}, 1);"


def _active_mask(op: Operation) -> str:
    return meet(op, "0") + op.write("b32", "met.lanes")


def _vote(op: Operation) -> str:
    results = {"ballot": "t", "any": "t != 0", "all": "t == met.lanes"}
    result = op.choose(results | {"uni": "t == 0 || t == met.lanes"})
    if not op.take("sync"):
        raise Unimplemented
    code = meet(op, op.read(2, "b32"), op.read(1, "pred"))
    return f"{code}u32 t = ballot(met);{op.write(op.type, result)}"


def _shuffle(op: Operation) -> str:
    mode = op.choose({"up": "u", "down": "d", "bfly": "b", "idx": "i"})
    if not op.take("sync"):
        raise Unimplemented
    value, _, is_valid = (name.strip() for name in op.operands[0].partition("|"))
    return (
        op.sources(*["b32"] * 4)
        + meet(op, "d", "a")
        + f"int t = source_lane(thread->laneid, '{mode}', b, c);"
        + op.scope.write(value, "b32", "t < 0 ? a : met.sent[t][0]")
        + op.scope.write(is_valid or "_", "pred", "t >= 0")
    )


def _matrices(op: Operation) -> str:
    op.ignore(("sync", "aligned"))
    if not op.take("m16n16k16") or not set(op.types) <= set(_ELEMENTS):
        raise Unimplemented
    return op.choose({"load": _load_tile, "store": _store_tile, "mma": _multiply})(op)


def _load_tile(op: Operation) -> str:
    return f"u32 t[8];{_move_tile(op, 1)}{_scattered(op)}"


def _store_tile(op: Operation) -> str:
    return f"u32 t[] = {_gathered(op, 1)};{_move_tile(op, 0)}"


def _move_tile(op: Operation, place: int) -> str:
    """The whole warp executes it together, so each lane sees what the others have stored."""
    op.take("a", "b", "c", "d")
    by_rows, words = op.choose({"row": 1, "col": 0}), len(items_of(op.operands[1 - place]))
    stride = op.read(2, "u32") if len(op.operands) > 2 else "16"
    where = f"{op.space()}, {op.address(place)}, {stride}, {by_rows}"
    move = f"emulator_move_fragment({where}, {op.type.upper()}, {words}, {1 - place}, t);"
    return f"{{{meet(op, '~0u')}}}{move}{{{meet(op, '~0u')}}}"


def _multiply(op: Operation) -> str:
    op.ignore(("row", "col"))
    op.waits = True
    # The instruction omits the factors' type if it is f16.
    result, factor, added = op.types[0], op.types[1] if op.types[2:] else "f16", op.type
    factors = f"{factor.upper()}, {len(items_of(op.operands[1]))}, (u32[]){_gathered(op, 1, 2)}"
    sums = f"{added.upper()}, (u32[]){_gathered(op, 3)}, {result.upper()}, t"
    return f"u32 t[8];emulator_multiply({op.site}, {factors}, {sums});{_scattered(op)}"


def _gathered(op: Operation, *places: int) -> str:
    names = (name for place in places for name in items_of(op.operands[place]))
    return f"{{{', '.join(op.scope.read(name, 'b32') for name in names)}}}"


def _scattered(op: Operation) -> str:
    names = items_of(op.operands[0])
    return "".join(op.scope.write(name, "b32", f"t[{i}]") for i, name in enumerate(names))


TRANSLATORS: dict[str, Translator] = {
    "activemask": _active_mask,
    "vote": _vote,
    "shfl": _shuffle,
    "wmma": _matrices,
}
