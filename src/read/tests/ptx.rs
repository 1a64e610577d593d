//! PTX as people write it, as well as nvcc.

use super::*;

fn module(body: &str) -> Vec<u8> {
    format!("/* licence */\r\n.version 8.0 .target texmode_unified, sm_80, debug\n{body}").into()
}

#[test]
fn kernels_are_the_entries_that_have_a_body() {
    let bytes = module(
        r#".file 1 "dir\\\" .entry in_a_string {", 7, 8
        // .entry in_a_comment() {}
        /* .entry in_a_comment() {} */
        .extern .entry declared(.param .u32 x);
        .visible .entry z$1(.param .u64 .ptr.global.align 8 p) .maxntid 1, 1, 1 { { ret; } /* } */ }
        .entry
            a() .pragma "nounroll"; { .pragma "}"; // }
        }
        .section .debug_str { .b8 1 }"#,
    );
    let contents = only(&bytes).open(0).unwrap();
    assert_eq!(contents.image.kind.to_string(), "compute_80");
    assert!(!contents.has_variables);
    assert_eq!(Vec::from_iter(contents.image.symbols()), ["a", "z$1"]);
}

#[test]
fn definitions_count_as_variables_and_declarations_do_not() {
    for (body, defines) in [
        (".global .u32 x;", true),
        (".visible .const .b8 x[2][1] = {{1}, {2}};", true),
        (".func (.param .b32 r) f() { ret; }", true),
        (".func f();", false),
        (".extern .global .u32 x;", false),
        (".extern .shared .align 16 .b8 x[];", false),
    ] {
        assert_eq!(only(&module(body)).open(0).unwrap().has_variables, defines, "{body}");
    }
}

#[test]
fn text_that_breaks_off_is_refused() {
    for rest in
        [".visi", ".entry b(", ".entry b()", ".entry b() { {}", ".global .u32 x", "/* ", "}"]
    {
        let bytes = module(&format!(".entry a() {{}}\n{rest}"));
        assert_refused(containers(&bytes), "incomplete PTX statement");
    }
    assert_refused(containers(b".version 8.0\n"), "without a `.target`");
    assert_refused(containers(&module(".entry a() {}\0.entry b() {}")), "NUL inside");
    assert_eq!(listed(&module(".entry a() {}\0\0")), ["compute_80"]);
}

#[test]
fn a_kernels_parameters_and_bounds_are_read_from_its_declaration() {
    let text = ".version 8.0 .target sm_90
        .entry a(.param .u64 .ptr .align 1 p, .param .align 8 .b8 q[0x18], .param .u8 r)
        .maxntid 16, 8 .minnctapersm 2 .reqnctapercluster 2, 2, 1 { ret; }
        .entry b() .reqntid 64, 2 { ret; }";
    let kernels = crate::read::ptx::parse(crate::read::span::Span::new(text.as_bytes()));
    let read = kernels.unwrap().definitions.kernels.into_iter();
    assert_eq!(
        Vec::from_iter(
            read.map(|it| format!("{:?} {:?} {:?}", it.parameters, it.block, it.cluster))
        ),
        ["Some([8, 24, 1]) Some(AtMost(128)) Some(4)", "Some([]) Some(Exactly([64, 2, 1])) None"]
    );
}
