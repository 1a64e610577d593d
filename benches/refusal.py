#!/usr/bin/env python3
"""How long a build script takes to refuse a list, beside one nvcc call on the same source.

    benches/refusal.py

The script runs as Cargo would run it: unoptimised, with Cargo's variables. It uses the toolkit
that builds on this machine use.
"""

import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

from measure import ROOT, Command, executable, output

RUNS = 11
SOURCE = "__global__ void fill(int *out) { *out = 7; }\n"

# The code that must come back, the manifest's keys, and variables.
CASES = [
    ("arch-invalid", "archs = ['80', '8']", {}),
    ("arch-unsupported", "archs = ['80', '999']", {}),
    ("gpu-uncovered", "archs = ['80-real']\ngpus = ['H100']", {}),
    ("gpu-uncovered", "archs = ['80-real']", {"FATBIN_GPUS": "9.0"}),
    ("driver-too-old", "archs = ['75']\nmin-driver = '10.2'", {}),
]


def measure(command: Command, variables: dict[str, str], expected: str) -> tuple[float, float]:
    """The median and the longest of the wall times, in seconds."""
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        done = subprocess.run(command, env={**os.environ, **variables}, capture_output=True, text=True)
        times.append(time.perf_counter() - start)
        if done.returncode != 0 or expected not in done.stdout:
            sys.exit(f"expected {expected or 'success'}, but got:\n{done.stdout}{done.stderr}")
    return statistics.median(times), max(times)


def main() -> None:
    script = executable(ROOT / "tests/script/Cargo.toml")
    cli = executable(ROOT / "Cargo.toml", "--features=cli")
    toolkit = json.loads(output(cli, "plan", "--archs=80", "--format=json"))["toolkit"]
    triple = output("cargo", "-vV").split("host: ")[1].split()[0]

    with tempfile.TemporaryDirectory() as folder:
        package = pathlib.Path(folder)
        (package / "k.cu").write_text(SOURCE)
        cargo = {"CARGO_MANIFEST_DIR": folder, "OUT_DIR": f"{folder}/out", "HOST": triple, "TARGET": triple}
        peer, _ = measure([toolkit["nvcc"], "-c", "-arch=sm_80", package / "k.cu", "-o", package / "k.o"], {}, "")
        print(f"nvcc {toolkit['version']} compiles one trivial kernel for one arch in {peer:.3f} s. Of {RUNS} runs:\n")
        print("| Refusal | Median s | Longest s | Median / nvcc |\n|---|---|---|---|")
        for code, keys, variables in CASES:
            (package / "Cargo.toml").write_text(f"[package.metadata.cuda]\n{keys}\nlibs.k.sources = ['k.cu']\n")
            median, longest = measure([script], {**cargo, **variables}, f"error[{code}]")
            label = f"`{code}`" + (", local GPU" if variables else "")
            print(f"| {label} | {median:.3f} | {longest:.3f} | {median / peer:.3f} |")


if __name__ == "__main__":
    main()
