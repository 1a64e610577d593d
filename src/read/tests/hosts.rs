//! Containers in objects, libraries and files of no known type.

use super::*;
use crate::arch::{DeviceLink, LinkInputs, Linkage};
use crate::read::file::containers_releasing;
use crate::read::{SNIFF_LEN, device_links, looks_like_binary};

const WRAPPER_OF_LINK: &[u8] = b"\xb1\x43\x62\x46\x02\0\0\0";

/// Each link's images, then the kernels of each of its inputs.
fn links(bytes: &[u8]) -> Vec<String> {
    let found = containers(bytes).unwrap();
    let kernels =
        |&input: &usize| found[input].open(0).unwrap().image.symbols().collect::<String>();
    let describe = |link: DeviceLink| {
        let LinkInputs::All(inputs) = link.inputs else { panic!("{link:?}") };
        let inputs = inputs.iter().map(kernels).collect::<Vec<_>>();
        format!("{} from {inputs:?}", names(&found[link.container]))
    };
    device_links(&found).into_iter().map(describe).collect()
}

#[test]
fn every_host_format_gives_the_same_containers() {
    for file in
        ["aarch64.o", "aarch64.so", "windows.obj", "windows.big.obj", "windows.dll", "windows.lib"]
    {
        let bytes = fixture(file);
        let found = containers(&bytes).unwrap();
        assert!(found.is_sorted_by_key(|container| container.offset), "{file}");
        let mut seen = Vec::new();
        for container in &found {
            assert!(bytes[container.offset..].starts_with(container.bytes), "{file}");
            let section: String = container.section.as_ref().unwrap().chars().take(8).collect();
            let Container { linkage, registered, .. } = container;
            seen.push(format!("{} {section} {linkage:?} {registered}", names(container)));
        }
        seen.sort();
        let expected = [
            "compute_75 .nv_fatb Whole true",
            "compute_80 compute_90 .nv_fatb DeviceLink true",
            "compute_89 __nv_rel Relocatable true",
            "compute_90 .data Whole false",
        ];
        assert_eq!(seen, expected, "{file}");
        assert_eq!(links(&bytes), [r#"compute_80 compute_90 from ["probe"]"#], "{file}");
    }
}

#[test]
fn each_device_link_is_found_with_its_own_inputs() {
    let lld = fixture("links.lld.so");
    assert_eq!(lld[position(&lld, WRAPPER_OF_LINK) + 8..][..8], [0; 8], "needs no relocation");
    for file in ["links.a", "links.bfd.so", "links.lld.so"] {
        let expected = [r#"sm_80 from ["kernel_80", ""]"#, r#"sm_90a from ["kernel_90a", ""]"#];
        assert_eq!(links(&fixture(file)), expected, "{file}");
    }
}

#[test]
fn a_linked_cubin_need_not_repeat_its_suffix() {
    let bytes = fixture("links.a");
    let contents = containers(&bytes).unwrap()[5].open(0).unwrap();
    assert_eq!(contents.image.kind.to_string(), "sm_90a");
    assert_eq!(Vec::from_iter(contents.image.symbols()), ["kernel_90a"]);
}

#[test]
fn inputs_that_are_absent_or_ambiguous_are_never_called_complete() {
    let inputs = |found: &[Container]| -> Vec<LinkInputs> {
        device_links(found).into_iter().map(|link| link.inputs).collect()
    };
    let unknown = [LinkInputs::Unknown, LinkInputs::Unknown];
    assert_eq!(inputs(&containers(&fixture("adjacent-links.so")).unwrap()), unknown);

    let bytes = fixture("links.a");
    let mut found = containers(&bytes).unwrap();
    assert_eq!(inputs(&[&found[..], &found[..]].concat())[..2], unknown);
    found.pop();
    assert_eq!(inputs(&found), [LinkInputs::All(vec![1, 2]), LinkInputs::Incomplete(vec![4])]);
}

#[test]
fn section_headers_are_not_needed() {
    for file in ["links.bfd.so", "links.lld.so", "aarch64.so"] {
        let (intact, stripped) = (fixture(file), without_section_headers(fixture(file)));
        let facts = |bytes| -> Vec<_> {
            let facts = |c: &Container| (c.offset, c.registered, c.linkage == Linkage::DeviceLink);
            containers(bytes).unwrap().iter().map(facts).collect()
        };
        assert_eq!(facts(&stripped), facts(&intact), "{file}");
        assert_refused(containers(&stripped[..stripped.len() / 2]), "incomplete ELF segment");
    }
}

#[test]
fn a_named_section_must_hold_containers_to_its_end() {
    let bytes = fixture("links.bfd.so");
    let found = containers(&bytes).unwrap();
    let Container { offset, bytes: own, .. } = found[1];
    let text = refusal(containers(&patched(bytes.clone(), offset, b"X")));
    assert!(text.contains(&format!("expected a fatbin container at offset {offset:#x}")), "{text}");
    assert!(text.contains("in the section `.nv_fatbin`"), "{text}");
    let blanked = patched(bytes.clone(), offset, &vec![0; own.len()]);
    assert_refused(containers(&blanked), "registered container is missing");
}

#[test]
fn a_device_link_that_cannot_be_followed_is_refused() {
    let bytes = fixture("windows.dll");
    let pointer = position(&bytes, WRAPPER_OF_LINK) + 8;
    assert_refused(containers(&patched(bytes, pointer, &[0; 8])), "cannot be found");
}

#[test]
fn copies_in_metadata_sections_are_not_counted() {
    let bytes = fixture("windows.dll");
    let name = position(&bytes, b".data\0");
    assert_eq!(listed(&bytes).len(), 4);
    assert_eq!(listed(&patched(bytes, name, b".rustc")).len(), 3);
}

#[test]
fn embedded_containers_are_found_at_any_alignment() {
    let (first, second) = (image("cuda12.4_p75.fatbin"), image("cuda13.5_s90.fatbin"));
    for lead in 1..=9 {
        let bytes = [&vec![7; lead][..], &first, b"between", &second, b"end"].concat();
        let found = containers(&bytes).unwrap();
        let places: Vec<_> = found.iter().map(|c| (c.offset, c.bytes)).collect();
        assert_eq!(places, [(lead, &first[..]), (lead + first.len() + 7, &second[..])]);
    }
}

#[test]
fn a_damaged_embedded_container_is_refused_not_passed_over() {
    let whole = image("cuda12.4_p75.fatbin");
    let short = whole[..whole.len() - 1].to_vec();
    for broken in [short, patched(whole.clone(), ENTRY + 4, &[3]), patched(whole.clone(), 8, &[1])]
    {
        refusal(containers(&[b"x", &whole[..], &broken].concat()));
    }
}

#[test]
fn a_file_without_device_code_is_an_empty_list() {
    let constants =
        [b"x", &container_of(&[])[..], &crate::read::entry::MAGIC, &[0x41; 99]].concat();
    for bytes in [&b""[..], b"MZ is not a program", b"// text\n.version control", &constants] {
        assert_eq!(listed(bytes), [""; 0]);
        assert!(!looks_like_binary(bytes));
    }
}

#[test]
fn each_known_format_is_told_from_its_start() {
    let hosts =
        ["links.a", "thin.a", "links.lld.so", "windows.dll", "windows.obj", "windows.big.obj"];
    let bare = ["cuda12.4_s90.fatbin", "cuda12.4_s90.cubin", "cuda12.4_p80.ptx"];
    for mut bytes in hosts.map(fixture).into_iter().chain(bare.map(image)) {
        bytes.truncate(SNIFF_LEN);
        assert!(looks_like_binary(&bytes));
    }
}

#[test]
fn a_long_search_releases_what_it_passed_and_misses_nothing_at_the_seams() {
    use crate::read::listing::STRIDE;
    let container = image("cuda12.4_p75.fatbin");
    for lead in [STRIDE - 3, STRIDE] {
        let bytes = [&vec![0; lead][..], &container].concat();
        let mut released = Vec::new();
        let found = containers_releasing(&bytes, true, &mut |range| released.push(range)).unwrap();
        assert_eq!(found.iter().map(|found| found.offset).collect::<Vec<_>>(), [lead]);
        assert!(matches!(&released[..], [range] if range.start == 0 && range.end >= STRIDE));
    }
}

#[test]
fn a_search_that_threads_share_misses_nothing_at_their_seams() {
    use crate::read::listing::STRIDE;
    let starts = [5 << 18, 2 << 20].into_iter().flat_map(|seam| [seam - 3, seam - 1, seam]);
    for (lead, name) in
        starts.flat_map(|it| [(it, "cuda12.4_p75.fatbin"), (it, "cuda12.9_p90a.ptx")])
    {
        let data = image(name);
        let skipped = memchr::memmem::find(&data, b".version").filter(|_| name.ends_with("ptx"));
        let bytes = [&vec![0; lead][..], &data[skipped.unwrap_or(0)..], &vec![0; STRIDE]].concat();
        let found = containers_releasing(&bytes, true, &mut |_| {}).unwrap();
        assert_eq!(found.iter().map(|found| found.offset).collect::<Vec<_>>(), [lead], "{name}");
    }
}
