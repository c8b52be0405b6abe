"""Times many tiles for each product of some ONNX models, on this machine's GPU.

It writes the table that `tiles.py` reads. Each product runs twenty times in one CUDA graph, so its
time includes the adding up of a split, but no launch from the host.
"""

import argparse
import csv
import ctypes
import multiprocessing
import random
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import astuple, fields
from pathlib import Path
from unittest import mock

from tvm_harness.in_tvm.backends.cuda_runtime import set_up_cuda

set_up_cuda()

# ruff: noqa: E402 (TVM finds CUDA's runtime only if that is loaded first)

import numpy as np
import onnx
import tvm
from tvm.relax.frontend.onnx import from_onnx

from tvm_harness.in_tvm.backends.device_code import compile_with
from tvm_harness.in_tvm.compiler.exporting import export
from tvm_harness.in_tvm.compiler.pipeline import optimise
from tvm_harness.in_tvm.compiler.scheduled_kernels import compile_module
from tvm_harness.in_tvm.compiler.tracing import Trace
from tvm_harness.in_tvm.fast.cuda import lowering
from tvm_harness.in_tvm.fast.cuda.hardware import gpu_of
from tvm_harness.in_tvm.fast.cuda.overlap import overlap_launches
from tvm_harness.in_tvm.fast.cuda.schedules import CUDA_RULES
from tvm_harness.in_tvm.fast.cuda.sums import Product, add_up, staged_sums
from tvm_harness.in_tvm.fast.cuda.tile_times import ranked_tiles
from tvm_harness.in_tvm.fast.cuda.tiles import BlockTile, ProductSizes
from tvm_harness.wire.backends import CUDA
from tvm_harness.wire.build_spec import Linking, Nvcc, PassCall, Pipeline
from tvm_harness.wire.nvcc_search import find_nvcc

REPEATS = 20
# The workers inherit these, since a product cannot be pickled.
products: dict[ProductSizes, Product] = {}


def collect_products(file: Path, target: tvm.target.Target) -> None:
    choose = lowering.tile_for

    def note(product: Product, sizes: ProductSizes, *rest: object) -> BlockTile:
        products.setdefault(sizes, product)
        return choose(product, sizes, *rest)

    passes = (PassCall("DecomposeOpsForInference"), *CUDA.fast_rewrites)
    with mock.patch.object(lowering, "tile_for", note):
        optimise(
            from_onnx(onnx.load(file)), Pipeline(passes, Path()), target, Trace(lambda _: None)
        )


def tiles_to_try(sizes: ProductSizes, target: tvm.target.Target, count: int) -> list[BlockTile]:
    """The model's first choices, and a sample of those that follow them."""
    ranked = ranked_tiles(sizes, gpu_of(target))
    first, rest = ranked[: count // 4], ranked[count // 4 : 6 * count]
    random.Random(str(sizes)).shuffle(rest)
    return [*first, *rest][:count]


def operands_of(product: Product) -> list[list[int]]:
    return [list(map(int, each.source.ty.shape.values)) for each in (product.left, product.right)]


def build(sizes: ProductSizes, tiles: list[BlockTile], arch: str, library: Path) -> None:
    product = products[sizes]
    target = tvm.target.Target({"kind": "cuda", "arch": arch}, host="llvm")
    kernels = {}
    for number, tile in enumerate(tiles):
        operands = [tvm.te.placeholder(shape, product.dtype) for shape in operands_of(product)]
        result = staged_sums(product, sizes, tile, *operands)
        kernels[f"product{number}"] = [*operands, result]
        if tile.split > 1:
            parts = tvm.te.placeholder(result.shape, result.dtype)
            kernels[f"add_up{tile.split}"] = [parts, add_up(parts, product.dtype)]
    module = tvm.IRModule(
        {
            name: tvm.te.create_prim_func(tensors, "int64").with_attr("global_symbol", name)
            for name, tensors in kernels.items()
        }
    )
    module = overlap_launches(CUDA_RULES(module, target), target)
    nvcc = Nvcc(str(find_nvcc()), has_fast_math=False, keeps_ptx=False)
    compile_with(nvcc, target)
    export(compile_module(module, target), target, library, Linking(("g++",), nvcc))


def microseconds_of(run: Callable[[], None], stream: ctypes.c_void_p) -> float:
    cuda = ctypes.CDLL("libcudart.so.13")
    graph, executable = ctypes.c_void_p(), ctypes.c_void_p()
    assert cuda.cudaStreamBeginCapture(stream, 2) == 0
    for _ in range(REPEATS):
        run()
    assert cuda.cudaStreamEndCapture(stream, ctypes.byref(graph)) == 0
    assert cuda.cudaGraphInstantiate(ctypes.byref(executable), graph, ctypes.c_ulonglong(0)) == 0
    times = []
    for _ in range(5):
        start = time.perf_counter()
        cuda.cudaGraphLaunch(executable, stream)
        assert cuda.cudaStreamSynchronize(stream) == 0
        times.append(time.perf_counter() - start)
    cuda.cudaGraphExecDestroy(executable)
    cuda.cudaGraphDestroy(graph)
    return round(min(times) / REPEATS * 1e6, 2)


def measure(
    product: Product, tiles: list[BlockTile], file: Path, stream: ctypes.c_void_p
) -> list[float]:
    """Every tile must give the same results as the first."""
    library, gpu = tvm.runtime.load_module(str(file)), tvm.cuda(0)
    generator = np.random.default_rng(0)
    arrays = (generator.standard_normal(shape, "float32") for shape in operands_of(product))
    operands = [tvm.runtime.tensor(array.astype(product.dtype), gpu) for array in arrays]
    shape = list(map(int, product.sizes))
    times, first = [], None
    for number, tile in enumerate(tiles):
        result = tvm.runtime.empty(shape, product.dtype, gpu)
        calls = [(library[f"product{number}"], [*operands, result])]
        if tile.split > 1:
            parts = tvm.runtime.empty([tile.split, *shape], product.sum_dtype, gpu)
            calls = [
                (calls[0][0], [*operands, parts]),
                (library[f"add_up{tile.split}"], [parts, result]),
            ]

        def run(calls: list[tuple[Callable[..., None], list[object]]] = calls) -> None:
            for kernel, arguments in calls:
                kernel(*arguments)

        run()
        times.append(microseconds_of(run, stream))
        sample = result.numpy().ravel()[::97].astype("float32")
        first = sample if first is None else first
        assert np.abs(sample - first).max() <= 2e-3 * np.abs(first).max(), tile
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("--tiles", type=int, default=24, help="how many to try for each product")
    options = parser.parse_args()
    target = tvm.target.Target({"kind": "cuda", "arch": options.arch}, host="llvm")
    for file in options.models:
        collect_products(file, target)
    forking = multiprocessing.get_context("fork")
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(mp_context=forking) as pool,
        options.table.open("w", buffering=1, newline="") as output,
    ):
        jobs = {}
        for number, sizes in enumerate(products):
            tiles = tiles_to_try(sizes, target, options.tiles)
            library = Path(folder, f"{number}.so")
            jobs[pool.submit(build, sizes, tiles, options.arch, library)] = (sizes, tiles, library)
        stream = tvm.cuda(0).create_raw_stream()
        tvm.cuda(0).set_raw_stream(stream)
        table = csv.writer(output, lineterminator="\n")
        tile_names = (f"tile_{field.name}" for field in fields(BlockTile))
        table.writerow(
            [
                "product",
                *(field.name for field in fields(ProductSizes)),
                *tile_names,
                "microseconds",
            ]
        )
        for job in as_completed(jobs):
            sizes, tiles, library = jobs[job]
            try:
                job.result()
                times = measure(products[sizes], tiles, library, ctypes.c_void_p(stream))
            except (AssertionError, RuntimeError) as error:
                print(sizes, repr(error)[-300:], flush=True)
                continue
            for tile, microseconds in zip(tiles, times, strict=True):
                table.writerow(
                    [library.stem, *map(int, astuple(sizes)), *astuple(tile), microseconds]
                )


if __name__ == "__main__":
    main()
