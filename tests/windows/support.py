"""Windows programs under Wine, and throwaway packages on its drive C. `run` sets up the prefix."""

import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

Variables = dict[str, str]

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target/windows"
DRIVE = Path(os.environ["WINEPREFIX"]) / "drive_c"
RUST = WORK / "rust/Library/bin"
VC = r"C:\Program Files\Microsoft Visual Studio\2022\Community\VC"
TOOLSET = rf"{VC}\Tools\MSVC\14.38.33130"
OLDER_TOOLSET = rf"{VC}\Tools\MSVC\14.29.30133"
TARGET = "x86_64-pc-windows-msvc"

ORDINARY_PROMPT: Variables = {}
DEVELOPER_PROMPT: Variables = {
    "WINEPATH": rf"{TOOLSET}\bin\HostX64\x64",
    "INCLUDE": rf"{TOOLSET}\include",
    "VCINSTALLDIR": VC + "\\",
    "VSCMD_ARG_TGT_ARCH": "x64",
}

KERNEL = 'extern "C" __global__ void fill(int *out) { *out = 7; }\n'
# Compiling fatbin again with rustc.exe would take minutes, so build.rs hands over to the script that `run` built.
BUILD_RS = """fn main() {
    let status = std::process::Command::new(env!("SCRIPT")).status().unwrap();
    assert!(status.success());
}
"""


def windows(path: Path) -> str:
    text = f"C:/{path.relative_to(DRIVE)}" if path.is_relative_to(DRIVE) else f"Z:{path}"
    return text.replace("/", "\\")


def install_toolkit(folder: str) -> Path:
    """NVIDIA's wheels, as hard links: replace a file there, and never write to one."""
    return shutil.copytree(WORK / "wheels/nvidia/cu13", DRIVE / folder, copy_function=os.link)


TOOLKIT = install_toolkit("Program Files/NVIDIA GPU Computing Toolkit/CUDA/v13.0")


@dataclass
class Outcome:
    status: int
    text: str

    def exits(self, status: int) -> "Outcome":
        assert self.status == status, f"exit {self.status}, not {status}:\n{self.text}"
        return self

    def says(self, *parts: str) -> "Outcome":
        for part in parts:
            assert part in self.text, f"no {part!r} in:\n{self.text}"
        return self

    def lacks(self, *parts: str) -> "Outcome":
        for part in parts:
            assert part not in self.text, f"{part!r} in:\n{self.text}"
        return self

    def watched(self) -> list[str]:
        prefix = "cargo::rerun-if-changed="
        return [line.removeprefix(prefix) for line in self.text.splitlines() if line.startswith(prefix)]


def wine(program: Path, *args: str, folder: Path, variables: Variables) -> Outcome:
    """Runs a program that sees none of this machine's settings, and no GPU."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(("WINE", "LC_ALL", "PATH", "HOME"))}
    environment = kept | {"FATBIN_GPUS": "none", "FATBIN_DRIVER": "none"} | variables
    command = ["wine", windows(program), *args]
    if temp := variables.get("TEMP"):
        # Wine takes TEMP from its registry, whatever the environment says.
        command[1:1] = f"cmd /c set TEMP={temp}&& set TMP={temp}&&".split()
    # A pipe would stay open for as long as any process that Wine starts on the side.
    with tempfile.TemporaryFile() as output:
        done = subprocess.run(
            command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output, timeout=240
        )
        output.seek(0)
        return Outcome(done.returncode, output.read().decode(errors="replace"))


class Package:
    """A package in a folder with spaces and accents. `table` is its `[package.metadata.cuda]`."""

    def __init__(self, name: str, table: str, files: dict[str, str], variables: Variables = ORDINARY_PROMPT) -> None:
        self.folder = DRIVE / "my projects" / f"café {name}"
        self.out_dir = self.folder / "target/debug/build/app/out"
        self.variables = dict(variables)
        self.set_table(table)
        common = {"build.rs": BUILD_RS, "src/main.rs": "fn main() {}"}
        for path, text in (common | files).items():
            self.write(path, text)

    def set_table(self, table: str) -> None:
        self.write(
            "Cargo.toml", f"[package]\nname = 'app'\nedition = '2021'\n[package.metadata.cuda]\n{table}\n[workspace]\n"
        )

    def write(self, path: str, text: str) -> None:
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_bytes(text.encode())

    def run(self, program: Path, *args: str, **variables: str) -> Outcome:
        return wine(program, *args, folder=self.folder, variables=self.variables | variables)

    def script(self, **variables: str) -> Outcome:
        """Runs `fn main() { fatbin::build() }` as Cargo would, which is much quicker than Cargo."""
        self.out_dir.mkdir(parents=True, exist_ok=True)
        from_cargo = {
            "CARGO_MANIFEST_DIR": windows(self.folder),
            "CARGO_PKG_NAME": "app",
            "HOST": TARGET,
            "NUM_JOBS": "2",
            "OUT_DIR": windows(self.out_dir),
            "PROFILE": "debug",
            "TARGET": TARGET,
        }
        outcome = self.run(WORK / "bin/script.exe", **from_cargo | variables)
        return Outcome(1, outcome.text) if "cargo::error=" in outcome.text else outcome

    def cargo(self, *args: str, **variables: str) -> Outcome:
        return self.run(RUST / "cargo.exe", *args, **self.rust_variables() | variables)

    def cli(self, *args: str, **variables: str) -> Outcome:
        return self.run(WORK / "bin/cargo-fatbin.exe", "fatbin", *args, **self.rust_variables() | variables)

    def rust_variables(self) -> Variables:
        return {
            "CARGO": windows(RUST / "cargo.exe"),
            "CARGO_ENCODED_RUSTFLAGS": f"-Clinker=rust-lld\x1f-Lnative={windows(WORK / 'libs')}",
            "CARGO_INCREMENTAL": "0",
            "CARGO_PROFILE_DEV_DEBUG": "false",
            "RUSTC": windows(RUST / "rustc.exe"),
            "SCRIPT": windows(WORK / "bin/script.exe"),
        }


def module(name: str, source: str = KERNEL, keys: str = "") -> Package:
    """A package whose module `ops` is ops/k.cu, for one arch."""
    return Package(name, f"archs = ['80-real']\n{keys}\nmodules.ops.sources = ['ops/*.cu']", {"ops/k.cu": source})
