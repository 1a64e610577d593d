"""Code that loads and then does not work, in COFF objects."""

import re
import unittest

from support import ROOT, Package


def case(name: str) -> Package:
    folder = ROOT / "tests/launch-cases" / name
    files = {}
    for file in folder.iterdir():
        # MSVC has no GNU attributes, and its stand-in has no C++ library.
        text = file.read_text().replace("__attribute__((noinline))", "__declspec(noinline)")
        files[file.name] = text.replace("#include <cstdio>", 'extern "C" int printf(const char *, ...);')
    return Package(name, files.pop("table.toml"), files)


class Launches(unittest.TestCase):
    def test_an_empty_body_is_seen_in_sass_alone(self) -> None:
        for name in ("empty-body", "trap-body"):
            package = case(name)
            package.set_table("archs = ['80-real']\nlibs.k = { sources = ['k.cu'], require-kernels.mark = '8.0' }")
            package.script().exits(1).says("error[kernel-missing]", "empty or only traps")

    def test_a_launch_that_is_never_registered_is_refused(self) -> None:
        for name in ("argument-by-arch", "launch-by-arch"):
            case(name).script().exits(1).says("error[kernel-missing]", "launches an instance of `mark`")

    def test_a_shared_launcher_is_refused(self) -> None:
        case("shared-launcher").script().exits(1).says("error[coverage-gap]", "share the launcher `launch_mark`")

    def test_constant_launches_and_parameters_are_checked(self) -> None:
        source = """template <int B> __global__ void __launch_bounds__(B) k(int *out) { *out = 1; }
            struct Job {
                int count;
            #ifdef __CUDA_ARCH__
                int extra;
            #endif
            };
            __global__ void store(int *out, Job job) { *out = job.count; }
            constexpr int N = 64;
            template <int B> void unused() { k<B><<<1, 2048>>>(0); }
            void go() { k<128><<<1, 2 * N>>>(0);
                k<32><<<1, N>>>(0); }"""
        package = Package("limits", "archs = ['80-real']\nlibs.k.sources = ['cuda/*.cu']", {"cuda/é b.cu": source})
        refusal = package.script().exits(1).says("`k<32>` at", "b.cu:12", "`Job` has 4 bytes on the host")
        self.assertEqual(refusal.text.count("error[launch-limit]"), 2, refusal.text)

    def test_bindings_that_were_written_on_linux_hold(self) -> None:
        folder = ROOT / "tests/bindings"
        names = ["ops/sim.cu", "ops/params.h", "zoo/families.cu", "zoo/types.cu", "src/ops.rs", "src/zoo.rs"]
        names += ["cuda/forms.cu", "cuda/hist.cu", "cuda/misread.cu", "cuda/scopes.cu", "src/kernels.rs"]
        files = {name: (folder / name).read_text().replace("<cstdint>", "<stdint.h>") for name in names}
        # Windows has no `__int128`, and the stand-in for cl has no exceptions.
        files["src/zoo.rs"] = re.sub(r"(?s)//\| source wide.*(//\| end)", r"\1", files["src/zoo.rs"])
        files["cuda/scopes.cu"] = re.sub(r" try (.*) catch .*", r" \1", files["cuda/scopes.cu"])
        units = [("modules.ops", "ops"), ("modules.zoo", "zoo"), ("libs.kernels", "cuda")]
        table = "archs = ['80-real']\n" + "\n".join(
            f"{unit} = {{ sources = ['{sources}/*.cu'], bindings = 'src/{unit.split('.')[1]}.rs' }}"
            for unit, sources in units
        )
        Package("bindings", table, files).script().exits(0).lacks("warning")

    def test_the_control_builds_with_no_warning(self) -> None:
        case("control").script().exits(0).lacks("warning")

    def test_only_a_symbol_that_is_not_inline_is_a_duplicate(self) -> None:
        source = """__declspec(noinline) inline const char *a_name() { return "name"; }
            __global__ static void k(int *out) { *out = 1; }
            const char *twice() { k<<<1, 1>>>(0); return a_name(); }"""
        files = {"cuda/a.cu": source, "cuda/é b.cu": source}
        package = Package("duplicate", "archs = ['80-real']\nlibs.k.sources = ['cuda/*.cu']", files)
        text = package.script().exits(0).says("both define `twice`").text
        self.assertEqual(text.count("warning="), 1, text)
