"""The ways of building that are compared. Each makes the same images from the same files."""

import json
import os
import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from measure import ROOT, Command, Cores, Cost, executable, run, run_all

FLAGS = ["--expt-relaxed-constexpr", "-std=c++17", "-O3"]
# fatbin compresses images by default, so the others are asked to.
PEER_FLAGS = [*FLAGS, "-Xfatbin=-compress-all"]


def crate_using(folder: Path, dependency: str) -> Path:
    """An empty crate with one build-dependency, downloaded and not yet compiled."""
    (folder / "src").mkdir()
    (folder / "src/lib.rs").write_text("")
    (folder / "build.rs").write_text("fn main() {}")
    (folder / "Cargo.toml").write_text(
        f'[package]\nname = "user"\nedition = "2021"\n[build-dependencies]\n{dependency}\n[workspace]\n'
    )
    subprocess.run(["cargo", "fetch", "--quiet"], cwd=folder, check=True)
    return folder


def crate_sources(folder: Path, name: str) -> Path:
    """The folder of one of candle's crates."""
    crate_using(folder, f'{name} = "=0.11.1"')
    metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--format-version=1"], cwd=folder))
    (crate,) = (package for package in metadata["packages"] if package["name"] == name)
    return Path(crate["manifest_path"]).parent


def build_script() -> Path:
    """`fn main() { fatbin::build() }`, unoptimised, as Cargo compiles it."""
    return executable(ROOT / "tests/script/Cargo.toml", "--target-dir", ROOT / "target/bench")


def write_manifest(
    package: Path, files: list[str], archs: list[str], flags: list[str], is_prebuilt: bool, kind: str = "modules"
) -> None:
    (package / "Cargo.toml").write_text(
        f'[package]\nname = "bench"\n[package.metadata.cuda]\narchs = {archs}\nflags = {flags}\n'
        f"{kind}.ops.sources = {[f'src/{name}.cu' for name in files]}\n"
        + ('modules.ops.prebuilt = "prebuilt"\n' if is_prebuilt else "")
    )


class Builders:
    def __init__(self, nvcc: Path, script: Path, scratch: str) -> None:
        self.nvcc, self.script, self.scratch = nvcc, script, scratch

    def folder(self, sources: Path | None = None) -> Path:
        """A new folder, with a copy of `sources` as its src."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        if sources:
            shutil.copytree(sources, folder / "src")
        return folder

    def prebuild(self, package: Path, cores: Cores) -> Cost:
        """Does what `cargo fatbin prebuild` does with the script, but needs no Cargo."""
        env = self.script_variables(package, cores, "prebuild")
        watched = subprocess.check_output([self.script], env=env | {"FATBIN_SKIP": "1"}, text=True)
        answer = self.folder()
        (answer / "uploads").touch()
        env[re.findall(r"FATBIN_PREBUILD_\w+", watched)[0]] = answer
        cost = run([self.script], cores, package, env)
        (unit,) = (answer / "units").iterdir()
        shutil.copytree(unit, package / (unit / "folder").read_text())
        return cost

    def fatbin(
        self,
        package: Path,
        files: list[str],
        archs: list[str],
        cores: Cores,
        profile: str = "debug",
        flags: list[str] = FLAGS,
        variables: Mapping[str, str] | None = None,
        watch_memory: bool = False,
        is_prebuilt: bool = False,
        kind: str = "modules",
        keys: str = "",
    ) -> Cost:
        """Plans, compiles, reads back and verifies. The cache is in the package's target folder."""
        write_manifest(package, files, archs, flags, is_prebuilt, kind)
        with (package / "Cargo.toml").open("a") as manifest:
            manifest.write(keys)
        env = self.script_variables(package, cores, profile)
        env.update(variables or {}, FATBIN_TIMINGS="1")
        return run([self.script], cores, package, env, watch_memory)

    def bindings(self, package: Path, files: list[str], archs: list[str], cores: Cores, keys: str) -> str:
        """The signatures that `cargo fatbin bindings` would get from the script."""
        answer = self.folder()
        (answer / "bindings").touch()
        write_manifest(package, files, archs, FLAGS, is_prebuilt=False)
        env = self.script_variables(package, cores, "bindings")
        watched = subprocess.check_output([self.script], env=env | {"FATBIN_SKIP": "1"}, text=True)
        variables = {re.findall(r"FATBIN_PREBUILD_\w+", watched)[0]: str(answer)}
        self.fatbin(package, files, archs, cores, variables=variables, keys=keys)
        return (answer / "units/ops/listing").read_text()

    def script_variables(self, package: Path, cores: Cores, profile: str) -> dict[str, str | Path]:
        """What Cargo gives a build script."""
        out_dir = package / "target" / profile / "build/bench/out"
        out_dir.mkdir(parents=True, exist_ok=True)
        (package / "target/CACHEDIR.TAG").touch()
        triple = f"{platform.machine()}-unknown-linux-gnu"
        env: dict[str, str | Path] = {
            name: value for name, value in os.environ.items() if not name.startswith("FATBIN_")
        }
        env.update(OUT_DIR=out_dir, CARGO_MANIFEST_DIR=package, CARGO_PKG_NAME="bench", HOST=triple, TARGET=triple)
        env.update(NUM_JOBS=str(len(cores)), NVCC=self.nvcc, FATBIN_GPUS="none", FATBIN_DRIVER="none")
        return env

    def nvcc_calls(self, package: Path, files: list[str], archs: list[str], cores: Cores) -> Cost:
        """One call a file, in parallel."""
        gencodes = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
        gencodes.append(f"-gencode=arch=compute_{archs[-1]},code=compute_{archs[-1]}")
        # 0 stands for the machine's cores, so on a part of it their number is spelled out.
        count = 0 if len(cores) == os.cpu_count() else len(cores)
        args: Command = [self.nvcc, "-fatbin", *gencodes, *PEER_FLAGS, "--threads", str(count)]
        return run_all([[*args, f"src/{name}.cu", "-o", f"{name}.fatbin"] for name in files], cores, package)

    def cmake(self, package: Path, files: list[str], archs: list[str], cores: Cores) -> Cost:
        """The time is Ninja's alone: configuring is not counted."""
        targets = ";".join([f"{arch}-real" for arch in archs[:-1]] + archs[-1:])
        (package / "CMakeLists.txt").write_text(
            "cmake_minimum_required(VERSION 3.27)\nproject(bench CUDA)\n"
            f"add_library(ops OBJECT {' '.join(f'src/{name}.cu' for name in files)})\n"
            "set_target_properties(ops PROPERTIES CUDA_FATBIN_COMPILATION ON)\n"
            f"target_compile_options(ops PRIVATE {' '.join(PEER_FLAGS)})\n"
        )
        # NVIDIA's wheels keep their libraries where CMake's test of the compiler does not look.
        env = dict(os.environ, LIBRARY_PATH=str(self.nvcc.parent.parent / "lib"))
        options = [f"-DCMAKE_CUDA_COMPILER={self.nvcc}", f"-DCMAKE_CUDA_ARCHITECTURES={targets}"]
        run(["cmake", "-GNinja", "-Bbuild", *options], cores, package, env)
        return run(["ninja", "-Cbuild", f"-j{len(cores)}"], cores, package)

    def dependency(self, dependency: str, cores: Cores) -> Cost:
        package = crate_using(self.folder(), dependency)
        # Cargo compiles a crate from a registry without its incremental cache.
        env = dict(os.environ, CARGO_TARGET_DIR=str(package / "target"), RUSTC_WRAPPER="", CARGO_INCREMENTAL="0")
        return run(["cargo", "build", "--offline"], cores, package, env)
