"""Times the exports of DistilBERT and DistilGPT-2 through their loaders, beside onnxruntime.

FOLDER has what `export_text_models.py` wrote, and the output of `assess NAME.onnx --out=NAME` for
both models. It needs TVM's runtime, numpy and onnxruntime, and not the harness.
"""

import argparse
import json
import multiprocessing
import os
import runpy
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

Run = Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]
ENGINES = ("loader", "onnxruntime")
TOKENS, SENTENCE_ROUNDS, GENERATIONS = 300, 15, 5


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


def generate(engine: str, folder: Path, prompt: list[int], threads: int) -> tuple:
    """The tokens, the seconds, and the most by which the process grew after loading."""
    run = open_engine(engine, folder / "distilgpt2", threads)
    names = [f"{layer}.{kind}" for layer in range(6) for kind in ("key", "value")]
    past = {f"past.{name}": np.zeros((1, 12, 0, 64), "float32") for name in names}
    tokens, ids = list(prompt), np.array([prompt])
    memory, started = [resident_mib()], time.perf_counter()
    for _ in range(TOKENS):
        outputs = run({"input_ids": ids, "attention_mask": np.ones((1, len(tokens)), int), **past})
        past = {f"past.{name}": outputs[f"present.{name}"] for name in names}
        ids = outputs["logits"][:, -1:].argmax(-1)
        tokens.append(ids.item())
        memory.append(resident_mib())
    return tuple(tokens), time.perf_counter() - started, max(memory) - memory[0]


def compare_generations(folder: Path, prompt: list[int], threads: int) -> None:
    """Each generation has a process of its own, so that its memory can be read."""
    jobs = [(engine, folder, prompt, threads) for engine in ENGINES * GENERATIONS]
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        tokens, seconds, growth = zip(*pool.starmap(generate, jobs, chunksize=1), strict=True)
    print("The tokens are the same." if len(set(tokens)) == 1 else "The tokens DIFFER.")
    for place, engine in enumerate(ENGINES):
        took, grew = (statistics.median(each[place::2]) for each in (seconds, growth))
        print(f"{engine}: {TOKENS} tokens in {took:.2f} s, growing by {grew:.0f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    tokens = json.loads((arguments.folder / "tokens.json").read_text())
    classify(arguments.folder, tokens["sentences"], arguments.threads)
    compare_generations(arguments.folder, tokens["prompt"], arguments.threads)
