#!/usr/bin/env python3
"""Times fatbin beside CMake and nvcc on candle-kernels 0.11.1, and prints Markdown tables.

Needs Linux, nvcc 12.8 or later, and cmake and ninja on PATH. With --script and --sources, only the
`dependency` case needs cargo or a network. docs/performance.md has the method and the results.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from builders import FLAGS, Builders, build_script, candle_sources
from measure import ROOT, Cores, Cost, all_cores, on_two_cores, pairs_of_cores

QUICK_SET = "affine fill sort ternary cast reduce indexing conv unary".split()
ARCHS = "80 86 89 90 100 120".split()


class Bench:
    def __init__(self, options: argparse.Namespace, builders: Builders) -> None:
        self.options, self.builders, self.cores = options, builders, all_cores()
        self.files: list[str] = options.files
        self.verdicts: list[str] = []

    def package(self) -> Path:
        return self.builders.folder(self.options.sources)

    def show(self, label: str, costs: Sequence[Cost], field: str = "wall") -> float:
        """Prints a row, and returns the median of one of its columns."""
        median = {
            "wall": statistics.median(cost.wall for cost in costs),
            "cpu": statistics.median(cost.cpu for cost in costs),
        }
        each = ", ".join(f"{cost.wall:.2f}" for cost in costs)
        print(f"| {label} | {median['wall']:.2f} | {median['cpu']:.1f} | {each} |", flush=True)
        return median[field]

    def judge(self, case: str, ratio: float, at_most: float = 0, at_least: float | None = None) -> None:
        holds = ratio <= at_most if at_least is None else ratio >= at_least
        target = f"at most {at_most}" if at_least is None else f"at least {at_least}"
        self.verdicts.append(f"| {case} | {ratio:.3f} | {target} | {'met' if holds else 'MISSED'} |")

    def contenders(self, files: list[str]) -> dict[str, Callable[[Cores], Cost]]:
        builders, package = self.builders, self.package
        return {
            "fatbin": lambda cores: builders.fatbin(package(), files, ARCHS, cores),
            "CMake + Ninja": lambda cores: builders.cmake(package(), files, ARCHS, cores),
            "nvcc --threads 0": lambda cores: builders.nvcc_calls(package(), files, ARCHS, cores, True),
            "one nvcc a file": lambda cores: builders.nvcc_calls(package(), files, ARCHS, cores, False),
        }

    def two_cores(self) -> None:
        cold, heavy = self.contenders(self.files), self.contenders(self.files[-1:])
        tasks = {f"Cold, 2 cores: {name}": cold[name] for name in ["fatbin", "CMake + Ninja", "nvcc --threads 0"]}
        tasks |= {f"One heavy file, 2 cores: {name}": heavy[name] for name in ["fatbin", "CMake + Ninja"]}
        # Every other round is backwards, so that a machine whose speed drifts favours no one.
        order = [label for run in range(self.options.runs) for label in list(tasks)[:: (-1) ** run]]
        costs = list(zip(order, on_two_cores([tasks[label] for label in order])))
        ours, cmake, threads, one, one_cmake = (
            self.show(label, [cost for name, cost in costs if name == label]) for label in tasks
        )
        self.judge("Cold, 2 cores: time over that of the faster peer", ours / min(cmake, threads), at_most=1.05)
        self.judge("One heavy file, 2 cores: times faster than CMake", one_cmake / one, at_least=1.7)

    def all_cores(self) -> None:
        cold, names = self.contenders(self.files), ["fatbin", "nvcc --threads 0", "one nvcc a file"]
        # The first use of a virtual machine's memory is slow, which would count against whoever starts.
        cold["nvcc --threads 0"](self.cores)
        rounds = [[cold[name](self.cores) for name in names] for _ in range(self.options.runs)]
        case = f"Cold, {len(self.cores)} cores"
        ours, threads, serial = (self.show(f"{case}: {name}", costs) for name, costs in zip(names, zip(*rounds)))
        self.judge(f"{case}: time over that of nvcc --threads 0", ours / threads, at_most=0.85)
        self.judge(f"{case}: times faster than one nvcc a file", serial / ours, at_least=3)

    def rebuilds(self) -> None:
        def build(package: Path, archs: list[str], profile: str = "debug") -> Cost:
            return self.builders.fatbin(package, self.files, archs, self.cores, profile)

        def one_round() -> tuple[Cost, Cost, Cost]:
            whole, grown = self.package(), self.package()
            full, again = build(whole, ARCHS), build(whole, ARCHS, profile="release")
            build(grown, [arch for arch in ARCHS if arch != "89"])
            return full, build(grown, ARCHS), again

        full, added, again = zip(*(one_round() for _ in range(self.options.runs)))
        cold = self.show("Full build", full)
        saving = statistics.median(cost.cpu for cost in full) / self.show("Adding sm_89", added, "cpu")
        self.judge("Adding sm_89: times less CPU than a full build", saving, at_least=3.5)
        self.judge(
            "A new OUT_DIR: time over that of a full build", self.show("A new OUT_DIR", again) / cold, at_most=0.05
        )
        runs = [int(count) for cost in again for count in re.findall(r"(?:cicc|ptxas|nvcc): (\d+) run", cost.output)]
        self.judge("A new OUT_DIR: runs of cicc and ptxas", sum(runs), at_most=0)

    def scale(self) -> None:
        def build(count: int) -> list[Cost]:
            package = self.builders.folder()
            (package / "src").mkdir()
            for number in range(count):
                kernel = f"__attribute__((global)) void k{number}(int *out) {{ *out = {number}; }}"
                (package / f"src/k{number}.cu").write_text(f"#include <cstddef>\n{kernel}\n")
            # Without the runtime's header the compilers take a tenth of the time.
            flags = ["-D__CUDA_RUNTIME_H__"]
            return [
                self.builders.fatbin(package, ["*"], ["80"], self.cores, name, flags, watch_memory=True)
                for name in ["debug", "release"]
            ]

        def own_share(label: str, costs: list[Cost]) -> tuple[float, float]:
            cpu = statistics.median(cost.own_cpu for cost in costs)
            memory = statistics.median(cost.own_megabytes for cost in costs)
            self.show(f"{label}: our own {cpu:.2f} CPU s, {memory:.0f} MB", costs)
            return cpu, memory

        counts = [self.options.count, self.options.count * 10]
        rounds = [{count: build(count) for count in counts} for _ in range(self.options.runs)]
        for index, state in enumerate(["cold", "cached"]):
            few, many = (
                own_share(f"{count} sources, {state}", [one[count][index] for one in rounds]) for count in counts
            )
            for name, small, large in zip(["CPU time", "memory"], few, many):
                self.judge(f"10 times the sources, {state}: growth of our {name}", large / small, at_most=10)

    def dependency(self) -> None:
        crates = {"fatbin": f'fatbin = {{ path = "{ROOT}" }}', "cudaforge": 'cudaforge = "=0.1.6"'}
        rounds = [
            [self.builders.dependency(line, self.cores) for line in crates.values()] for _ in range(self.options.runs)
        ]
        ours, theirs = (self.show(f"Compiling {name}", costs, "cpu") for name, costs in zip(crates, zip(*rounds)))
        self.judge("As a build-dependency: CPU time over cudaforge's", ours / theirs, at_most=0.65)

    def savings(self) -> None:
        choices: dict[str, tuple[list[str], dict[str, str]]] = {
            "none": ([], {}),
            "-Ofc=max": (["-Ofc=max"], {}),
            "-Xfatbin=-compress-all": (["-Xfatbin=-compress-all"], {}),
            "FATBIN_SHARE_PTX=1": ([], {"FATBIN_SHARE_PTX": "1"}),
        }
        for name, (flags, variables) in choices.items():
            package = self.package()
            cost = self.builders.fatbin(
                package, self.files, ARCHS, self.cores, flags=FLAGS + flags, variables=variables
            )
            size = sum(file.stat().st_size for file in package.glob("target/debug/**/ops/*.fatbin"))
            self.show(f"Saving {name}: {size / 2**20:.1f} MB of fatbins", [cost])


CASES = ["two-cores", "all-cores", "rebuilds", "scale", "dependency", "savings"]


def path(text: str) -> Path:
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--nvcc", type=path, default=shutil.which("nvcc"), help="by default the one on PATH")
    parser.add_argument("--script", type=path, help="tests/script, already compiled")
    parser.add_argument("--sources", type=path, help="the src folder of candle-kernels 0.11.1")
    parser.add_argument("--files", type=str.split, default=QUICK_SET, help="stems; the last is the heavy file")
    parser.add_argument("--count", type=int, default=200, help="sources in the smaller build of `scale`")
    parser.add_argument("--runs", type=int, default=3, help="how many to take the median of")
    options = parser.parse_args()
    if not options.nvcc or set(options.cases) - set(CASES):
        parser.error("name cases from the list" if options.nvcc else "no nvcc is on PATH: give --nvcc")

    with tempfile.TemporaryDirectory() as scratch:
        builders = Builders(options.nvcc, options.script or build_script(), scratch)
        options.sources = options.sources or candle_sources(builders.folder())
        bench = Bench(options, builders)
        release = re.findall(r"V([\d.]+)", subprocess.check_output([options.nvcc, "--version"], text=True))[0]
        processor = re.findall(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[0]
        print(f"nvcc {release}; {len(bench.cores)} cores of {processor}; pairs {pairs_of_cores()}\n")
        print("| Build | Wall s | CPU s | Wall s of each run |\n|---|---|---|---|")
        for case in options.cases or CASES:
            getattr(bench, case.replace("-", "_"))()
    print("\n| Case | Measured | Target | |\n|---|---|---|---|", *bench.verdicts, sep="\n")


if __name__ == "__main__":
    main()
