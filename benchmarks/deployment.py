"""Times the exports of DistilBERT and DistilGPT-2 through their loaders, beside onnxruntime.

FOLDER has what `export_text_models.py` wrote, and the output of `assess NAME.onnx --out=NAME` for
both models. It needs TVM's runtime, numpy and onnxruntime, and not the harness.
"""

import argparse
import ctypes
import json
import multiprocessing
import os
import runpy
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnxruntime

Run = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]
ENGINES = ("loader", "onnxruntime")
TOKENS, SENTENCE_ROUNDS, GENERATIONS = 300, 15, 3


def open_engine(engine: str, model: Path, threads: int) -> Run:
    if engine == "loader":
        return runpy.run_path(str(model / "loader.py"))["load"](threads=threads).run
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Its idle threads would otherwise take a core from the other engine's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.with_suffix(".onnx"), options)
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def classify(folder: Path, sentences: list[list[int]], threads: int) -> None:
    """The sentences take turns, so the sizes change on every call."""
    runs = [open_engine(engine, folder / "distilbert", threads) for engine in ENGINES]
    feeds = [
        {"input_ids": np.array([s]), "attention_mask": np.ones((1, len(s)), int)} for s in sentences
    ]
    seconds = np.zeros((SENTENCE_ROUNDS, len(runs), len(feeds)))
    for turn, engine, sentence in np.ndindex(seconds.shape):
        started = time.perf_counter()
        runs[engine](feeds[sentence])
        seconds[turn, engine, sentence] = time.perf_counter() - started
    for feed, ours, theirs in zip(feeds, *np.median(seconds, 0), strict=True):
        error = np.abs(np.subtract(*(run(feed)["logits"] for run in runs))).max()
        times = f"{ours * 1e3:6.1f} ms, {ours / theirs:.2f}× onnxruntime's time"
        print(f"{feed['input_ids'].size:3} tokens: {times}, largest error {error:.1e}")


def resident_mib() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def generate(run: Run, prompt: list[int]) -> Iterator[int]:
    names = [f"{layer}.{kind}" for layer in range(6) for kind in ("key", "value")]
    past = {f"past.{name}": np.zeros((1, 12, 0, 64), "float32") for name in names}
    ids = np.array([prompt])
    for total in range(len(prompt), len(prompt) + TOKENS):
        outputs = run({"input_ids": ids, "attention_mask": np.ones((1, total), int), **past})
        past = {f"past.{name}": outputs[f"present.{name}"] for name in names}
        ids = outputs["logits"][:, -1:].argmax(-1)
        yield ids.item()


def time_generation(folder: Path, prompt: list[int], threads: int) -> None:
    """The engines take turns at each token, so that a change of load affects both."""
    runs = [open_engine(engine, folder / "distilgpt2", threads) for engine in ENGINES]
    for _ in range(GENERATIONS):
        generators = [generate(run, prompt) for run in runs]
        seconds, tokens = np.zeros(len(runs)), np.zeros((TOKENS, len(runs)), int)
        for step, engine in np.ndindex(tokens.shape):
            started = time.perf_counter()
            tokens[step, engine] = next(generators[engine])
            seconds[engine] += time.perf_counter() - started
        times = f"{seconds[0]:.2f} s, {seconds[0] / seconds[1]:.2f}× onnxruntime's time"
        print(f"{np.equal(*tokens.T).sum()} of {TOKENS} tokens are the same: {times}")


def print_growth(engine: str, folder: Path, prompt: list[int], threads: int) -> None:
    run = open_engine(engine, folder / "distilgpt2", threads)
    # Memory that loading has left free would hide that much growth.
    ctypes.CDLL(None).malloc_trim(0)
    loaded = resident_mib()
    most = max(resident_mib() for _ in generate(run, prompt))
    print(f"{engine} has {loaded:.0f} MiB once loaded, and grows by {most - loaded:.0f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    tokens = json.loads((arguments.folder / "tokens.json").read_text())
    classify(arguments.folder, tokens["sentences"], arguments.threads)
    how = (arguments.folder, tokens["prompt"], arguments.threads)
    time_generation(*how)
    for engine in ENGINES:
        process = multiprocessing.get_context("spawn").Process(
            target=print_growth, args=(engine, *how)
        )
        process.start()
        process.join()
