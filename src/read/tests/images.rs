//! What is read from the headers and payloads of images.

use std::fs;

use super::*;
use crate::arch::{CudaVersion, ImageKind, Storage};
use crate::read::Sizes;
use crate::read::codec::Stream;
use crate::read::span::Span;

const ARCH: usize = ENTRY + 28;
const FLAGS: usize = ENTRY + 40;
const UNCOMPRESSED_SIZE: usize = ENTRY + 56;

#[test]
fn headers_give_kind_suffix_and_storage() {
    for (file, kinds, storage) in [
        ("cuda12.4_s90a.fatbin", "sm_90a", Storage::Plain),
        ("cuda12.9_p100f.fatbin", "compute_100f", Storage::Lz4),
        ("cuda13.5_s90.compress-size.fatbin", "sm_90", Storage::Zstd),
        ("cuda12.4_s90a.cubin", "sm_90a", Storage::Bare),
        ("cuda13.5_s90a.cubin", "sm_90a", Storage::Bare),
        ("cuda12.9_s100f.cubin", "sm_100f", Storage::Bare),
        ("cuda13.0_p90a.ptx", "compute_90a", Storage::Bare),
    ] {
        let bytes = image(file);
        let container = only(&bytes);
        assert_eq!((names(&container).as_str(), container.images()[0].storage), (kinds, storage));
        assert_eq!((container.bytes, container.registered), (&bytes[..], false));
    }
}

#[test]
fn all_sass_names_its_toolkit_and_the_quick_way_agrees() {
    let mut checked = 0;
    for file in fs::read_dir(data("driver-truth/images")).unwrap() {
        let file = file.unwrap().file_name().into_string().unwrap();
        let bytes = image(&file);
        let container = only(&bytes);
        for (index, image) in container.images().iter().enumerate() {
            let quick = container.toolkit(index).unwrap();
            if let ImageKind::Sass(_) = image.kind {
                let release = CudaVersion::parse(&file[4..8]).unwrap();
                assert_eq!(container.open(index).unwrap().image.toolkit, Some(release), "{file}");
                assert_eq!(quick.unwrap().major, release.major, "{file}");
                checked += 1;
            } else {
                assert_eq!(quick, None, "{file}");
            }
        }
    }
    assert!(checked > 100);
}

#[test]
fn a_payload_is_the_bare_file() {
    let (packed, bare) = (image("cuda13.5_s90.compress-size.fatbin"), image("cuda13.5_s90.cubin"));
    assert_eq!(only(&packed).payload(0).unwrap(), bare);
    assert_eq!(only(&packed).sizes(), [Sizes { stored: 848, uncompressed: bare.len() as u64 }]);

    let ptx = image("cuda12.4_p75.fatbin");
    let text = String::from_utf8(only(&ptx).payload(0).unwrap().into_owned()).unwrap();
    assert!(text.contains(".target sm_75") && text.trim_end().ends_with('}'), "{text:?}");
    assert_eq!(only(&ptx).ptxas_options(0), None);
    assert_refused(only(&ptx).payload(1), "no image 1");
}

#[test]
fn members_of_groups_are_images_of_their_own() {
    for (file, storage) in
        [("groups.size.fatbin", Storage::Zstd), ("groups.speed.fatbin", Storage::Lz4)]
    {
        let bytes = fixture(file);
        let container = only(&bytes);
        assert_eq!(names(&container), "compute_80 compute_100a sm_80 sm_90 sm_100a sm_120");
        for index in 0..6 {
            let image = container.open(index).unwrap().image;
            assert_eq!((image.grouped, image.storage), (true, storage));
            assert_eq!(Vec::from_iter(image.symbols()), ["probe"]);
            assert_eq!(container.toolkit(index).unwrap(), image.toolkit);
        }
        assert_eq!(container.ptxas_options(1).as_deref(), Some("-O2"));
        let stored: u64 = container.sizes().iter().map(|sizes| sizes.stored).sum();
        assert!((bytes.len() as u64 / 2..bytes.len() as u64).contains(&stored));
    }
}

#[test]
fn a_group_must_be_filled_by_its_members() {
    let count = ENTRY + 64;
    let fewer = patched(fixture("groups.size.fatbin"), count, &[1]);
    assert_refused(containers(&fewer), "members do not fill");
    let outside = patched(fixture("groups.size.fatbin"), count + 8 + 4, &[0xff; 4]);
    assert_refused(containers(&outside), "outside its group");
}

#[test]
fn only_images_without_kernels_variables_and_functions_are_empty() {
    for (file, empty) in [
        ("stub.fatbin", true),
        ("stub.relocatable.fatbin", true),
        ("variable.fatbin", false),
        ("variable.relocatable.fatbin", false),
    ] {
        let bytes = fixture(file);
        let container = only(&bytes);
        assert_eq!(container.definition().unwrap() == Definition::Nothing, empty, "{file}");
        for sass_or_ptx in 0..2 {
            let contents = container.open(sass_or_ptx).unwrap();
            assert_eq!(
                (contents.definition() == Definition::Nothing, contents.has_variables),
                (empty, !empty),
                "{file}"
            );
        }
    }
    let objects = fixture("links.a");
    let function = containers(&objects).unwrap()[2].open(0).unwrap();
    assert_eq!((function.has_variables, function.image.kernels), (true, Some(vec![])));
    assert_eq!(only(&container_of(&[])).definition().unwrap(), Definition::Nothing);
}

#[test]
fn undefined_symbols_leave_out_what_the_driver_and_the_launch_supply() {
    let undefined = |file| only(&fixture(file)).open(0).unwrap().undefined_functions;
    assert_eq!(undefined("unlinked.fatbin"), ["variable", "_Z8functioni"]);
    assert_eq!(undefined("variable.relocatable.fatbin"), [""; 0]);
}

#[test]
fn what_cannot_be_read_is_neither_code_nor_empty() {
    let sass = || image("cuda12.4_s90.fatbin");
    for (bytes, name) in [
        (image("cuda13.0_l90.fatbin"), "lto_90"),
        (patched(sass(), ENTRY, &[0x80]), "tile_90"),
        (patched(sass(), ENTRY, &[0x40]), "unknown_64"),
        (patched(sass(), ARCH, &[0]), "unknown_2"),
        // Not 64-bit; both codecs; both suffixes; compressed in some other way.
        (patched(sass(), FLAGS, &[0x10]), "unknown_2"),
        (patched(sass(), FLAGS + 1, &[0xa0]), "unknown_2"),
        (patched(sass(), FLAGS + 2, &[0x30]), "unknown_2"),
        (patched(sass(), UNCOMPRESSED_SIZE, &[1]), "unknown_2"),
        // A later ELF ABI.
        (patched(image("cuda13.5_s90.cubin"), 8, &[9]), "unknown_2"),
    ] {
        let container = only(&bytes);
        assert_eq!(names(&container), name);
        assert_eq!(container.open(0).unwrap().definition(), Definition::Kernels);
        assert_eq!(container.definition().unwrap(), Definition::Kernels);
    }
}

#[test]
fn ptx_under_another_label_keeps_the_label_and_its_own_target() {
    for (file, at, byte, target) in
        [("cuda13.5_p100.fatbin", ARCH, 90, "100"), ("cuda12.4_p90a.fatbin", FLAGS + 2, 0, "90a")]
    {
        let image = only(&patched(image(file), at, &[byte])).open(0).unwrap().image;
        assert_eq!(
            (&*image.kind.to_string(), &*image.text_target.unwrap().to_string()),
            ("compute_90", target)
        );
    }
}

#[test]
fn a_header_that_disagrees_with_its_payload_is_refused() {
    for (file, at, byte, why) in [
        ("cuda12.4_s80.fatbin", ARCH, 90, "`sm_80` code labelled `sm_90`"),
        ("cuda13.5_s80.fatbin", ARCH, 90, "`sm_80` code labelled `sm_90`"),
        ("cuda12.4_s90a.fatbin", FLAGS + 2, 0, "`sm_90a` code labelled `sm_90`"),
        ("cuda12.9_s120a.fatbin", FLAGS + 2, 0, "`sm_120a` code labelled `sm_120`"),
        ("cuda13.5_s120a.fatbin", FLAGS + 2, 0, "`sm_120a` code labelled `sm_120`"),
        ("cuda13.5_s100.fatbin", FLAGS + 2, 0x10, "`sm_100` code labelled `sm_100a`"),
    ] {
        assert_refused(only(&patched(image(file), at, &[byte])).open(0), why);
    }
}

#[test]
fn a_header_cannot_make_ptx_older_than_its_text() {
    let bytes = patched(image("cuda13.5_p90.fatbin"), ENTRY + 24, &[0, 0, 7, 0]);
    let ImageKind::Ptx(_, isa) = only(&bytes).open(0).unwrap().image.kind else { panic!() };
    assert_eq!(isa.to_string(), "9.5");
}

#[test]
fn the_flag_for_a_is_not_a_suffix_below_sm_90() {
    let e_flags = 0x30;
    assert_eq!(listed(&patched(image("cuda12.4_s80.cubin"), e_flags + 1, &[0x0d])), ["sm_80"]);
}

#[test]
fn a_payload_must_decompress_to_the_stated_size() {
    for file in ["cuda12.4_p75.fatbin", "cuda13.5_p75.fatbin"] {
        let size = only(&image(file)).sizes()[0].uncompressed;
        for wrong in [0, size - 1, size + 1, 1 << 29] {
            let bytes = patched(image(file), UNCOMPRESSED_SIZE, &wrong.to_le_bytes());
            assert_refused(only(&bytes).open(0), "should decompress to");
        }
    }
}

#[test]
fn the_start_of_a_payload_is_read_without_its_end() {
    // Three blocks that each repeat one byte, and then one of a reserved type.
    let block =
        |len: u32, kind: u32, byte| patched((len << 3 | kind).to_le_bytes().into(), 3, &[byte]);
    let zstd = [
        &b"\x28\xb5\x2f\xfd\xa0\x00\x00\x04\x00"[..],
        &block(100, 2, 1),
        &block(100, 2, 2),
        &block(100, 2, 3),
        &block(0, 7, 0),
    ];
    // One literal, 149 copies of it, another literal, and then a match from before the start.
    let lz4 = b"\x1f\x01\x01\x00\x82\x10\x02\xff\xff";
    for (stored, storage) in [(&zstd.concat()[..], Storage::Zstd), (lz4, Storage::Lz4)] {
        let stream = Stream { stored: Span::new(stored), storage, size: 1 << 18 };
        let start = stream.start(151).unwrap();
        assert_eq!((start[0], start[99], start[150]), (1, 1, 2));
        assert_refused(stream.start(usize::MAX), "should decompress to");
    }
}
