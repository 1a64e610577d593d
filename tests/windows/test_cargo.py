"""Whole packages, built by cargo.exe."""

import unittest

from support import DEVELOPER_PROMPT, KERNEL, ORDINARY_PROMPT, ROOT, WORK, Package, Variables, wine

UNITS = """archs = ['80']
include = ['my headers']
modules.ops.sources = ['ops/*.cu']
libs.whole.sources = ['whole/*.cu']
libs.parts = { sources = ['parts/*.cu'], rdc = true }
"""
FILES = {
    "my headers/answer.h": "#define ANSWER 42\n",
    "ops/é.cu": KERNEL,
    "whole/à b.cu": """#include "answer.h"
        __global__ void whole(int *out) { *out = ANSWER; }
        extern "C" int answer(int *out) { if (out) whole<<<1, 1>>>(out); return ANSWER; }""",
    "parts/callee.cu": "__device__ int seven() { return 7; }",
    "parts/caller.cu": """__device__ int seven();
        __global__ void parts(int *out) { *out = seven(); }
        extern "C" int other(int *out) { if (out) parts<<<1, 1>>>(out); return 7; }""",
    "src/main.rs": """extern "C" { fn answer(out: *mut i32) -> i32; fn other(out: *mut i32) -> i32; }
        static OPS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/ops/é.fatbin"));
        fn main() {
            std::hint::black_box(OPS);
            unsafe { println!("answers {} {}", answer(std::ptr::null_mut()), other(std::ptr::null_mut())) }
        }""",
}


class Cargo(unittest.TestCase):
    def test_the_unit_tests_pass(self) -> None:
        wine(WORK / "bin/unit-tests.exe", "--quiet", folder=ROOT, variables={}).exits(0).says(
            "test result: ok", " 0 ignored"
        )

    def test_every_kind_of_unit_builds_from_an_ordinary_prompt(self) -> None:
        self.build_verify_and_edit("ordinary", ORDINARY_PROMPT, "")

    def test_every_kind_of_unit_builds_from_a_developer_prompt_with_the_shared_runtime(self) -> None:
        self.build_verify_and_edit("developer", DEVELOPER_PROMPT, "cudart = 'shared'")

    def build_verify_and_edit(self, name: str, prompt: Variables, keys: str) -> None:
        package = Package(name, UNITS + keys, FILES, prompt)
        package.cargo("run").exits(0).says("answers 42 7").lacks("warning")
        package.cargo("build", "--verbose").exits(0).says("Fresh app").lacks("Compiling", "warning")
        package.cli("verify").exits(0).says("app.exe", "8.0").lacks("warning")
        package.cli("verify", r"target\debug\app.exe", "--gpu", "7.5").exits(1)

        package.write("my headers/answer.h", "#define ANSWER 43\n")
        package.cargo("run", FATBIN_TIMINGS="1").exits(0).says("answers 43 7", "3 of 4 sources unchanged")
