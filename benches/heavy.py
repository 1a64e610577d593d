#!/usr/bin/env python3
"""Times the two ways of not compiling a heavy library, on four sources of candle-flash-attn 0.11.1.

The library is compiled twice, which takes about 15 CPU minutes for each arch each time. Needs Linux,
nvcc, cargo, pip and curl. docs/performance.md has the method and the results.
"""

import argparse
import functools
import http.server
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from builders import Builders, build_script, crate_sources
from measure import Cost, all_cores, run

SOURCES = [f"kernels/flash_fwd_hdim{size}_fp16_sm80.cu" for size in [32, 64, 96, 128]]
FLAGS = [
    *["-std=c++17", "--expt-relaxed-constexpr", "--expt-extended-lambda", "--use_fast_math"],
    *(
        f"-U__CUDA_NO_{name}__"
        for name in "HALF_OPERATORS HALF_CONVERSIONS HALF2_OPERATORS BFLOAT16_CONVERSIONS".split()
    ),
]


class QuietHandler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def serve(folder: Path) -> str:
    """Serves a folder on loopback, and returns its URL."""
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(QuietHandler, directory=str(folder)))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def flash_attn(builders: Builders, archs: list[str]) -> Path:
    """The crate as a registry would give it. CUTLASS 3.8 is in it, so that every build hashes its headers."""
    package, wheel = builders.folder(), builders.folder()
    shutil.copytree(crate_sources(builders.folder(), "candle-flash-attn") / "kernels", package / "kernels")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(wheel)]
    subprocess.run([*pip, "nvidia-cutlass==3.8.0.0"], check=True)
    shutil.copytree(wheel / "cutlass_library/source/include", package / "cutlass")
    (package / ".cargo-ok").touch()
    (package / "Cargo.toml").write_text(
        f'[package]\nname = "bench"\n[package.metadata.cuda]\narchs = {archs}\nflags = {FLAGS}\n'
        f'include = ["cutlass"]\nlibs.flash.sources = {SOURCES}\n'
    )
    return package


def build(builders: Builders, package: Path, cache: Path, **variables: str) -> Cost:
    """As a dependency of a new project, for a user whose caches are in `cache`."""
    env = builders.script_variables(builders.folder(), all_cores(), "debug") | variables
    env.update(CARGO_MANIFEST_DIR=package, XDG_CACHE_HOME=cache, no_proxy="*")
    return run([builders.script], all_cores(), package, env, watch_memory=True)


def show(label: str, costs: list[Cost], compiled: Cost) -> None:
    wall, cpu = statistics.median(cost.wall for cost in costs), statistics.median(cost.cpu for cost in costs)
    memory = max(cost.own_megabytes for cost in costs)
    print(f"| {label} | {wall:.1f} | {cpu:.1f} | {cpu / compiled.cpu:.4f} | {memory:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nvcc", type=Path, default=shutil.which("nvcc"), help="by default the one on PATH")
    parser.add_argument("--script", type=Path, help="tests/script, already compiled")
    parser.add_argument("--archs", type=str.split, default=["80", "86", "90"])
    parser.add_argument("--runs", type=int, default=3, help="of the builds that compile nothing")
    options = parser.parse_args()
    if not options.nvcc:
        parser.error("no nvcc is on PATH: give --nvcc")

    with tempfile.TemporaryDirectory() as scratch:
        builders = Builders(options.nvcc.resolve(), (options.script or build_script()).resolve(), scratch)
        package, cache, runs = flash_attn(builders, options.archs), builders.folder(), range(options.runs)
        print("| Build | Wall s | CPU s | Over compiling | The script's peak MB |\n|---|---|---|---|---|")
        compiled = build(builders, package, cache)
        show("Compiling", [compiled], compiled)
        show("A second project", [build(builders, package, cache) for _ in runs], compiled)

        published = builders.folder()
        with (package / "Cargo.toml").open("a") as manifest:
            manifest.write(f'libs.flash.prebuilt = {{ dir = "prebuilt", url = "{serve(published)}" }}\n')
        (package / ".cargo-ok").unlink()
        builders.prebuild(package, all_cores())
        (index,) = package.glob("prebuilt/*/fatbin-index.txt")
        for name, start in re.findall(r"^file \w+ (.*)\ndownload (\w{16})", index.read_text(), re.MULTILINE):
            index.with_name(name).rename(published / f"{start}-{name}")
        size = next(published.glob("*-libflash.a")).stat().st_size / 1e6
        costs = [build(builders, package, builders.folder(), NVCC="/no/nvcc") for _ in runs]
        show(f"Downloading {size:.1f} MB, with no toolkit", costs, compiled)


if __name__ == "__main__":
    main()
