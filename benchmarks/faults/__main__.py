"""Plants faults in real networks, and counts how many of them the comparison detects.

Usage: python benchmarks/faults [--seeds=20] [--scratch=DIR] [--model=NAME ...]
"""

import argparse
import pickle
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from tabulate import tabulate

from collecting import MODELS, collect
from judging import RULES, Tally, judge


def one_model(name: str, scratch: Path, seeds: int) -> Tally:
    stored = scratch / f"{name}-{seeds}.pickle"
    if not stored.exists():
        stored.write_bytes(pickle.dumps(collect(name, scratch, seeds)))
    tally = judge(pickle.loads(stored.read_bytes()))
    print(name, *tally.remarks, sep="\n  ", flush=True)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--scratch", type=Path, help="keeps TVM's outputs for another run")
    parser.add_argument("--model", action="append", choices=list(MODELS))
    arguments = parser.parse_args()
    names = arguments.model or list(MODELS)
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor() as pool:
        scratch = (arguments.scratch or Path(folder)).absolute()
        how = ([scratch] * len(names), [arguments.seeds] * len(names))
        tallies = dict(zip(names, pool.map(one_model, names, *how), strict=True))
    rows = []
    for family in (*dict.fromkeys(MODELS[name] for name in names), "all"):
        chosen = [tally for name, tally in tallies.items() if family in (MODELS[name], "all")]
        counts = sum((tally.counts for tally in chosen), Counter[tuple[str, str]]())
        for what, total in (("caught", "faults"), ("false alarms", "builds")):
            whole = counts[total, ""]
            shares = [f"{counts[what, r]} ({counts[what, r] / max(whole, 1):.1%})" for r in RULES]
            rows.append([family, f"{what}, of {whole}", *shares])
    print(tabulate(rows, ["Models", "", *RULES], "github"))
    kinds = {kind for tally in tallies.values() for kind in tally.kinds}
    slight = sum(tally.counts["within rounding", ""] for tally in tallies.values())
    print(f"{len(kinds)} kinds of fault. {slight} more faults did no more than rounding does.")
    caught, missed = (
        sum(tally.counts["past TVM's rounding", rule] for tally in tallies.values())
        for rule in (RULES[0], "")
    )
    print(f"With TVM's builds alone as the measure of rounding: {caught} of {caught + missed}.")


if __name__ == "__main__":
    main()
