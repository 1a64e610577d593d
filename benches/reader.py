#!/usr/bin/env python3
"""Compares `cargo fatbin inspect` and `verify` with cuobjdump on NVIDIA's libraries, and with unzip on a wheel.

It checks that the image counts agree, then times all three on cuBLASLt, in turns, and
`verify` beside unzip on PyTorch's wheel. The wheels (about 2 GB) come through pip, and cuobjdump
from `cargo fatbin toolkit install`. Linux only. Exits 1 if a count differs or a target is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from measure import ROOT, Command, executable, output

LINUX = "manylinux_2_27_x86_64"
# File, wheel, platform. The first is the one that is timed.
LIBRARIES = [
    ("libcublasLt.so.12", "nvidia-cublas-cu12==12.8.4.1", LINUX),
    ("libcublas.so.12", "nvidia-cublas-cu12==12.8.4.1", LINUX),
    ("libcurand.so.10", "nvidia-curand==10.4.5.76", LINUX),
    ("curand64_10.dll", "nvidia-curand-cu12==10.3.10.19", "win_amd64"),
]
LEAST_SPEEDUP = 20
MOST_MIB = 200
WHEEL = "torch==2.6.0"
MOST_OF_UNZIP = 1.2
MOST_MIB_FOR_WHEEL = 500


def library(folder: Path, name: str, requirement: str, platform: str) -> Path:
    """The path of a library under `folder`, downloaded if it is not there."""
    if not any(folder.rglob(name)):
        with tempfile.TemporaryDirectory() as wheels:
            pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
            output(*pip, "--platform", platform, "--dest", wheels, requirement)
            with zipfile.ZipFile(next(Path(wheels).glob("*.whl"))) as wheel:
                wheel.extractall(Path(wheels) / "unpacked")
            folder.mkdir(parents=True, exist_ok=True)
            output("mv", Path(wheels) / "unpacked", folder / requirement.replace("==", "-"))
    return next(folder.rglob(name))


def as_elf(dll: Path, scratch: Path) -> Path:
    """cuobjdump on Linux reads no DLL, so binutils moves its fatbin section into an ELF object."""
    section, wrapped = scratch / "section", scratch / "section.o"
    output("objcopy", "-O", "binary", "--only-section=.nv_fatb", dll, section)
    # PE pads between containers, where cuobjdump expects the next to follow at once.
    data, containers, at = section.read_bytes(), [], 0
    while (at := data.find(b"\x50\xed\x55\xba", at)) >= 0:
        end = at + 16 + int.from_bytes(data[at + 8 : at + 16], "little")
        containers.append(data[at:end])
        at = end
    section.write_bytes(b"".join(containers))
    rename = "--rename-section=.data=.nv_fatbin"
    output("objcopy", "-I", "binary", "-O", "elf64-x86-64", rename, section, wrapped)
    return wrapped


def counts_agree(fatbin: Path, cuobjdump: Path, path: Path) -> bool:
    containers = json.loads(output(fatbin, "inspect", "--json", path))["files"][0]["containers"]
    # cuobjdump looks in no other section.
    named = [c for c in containers if c["section"] in (".nv_fatbin", ".nv_fatb")]
    kinds = [image["kind"] for container in named for image in container["images"]]
    ours = (kinds.count("sass"), kinds.count("ptx"))
    with tempfile.TemporaryDirectory() as scratch:
        readable = as_elf(path, Path(scratch)) if path.suffix == ".dll" else path
        listing = output(cuobjdump, "-lelf", "-lptx", readable)
    theirs = (listing.count("ELF file"), listing.count("PTX file"))
    elsewhere = len(containers) - len(named)
    print(f"{path.name:18} cubins, PTX: {ours}; cuobjdump: {theirs}; {elsewhere} containers elsewhere")
    return ours == theirs


def measure(command: Command, status: int) -> tuple[float, float, float]:
    """Seconds on the clock, CPU seconds and peak MiB of one run."""
    # A child of this process would start with this process's own peak.
    with tempfile.NamedTemporaryFile("r") as usage:
        timed = ["time", "--quiet", "--format=%U %S %M", f"--output={usage.name}", *command]
        start = time.perf_counter()
        finished = subprocess.run(timed, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        if finished.returncode != status:
            sys.exit(f"{command} exited with {finished.returncode}, not {status}")
        user, system, kib = map(float, usage.read().split())
    return seconds, user + system, kib / 1024


def wheel_claims(fatbin: Path, folder: Path, runs: int) -> dict[str, bool]:
    """Times `verify` on a wheel and unzip alone, in turns."""
    pattern = WHEEL.replace("==", "-") + "-*.whl"
    if not any(folder.glob(pattern)):
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"]
        output(*pip, "--platform=manylinux1_x86_64", "--python-version=3.10", "--dest", folder, WHEEL)
    wheel = next(folder.glob(pattern))
    samples: dict[str, list[tuple[float, float, float]]] = {"unzip": [], "verify": []}
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as scratch:
            samples["unzip"].append(measure(["unzip", "-q", wheel, "-d", scratch], 0))
        samples["verify"].append(measure([fatbin, "verify", wheel, "--gpu=9.0", "--driver=13.0"], 0))
    print(f"\n{wheel.name}")
    seconds, peak = summarise(samples, "unzip")
    ratio = seconds["verify"] / seconds["unzip"]
    return {
        f"a wheel takes at most {MOST_OF_UNZIP} times as long as unzip": ratio <= MOST_OF_UNZIP,
        f"a wheel takes under {MOST_MIB_FOR_WHEEL} MiB": peak["verify"] < MOST_MIB_FOR_WHEEL,
    }


def summarise(
    samples: dict[str, list[tuple[float, float, float]]], peer: str
) -> tuple[dict[str, float], dict[str, float]]:
    """Prints a line for each command, and returns the median seconds and the peak MiB of each."""
    seconds = {name: statistics.median(run[0] for run in runs) for name, runs in samples.items()}
    peak = {name: max(run[2] for run in runs) for name, runs in samples.items()}
    for name, runs in samples.items():
        wall, cpu, _ = zip(*runs)
        print(
            f"{name:9} {seconds[name]:6.3f} s ({min(wall):.3f} to {max(wall):.3f}),"
            f" {statistics.median(cpu):.2f} CPU s, {peak[name]:5.0f} MiB,"
            f" {seconds[peer] / seconds[name]:5.1f} times as fast as {peer}"
        )
    return seconds, peak


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--libraries", type=Path, default=ROOT / "target/vendor-libraries")
    parser.add_argument("--cuobjdump", help="default: that of CUDA 13.5, installed on first use")
    parser.add_argument("--fatbin", type=Path, help="default: this checkout, built for release")
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()

    fatbin = args.fatbin or executable(ROOT / "Cargo.toml", "--release", "--features=cli")
    cuobjdump = args.cuobjdump
    if not cuobjdump:
        store = dict(os.environ, XDG_DATA_HOME=str(ROOT / "target/tmp/toolkits"))
        nvcc = output(fatbin, "toolkit", "install", "13.5", env=store).strip()
        cuobjdump = Path(nvcc).with_name("cuobjdump")
    paths = [library(args.libraries, *entry) for entry in LIBRARIES]
    holds = {"the counts agree": all([counts_agree(fatbin, cuobjdump, path) for path in paths])}

    verify: Command = [fatbin, "verify", paths[0], "--gpu", "9.0", "--driver", "13.0"]
    row = json.loads(output(*verify, "--json"))["files"][0]["gpus"][0]
    print(f"\n{paths[0].name} on 9.0: {row['verdict']}, {row['served']} of {row['containers']}\n")
    holds["it runs as SASS"] = row["verdict"] == "sass"
    commands: dict[str, tuple[Command, int]] = {
        "cuobjdump": ([cuobjdump, "-lelf", "-lptx", paths[0]], 0),
        "inspect": ([fatbin, "inspect", paths[0]], 0),
        "verify": (verify, 0),
    }
    samples: dict[str, list[tuple[float, float, float]]] = {name: [] for name in commands}
    for _ in range(args.runs):
        for name, command in commands.items():
            samples[name].append(measure(*command))
    seconds, peak = summarise(samples, "cuobjdump")
    speedup = seconds["cuobjdump"] / seconds["inspect"]
    holds[f"inspect is at least {LEAST_SPEEDUP} times as fast"] = speedup >= LEAST_SPEEDUP
    holds[f"both stay under {MOST_MIB} MiB"] = max(peak["inspect"], peak["verify"]) < MOST_MIB
    holds["verify is no slower than the listing"] = seconds["verify"] <= seconds["cuobjdump"]
    holds |= wheel_claims(fatbin, args.libraries, args.runs)
    print()
    for claim, is_true in holds.items():
        print("ok    " if is_true else "FAILED", claim)
    return not all(holds.values())


if __name__ == "__main__":
    sys.exit(main())
