"""`prefer-native`, PTX sources and `link`."""

import unittest

from support import KERNEL, ROOT, Package, module, windows

IMAGES = ROOT / "tests/data/driver-truth/images"


class Builds(unittest.TestCase):
    def test_prefer_native_builds_for_the_local_gpu_alone(self) -> None:
        table = "archs = ['80', '90']\nprefer-native = true\nmodules.ops.sources = ['k.cu']"
        package = Package("native", table, {"k.cu": KERNEL})
        package.script(FATBIN_GPUS="9.0").exits(0)
        fatbin = str(package.out_dir.relative_to(package.folder) / "ops/k.fatbin")
        package.cli("verify", fatbin, "--gpu", "9.0").exits(0)
        package.cli("verify", fatbin, "--gpu", "8.0").exits(1)

    def test_ptx_with_crlf_is_assembled(self) -> None:
        ptx = (IMAGES / "cuda13.0_p80.ptx").read_text().replace("\n", "\r\n")
        package = Package("ptx", "archs = ['90']\nmodules.ops.sources = ['my ptx/*.ptx']", {"my ptx/é.ptx": ptx})
        package.script().exits(0).lacks("warning")
        fatbin = str(package.out_dir.relative_to(package.folder) / "ops/é.fatbin")
        package.cli("inspect", fatbin).exits(0).says("sm_90", "compute_80")
        package.cli("verify", fatbin, "--gpu", "12.0", "--assemble").exits(0)

    def test_cargo_run_finds_the_dll_of_a_linked_library(self) -> None:
        package = module("link", keys="link = ['nvJitLink']")
        package.write(
            "src/main.rs",
            """extern "C" { fn nvJitLinkVersion(major: &mut u32, minor: &mut u32) -> i32; }
            fn main() {
                let (mut major, mut minor) = (0, 9);
                unsafe { nvJitLinkVersion(&mut major, &mut minor) };
                println!("nvJitLink {major}.{minor}");
            }""",
        )
        package.cargo("run").exits(0).says("nvJitLink 13.0").lacks("warning")
        self.assertNotEqual(package.run(package.folder / "target/debug/app.exe").status, 0)

    def test_a_library_without_an_import_library_in_the_wheels_is_sent_to_nvidias_installer(self) -> None:
        package = module("no import library", keys="link = ['cublas']")
        package.script().exits(1).says("cuda-downloads").lacks("--with")
        package.write("pip.bat", "@echo %* >>calls.txt\r\n")
        for library, advice in [("cublas", "cuda-downloads"), ("cudnn", "cudnn-downloads"), ("nccl", "no NCCL")]:
            install = package.cli("toolkit", "install", "13.0", "--with", library, WINEPATH=windows(package.folder))
            install.exits(2).says(advice)
        self.assertNotIn("install", (package.folder / "calls.txt").read_text())
