"""Programs of several crates, whose guards lld-link compares."""

import unittest

from support import BUILD_RS, ROOT, Package

# The code with which `check_gpus!` finds the records. The whole crate would take rustc.exe minutes.
MAIN = """mod linked;
fn main() {
    let mut packages: Vec<_> = linked::records().filter_map(|record| record.lines().nth(1)).collect();
    packages.sort();
    println!("{} {} {packages:?}", speech::run(), text::run());
}
"""
DEPENDENCIES = "[dependencies]\nspeech.path = 'speech'\ntext.path = 'text'"


def write_library(app: Package, name: str, value: int) -> None:
    table = "archs = ['80']\nlibs.kernels.sources = ['k.cu']"
    app.write(f"{name}/Cargo.toml", f"[package]\nname = '{name}'\nedition = '2021'\n[package.metadata.cuda]\n{table}")
    app.write(f"{name}/build.rs", BUILD_RS)
    app.write(
        f"{name}/k.cu",
        f"""static __global__ void fill(int *out) {{ *out = {value}; }}
        extern "C" int tensor_fill(int *out) {{ if (out) fill<<<1, 1>>>(out); return {value}; }}""",
    )
    app.write(
        f"{name}/src/lib.rs",
        """extern "C" { fn tensor_fill(out: *mut i32) -> i32; }
        pub fn run() -> i32 { unsafe { tensor_fill(std::ptr::null_mut()) } }""",
    )


class Programs(unittest.TestCase):
    def test_the_link_fails_on_a_gap_an_old_driver_and_two_definitions(self) -> None:
        files = {"src/main.rs": MAIN, "src/linked.rs": (ROOT / "src/startup/linked.rs").read_text()}
        app = Package("program", f"archs = ['90']\nmin-driver = '13.0'\n{DEPENDENCIES}", files)
        for name in ["speech", "text"]:
            write_library(app, name, 1)
        app.cargo("run").exits(0).says('1 1 ["package speech", "package text"]').lacks("warning")

        app.set_table(f"archs = ['75']\n{DEPENDENCIES}")
        app.cli("verify").exits(1).says(
            "a crate of this program has no code for GPU 7.5", "the dependency `text` has no code for GPU 7.5"
        )
        app.set_table(f"archs = ['80']\nmin-driver = '12.4'\n{DEPENDENCIES}")
        app.cargo("build").exits(101).says("needs a CUDA 13.0 driver on GPU 8.0")

        app.set_table(f"archs = ['80']\n{DEPENDENCIES}")
        write_library(app, "text", 2)
        app.cli("verify").exits(1).says("two crates define `tensor_fill`", "`speech` and `text` both define")
