"""Runs a command of the harness, and reads its JSON."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]


def harness(results: Path, *words: str) -> Any:
    command = [sys.executable, "-m", "tvm_harness", *words, f"--results={results}", "--json"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr[-2000:]
    return json.loads(done.stdout)
