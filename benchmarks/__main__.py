"""Runs every bench_*.py here, or those named: `python -m benchmarks collect`. Fails if a target is missed."""

import importlib
import sys
from pathlib import Path

names = sys.argv[1:] or sorted(
    p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py")
)
missed = []
for name in names:
    module = importlib.import_module(f"benchmarks.bench_{name}")
    print(f"\n{name}: {module.__doc__.splitlines()[0]}", flush=True)
    if not module.main():
        missed.append(name)
sys.exit(f"\nmissed a target: {', '.join(missed)}" if missed else 0)
