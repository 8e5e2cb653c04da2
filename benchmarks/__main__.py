"""Runs benchmarks by name. `NAME:WORD` runs only the rows whose title holds the word."""

import importlib
import platform
import sys

import psutil

BENCHMARKS = [
    "scoring",
    "decisions",
    "checkout",
    "history",
    "files",
    "jobs",
    "shapes",
    "training",
    "trees",
    "kstar_mlp",
    "boosting",
    "auto",
    "coverage",
    "soak",
]

chosen = [argument.partition(":") for argument in sys.argv[1:] or BENCHMARKS]
if unknown := {name for name, _, _ in chosen} - set(BENCHMARKS):
    sys.exit(f"There is no benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
print(f"{platform.machine()}, {psutil.cpu_count()} cores, Python {platform.python_version()}")
for name, _, word in chosen:
    print(f"\n## {name}\n")
    importlib.import_module(f"benchmarks.{name}").main(word)
