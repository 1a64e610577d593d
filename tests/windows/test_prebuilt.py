"""Prebuilt modules, which travel between systems, and prebuilt libraries."""

import shutil
import unittest

from support import KERNEL, OLDER_TOOLSET, ROOT, Package, module


class Prebuilt(unittest.TestCase):
    def test_modules_from_linux_serve_a_crlf_checkout_with_no_toolkit(self) -> None:
        stored = ROOT / "tests/data/prebuilt-1"
        package = Package("crlf", (stored / "table.toml").read_text(), {}, {"NVCC": r"C:\absent\nvcc.exe"})
        shutil.copytree(stored, package.folder, dirs_exist_ok=True)
        for path in package.folder.rglob("*"):
            if path.is_file() and path.suffix != ".fatbin":
                path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
        package.script().exits(0)
        self.assertEqual(
            (package.out_dir / "ops/fill.fatbin").read_bytes(), (stored / "prebuilt/fill.fatbin").read_bytes()
        )
        package.write("ops/value.h", "#define VALUE 8\r\n")
        package.script().exits(1).says("error[prebuilt-stale]", "value.h")

    def test_prebuild_writes_an_index_for_any_system(self) -> None:
        keys = "include = ['my headers/sub']\nmodules.ops.prebuilt = 'prebuilt/ops'"
        package = module("prebuild", f'#include "é.h"\n{KERNEL}', keys)
        package.write("my headers/sub/é.h", "")
        package.cli("prebuild").exits(0).lacks("warning")
        lines = (package.folder / "prebuilt/ops/fatbin-index.txt").read_text().splitlines()
        inputs = [line.split(" ", 2)[2] for line in lines if line.startswith(("source", "header"))]
        self.assertEqual(inputs, ["ops/k.cu", "my headers/sub/é.h"])
        package.cli("prebuild", "--check").exits(0)
        package.script(NVCC=r"C:\absent\nvcc.exe").exits(0)

    def test_a_library_needs_no_toolkit_but_a_toolset_that_is_no_older(self) -> None:
        source = f'{KERNEL}extern "C" int answer(int *out) {{ if (out) fill<<<1, 1>>>(out); return 42; }}'
        table = "archs = ['80']\nlibs.kernels = { sources = ['k.cu'], prebuilt = 'prebuilt' }"
        package = Package("library", table, {"k.cu": source})
        package.cli("prebuild").exits(0).says("cudart_static.lib")
        absent = {"NVCC": r"C:\absent\nvcc.exe"}
        package.script(**absent).exits(0).says("static=kernels", "static=cudart_static").lacks("warning")
        package.script(FATBIN_CUDART="shared", **absent).exits(0)
        self.assertTrue((package.out_dir / ".fatbin/.runtime/cudart64_13.dll").is_file())
        older = package.script(LIB=rf"{OLDER_TOOLSET}\lib\x64", **absent)
        older.exits(1).says("error[prebuilt-unavailable]", "MSVC 14.38.33130, and this machine has 14.29.30133")
        package.script(CARGO_CFG_TARGET_FEATURE="crt-static", **absent).exits(1).says("msvc-crt-static")
