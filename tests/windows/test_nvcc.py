"""What nvcc.exe needs of its environment and its arguments, and what it prints."""

import json
import unittest

from support import (
    DEVELOPER_PROMPT,
    DRIVE,
    KERNEL,
    OLDER_TOOLSET,
    TOOLKIT,
    Package,
    install_toolkit,
    module,
    windows,
)

OLDER_CL = rf"{OLDER_TOOLSET}\bin\HostX64\x64\cl.exe"


class Environment(unittest.TestCase):
    def test_doctor_and_the_build_agree(self) -> None:
        package = module("doctor")
        found = json.loads(package.cli("doctor", "--json").exits(0).text)["host_compiler"]
        self.assertIsNone(found["problem"])
        self.assertIn("Version 19.38", found["version"])

        absent = r"C:\absent\cl.exe"
        package.cli("doctor", NVCC_CCBIN=absent).says("fails with that nvcc")
        package.script(NVCC_CCBIN=absent).exits(1).says("error[host-compiler]", "NVCC_CCBIN")

    def test_another_toolset_comes_with_its_own_headers(self) -> None:
        source = f"#include <toolset.h>\nstatic_assert(TOOLSET == 29);\n{KERNEL}"
        package = module("toolset", source)
        watched = package.script(NVCC_CCBIN=OLDER_CL).exits(0).watched()
        package.script().exits(1).says("static assertion failed")
        front_end = DRIVE / OLDER_CL[3:].replace("\\", "/").replace("cl.exe", "c1xx.dll")
        self.assertIn(windows(front_end).lower(), [path.lower() for path in watched])

        folder = OLDER_CL.removesuffix(r"\cl.exe")
        flags = f"flags = ['-ccbin', '{folder}', '--use-local-env']"
        module("toolset in flags", source, flags).script(**DEVELOPER_PROMPT).exits(0)
        module("toolset in cxx", source).script(CXX=OLDER_CL).exits(0)

    def test_temp_may_have_a_space(self) -> None:
        temp = DRIVE / "spaced/my temp"
        temp.mkdir(parents=True)
        module("temp").script(TEMP=windows(temp)).exits(0)
        self.assertEqual(list(temp.parent.rglob("*")), [temp])

    def test_a_replaced_cicc_is_a_change_in_a_toolkit_with_an_accent(self) -> None:
        toolkit = install_toolkit("users/José/cuda")
        package = module("cicc")
        package.variables = {"CUDA_PATH": windows(toolkit), "FATBIN_TIMINGS": "1"}
        package.script().exits(0).says("0 of 1 sources unchanged")
        package.script().exits(0).says("1 of 1 sources unchanged")
        cicc = toolkit / "nvvm/bin/cicc.exe"
        other = cicc.read_bytes() + b"\0"
        cicc.unlink()
        cicc.write_bytes(other)
        package.script().exits(0).says("0 of 1 sources unchanged")


class Arguments(unittest.TestCase):
    def test_defines_arrive_as_they_were_written(self) -> None:
        values = [r'"C:\\new"', r'"ends\\"', r'"a\"b\" c"', '"a, b"', '"a & b | <c> ^"', "'\\n'", "(1 << 2 | 1)"]
        defines = json.dumps([f"D{number}={value}" for number, value in enumerate(values)])
        source = """#define TEXT(...) #__VA_ARGS__
            #define EXPANDED(...) TEXT(__VA_ARGS__)
            constexpr bool same(const char *a, const char *b) { return *a == *b && (!*a || same(a + 1, b + 1)); }
        """
        for number, value in enumerate(values):
            source += f"static_assert(same(EXPANDED(D{number}), TEXT({value})), EXPANDED(D{number}));\n"
        module("defines", source + KERNEL, f"defines = {defines}").script().exits(0)

    def test_verbatim_paths_work_and_the_toolkits_folders_are_not_watched(self) -> None:
        package = Package("verbatim", "", {"ops/k.cu": f'#include "é.h"\n{KERNEL}', "inc/é.h": ""})
        folder, out_dir = (rf"\\?\{windows(path)}" for path in (package.folder, package.out_dir))
        package.set_table(rf"""archs = ['80-real']
            include = ['{folder}\inc']
            modules.ops.sources = ['{folder}\ops\k.cu']""")
        variables = {"CARGO_MANIFEST_DIR": folder, "OUT_DIR": out_dir, "NVCC": rf"\\?\{windows(TOOLKIT)}\bin\nvcc.exe"}
        watched = package.script(**variables).exits(0).lacks("warning").watched()
        self.assertIn(windows(package.folder / "inc/é.h"), watched)
        paths = [DRIVE / path.removeprefix("\\\\?\\")[3:].replace("\\", "/") for path in watched]
        self.assertEqual([path for path in paths if path.is_dir() and not path.is_relative_to(package.folder)], [])

    def test_a_path_that_nvcc_cannot_spell_is_refused(self) -> None:
        package = module("code page")
        package.write("ops/核.cu", KERNEL)
        package.script().exits(1).says("error[config-invalid]", "'核'", "code page")

    def test_debug_output_is_not_shared_between_folders(self) -> None:
        variables = {"FATBIN_CACHE_DIR": r"C:\shared cache", "FATBIN_TIMINGS": "1"}
        for name in ("debug one", "debug two"):
            module(name, keys="flags = ['-Xcompiler=-Zi']").script(**variables).exits(0).says(
                "0 of 1 sources unchanged"
            )


class Messages(unittest.TestCase):
    def test_a_real_warning_is_passed_on_without_the_echoed_names(self) -> None:
        outcome = module("warning", "__global__ void k() { int unused; }").script().exits(0)
        outcome.says('variable "unused" was declared').lacks("warning=k.cu\n", r"\r")

    def test_a_failed_command_can_be_pasted_into_cmd(self) -> None:
        outcome = module("error", "__global__ void k() { absent(); }").script().exits(1)
        outcome.says("error[compile-failed]", rf'the command was "{windows(TOOLKIT)}\bin\nvcc.exe" -ccbin "C:')
