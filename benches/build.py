#!/usr/bin/env python3
"""Times fatbin beside CMake and nvcc on candle-kernels 0.11.1, and prints Markdown tables.

Needs Linux and nvcc 12.8 or later; the `cmake` case also needs cmake and ninja on PATH. With --script
and --sources, only the `dependency` case needs cargo or a network. docs/performance.md has the
method and the results.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from builders import FLAGS, Builders, build_script, crate_sources, write_manifest
from measure import ROOT, Command, Cores, Cost, all_cores, on_two_cores, pairs_of_cores, run

QUICK_SET = "affine fill sort ternary cast reduce indexing conv unary".split()
LIBRARY_SET = "moe/moe_align moe/moe_wmma moe/moe_gguf mmq_gguf/mmq_quantize mmvq_gguf".split()
ARCHS = "80 86 89 90 100 120".split()


class Bench:
    def __init__(self, options: argparse.Namespace, builders: Builders) -> None:
        self.options, self.builders, self.cores = options, builders, all_cores()
        self.files: list[str] = options.files
        self.ratios: list[str] = []

    def package(self) -> Path:
        return self.builders.folder(self.options.sources)

    def show(self, label: str, costs: Sequence[Cost]) -> Cost:
        """Prints a row, and returns its medians."""
        median = Cost(statistics.median(cost.wall for cost in costs), statistics.median(cost.cpu for cost in costs))
        each = ", ".join(f"{cost.wall:.2f}" for cost in costs)
        print(f"| {label} | {median.wall:.2f} | {median.cpu:.2f} | {each} |", flush=True)
        return median

    def compare(self, case: str, ours: Cost, peer: Cost) -> None:
        self.ratios.append(f"| {case} | {ours.wall / peer.wall:.3f} | {ours.cpu / peer.cpu:.4f} |")

    def contenders(self, files: list[str]) -> dict[str, Callable[[Cores], Cost]]:
        builders, package = self.builders, self.package
        return {
            "fatbin": lambda cores: builders.fatbin(package(), files, ARCHS, cores),
            "CMake + Ninja": lambda cores: builders.cmake(package(), files, ARCHS, cores),
            "nvcc --threads 0": lambda cores: builders.nvcc_calls(package(), files, ARCHS, cores),
        }

    def race(self, case: str, files: list[str], peer: str) -> None:
        """Cold builds on two cores each."""
        names, tasks = ["fatbin", peer], self.contenders(files)
        # Every other round is backwards, so that a machine whose speed drifts favours no one.
        order = [name for turn in range(self.options.runs) for name in names[:: (-1) ** turn]]
        costs = list(zip(order, on_two_cores([tasks[name] for name in order])))
        ours, theirs = (self.show(f"{case}: {name}", [cost for who, cost in costs if who == name]) for name in names)
        self.compare(f"{case}, over {peer}", ours, theirs)

    def two_cores(self) -> None:
        self.race("Cold, 2 cores", self.files, "nvcc --threads 0")

    def cmake(self) -> None:
        self.race("Cold, 2 cores", self.files, "CMake + Ninja")
        self.race("One heavy file, 2 cores", self.files[-1:], "CMake + Ninja")

    def all_cores(self) -> None:
        def build(package: Path, archs: list[str] = ARCHS, profile: str = "debug", **variables: str) -> Cost:
            return self.builders.fatbin(package, self.files, archs, self.cores, profile, variables=variables)

        def one_round() -> list[Cost]:
            package = self.package()
            native = build(self.package(), FATBIN_NATIVE="1", FATBIN_GPUS="9.0")
            return [build(package), build(package, profile="release"), nvcc(self.cores), native]

        nvcc = self.contenders(self.files)["nvcc --threads 0"]
        # The first use of a virtual machine's memory is slow, which would count against whoever starts.
        nvcc(self.cores)
        case = f"Cold, {len(self.cores)} cores"
        labels = [f"{case}: fatbin", "A new OUT_DIR", f"{case}: nvcc --threads 0", "prefer-native, one H100"]
        rounds = [one_round() for _ in range(self.options.runs)]
        cold, again, theirs, native = (self.show(label, costs) for label, costs in zip(labels, zip(*rounds)))
        self.compare(f"{case}, over nvcc --threads 0", cold, theirs)
        self.compare("A new OUT_DIR, over a cold build", again, cold)
        self.compare("prefer-native, over all six archs", native, cold)

    def new_arch(self) -> None:
        def one_round() -> list[Cost]:
            grown = self.package()
            self.builders.fatbin(grown, self.files, [arch for arch in ARCHS if arch != "89"], self.cores)
            return [self.builders.fatbin(package, self.files, ARCHS, self.cores) for package in [grown, self.package()]]

        added, cold = zip(*(one_round() for _ in range(self.options.runs)))
        self.compare("Adding sm_89, over a cold build", self.show("Adding sm_89", added), self.show("Cold", cold))

    def edit(self) -> None:
        package, heavy = self.package(), self.files[-1]
        self.builders.fatbin(package, self.files, ["90"], self.cores)

        def one_round(number: int) -> tuple[Cost, Cost]:
            with (package / f"src/{heavy}.cu").open("a") as source:
                source.write(f'extern "C" __global__ void edit{number}(int *out) {{ *out = {number}; }}\n')
            ours = self.builders.fatbin(package, self.files, ["90"], self.cores)
            return ours, self.builders.nvcc_calls(package, [heavy], ["90"], self.cores)

        ours, theirs = zip(*map(one_round, range(self.options.runs)))
        case = f"{heavy}.cu edited, one arch"
        self.compare(f"{case}, over nvcc", self.show(f"{case}: fatbin", ours), self.show(f"{case}: nvcc", theirs))

    def typo(self) -> None:
        """The last line of one source is wrong, after an edit or in a cold build."""
        built = self.package()
        self.builders.fatbin(built, self.files, ARCHS, self.cores)

        def one_round(package: Path, file: str) -> tuple[Cost, Cost]:
            source, complaint = package / f"src/{file}.cu", '"mistyped" is undefined'
            text = source.read_text()
            source.write_text(text + "__global__ void typo(int *out) { *out = mistyped; }\n")
            write_manifest(package, self.files, ARCHS, FLAGS, is_prebuilt=False)
            env = self.builders.script_variables(package, self.cores, "debug")
            ours = run([self.builders.script], self.cores, package, env, fails_with=complaint)
            nvcc: Command = [self.builders.nvcc, "-fatbin", f"-arch=sm_{ARCHS[0]}", *FLAGS, source]
            theirs = run(nvcc, self.cores, package, fails_with=complaint)
            source.write_text(text)
            return ours, theirs

        for state, file in [("edited", self.files[0]), ("edited", self.files[-1]), ("cold", self.files[0])]:
            packages = (built if state == "edited" else self.package() for _ in range(self.options.runs))
            ours, theirs = zip(*(one_round(package, file) for package in packages))
            case = f"A typo in {file}.cu, {state}"
            peer = self.show(f"{case}: nvcc, one arch", theirs)
            self.compare(f"{case}, over nvcc", self.show(f"{case}: fatbin", ours), peer)

    def prebuilt(self) -> None:
        package, files, archs = self.package(), [*self.files, "binary", "quantized"], ["75", *ARCHS]
        write_manifest(package, files, archs, FLAGS, is_prebuilt=True)
        compiled = self.show("Prebuilding", [self.builders.prebuild(package, self.cores)])
        no_toolkit = {"NVCC": "/no/nvcc"}
        costs = [
            self.builders.fatbin(
                package, files, archs, self.cores, f"run{turn}", FLAGS, no_toolkit, watch_memory=True, is_prebuilt=True
            )
            for turn in range(self.options.runs)
        ]
        size = sum(file.stat().st_size for file in package.glob("prebuilt/*")) / 1e6
        used = self.show(f"Using {size:.1f} MB prebuilt: {max(cost.own_megabytes for cost in costs):.0f} MB", costs)
        self.compare("Using prebuilt files, over compiling them", used, compiled)

    def checks(self) -> None:
        """What the checks cost: all of the script's own time, and the change from the script of --earlier."""
        scripts = {"now": self.builders.script} | ({"earlier": self.options.earlier} if self.options.earlier else {})
        for kind, files in [("modules", self.files), ("libs", LIBRARY_SET)]:
            costs: dict[str, list[Cost]] = {name: [] for name in scripts}
            for name in (name for turn in range(self.options.runs) for name in list(scripts)[:: (-1) ** turn]):
                builders = Builders(self.builders.nvcc, scripts[name], self.builders.scratch)
                costs[name].append(builders.fatbin(self.package(), files, ARCHS, self.cores, kind=kind))
            own = {name: statistics.median(cost.own_cpu for cost in costs[name]) for name in scripts}
            whole = {name: self.show(f"{kind}, {name}: our own {own[name]:.2f} CPU s", costs[name]) for name in scripts}
            self.ratios.append(f"| {kind}: our own share | | {own['now'] / whole['now'].cpu:.4f} |")
            if self.options.earlier:
                self.compare(f"{kind}, over the earlier script", whole["now"], whole["earlier"])

    def bindings(self) -> None:
        keys = {"with bindings": 'modules.ops.bindings = "ops.rs"\n', "without": ""}
        listing = self.builders.bindings(self.package(), self.files, ARCHS, self.cores, keys["with bindings"])
        costs: dict[str, list[Cost]] = {name: [] for name in keys}
        for name in (name for turn in range(self.options.runs) for name in list(keys)[:: (-1) ** turn]):
            package = self.package()
            (package / "ops.rs").write_text(listing)
            costs[name].append(self.builders.fatbin(package, self.files, ARCHS, self.cores, keys=keys[name]))
        own = {name: statistics.median(cost.own_cpu for cost in costs[name]) for name in keys}
        checked, plain = (self.show(f"Cold, {name}: our own {own[name]:.2f} CPU s", costs[name]) for name in keys)
        self.compare("With bindings, over without", checked, plain)

    def macro_table(self) -> None:
        package = self.builders.folder()
        (package / "src").mkdir()
        rows = "".join(f" ROW(name{number}, {number}) \\\n" for number in range(44_000))
        (package / "src/table.h").write_text(f"#define TABLE(ROW) \\\n{rows}\n")
        (package / "src/k.cu").write_text('#include "table.h"\n__global__ void k(int *out) { *out = 1; }\n')
        cost = self.builders.fatbin(package, ["k"], ["80"], self.cores, watch_memory=True)
        self.show(f"A macro table of {len(rows) / 1e6:.1f} MB: our own {cost.own_megabytes:.0f} MB", [cost])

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

        def own_share(label: str, costs: list[Cost]) -> float:
            cpu = statistics.median(cost.own_cpu for cost in costs)
            memory = statistics.median(cost.own_megabytes for cost in costs)
            self.show(f"{label}: our own {cpu:.2f} CPU s, {memory:.0f} MB", costs)
            return cpu

        counts = [self.options.count, self.options.count * 10]
        rounds = [{count: build(count) for count in counts} for _ in range(self.options.runs)]
        for index, state in enumerate(["cold", "cached"]):
            few, many = (
                own_share(f"{count} sources, {state}", [one[count][index] for one in rounds]) for count in counts
            )
            self.ratios.append(f"| 10 times the sources, {state}: our own share | | {many / few:.1f} |")

    def dependency(self) -> None:
        crates = {"fatbin": f'fatbin = {{ path = "{ROOT}" }}', "cudaforge": 'cudaforge = "=0.1.6"'}
        rounds = [
            [self.builders.dependency(line, self.cores) for line in crates.values()] for _ in range(self.options.runs)
        ]
        ours, theirs = (self.show(f"Compiling {name}", costs) for name, costs in zip(crates, zip(*rounds)))
        self.compare("As a build-dependency, over cudaforge", ours, theirs)

    def savings(self) -> None:
        for flags, keys in [([], ""), (["-Ofc=max"], ""), ([], "compress = false")]:
            package = self.package()
            cost = self.builders.fatbin(package, self.files, ARCHS, self.cores, flags=FLAGS + flags, keys=keys)
            size = sum(file.stat().st_size for file in package.glob("target/debug/**/ops/*.fatbin"))
            self.show(f"With {flags or keys or 'the defaults'}: {size / 2**20:.1f} MB of fatbins", [cost])


CASES = (
    "two-cores cmake all-cores new-arch edit typo prebuilt checks bindings macro-table scale dependency savings"
).split()


def path(text: str) -> Path:
    return Path(text).resolve()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}; all by default")
    parser.add_argument("--nvcc", type=path, default=shutil.which("nvcc"), help="by default the one on PATH")
    parser.add_argument("--script", type=path, help="tests/script, already compiled")
    parser.add_argument("--earlier", type=path, help="tests/script of an earlier commit, for `checks`")
    parser.add_argument("--sources", type=path, help="the src folder of candle-kernels 0.11.1")
    parser.add_argument("--files", type=str.split, default=QUICK_SET, help="stems; the last is the heavy file")
    parser.add_argument("--count", type=int, default=200, help="sources in the smaller build of `scale`")
    parser.add_argument("--runs", type=int, default=3, help="how many to take the median of")
    options = parser.parse_args()
    if not options.nvcc or set(options.cases) - set(CASES):
        parser.error("name cases from the list" if options.nvcc else "no nvcc is on PATH: give --nvcc")

    with tempfile.TemporaryDirectory() as scratch:
        builders = Builders(options.nvcc, options.script or build_script(), scratch)
        options.sources = options.sources or crate_sources(builders.folder(), "candle-kernels") / "src"
        bench = Bench(options, builders)
        release = re.findall(r"V([\d.]+)", subprocess.check_output([options.nvcc, "--version"], text=True))[0]
        processor = re.findall(r"model name\s*: (.*)|$", Path("/proc/cpuinfo").read_text())[0]
        print(f"nvcc {release}; {len(bench.cores)} cores of {processor}; pairs {pairs_of_cores()}\n")
        print("| Build | Wall s | CPU s | Wall s of each run |\n|---|---|---|---|")
        for case in options.cases or CASES:
            getattr(bench, case.replace("-", "_"))()
    print("\n| Ratio | Wall | CPU |\n|---|---|---|", *bench.ratios, sep="\n")


if __name__ == "__main__":
    main()
