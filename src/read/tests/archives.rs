//! Static libraries, rlibs and thin archives.

use super::*;
use crate::read::thin_members;

fn members(bytes: &[u8]) -> Vec<String> {
    let describe = |c: &Container| format!("{}: {}", c.member.as_ref().unwrap(), names(c));
    containers(bytes).unwrap().iter().map(describe).collect()
}

#[test]
fn members_of_any_kind_are_read_and_named() {
    let inner = archive(&[("k.ptx", &image("cuda12.4_p80.ptx"))]);
    let cubin = image("cuda12.4_s90.cubin");
    let bytes = archive(&[("notes", b"odd"), ("k.cubin", &cubin), ("inner.a", &inner)]);
    assert_eq!(members(&bytes), ["k.cubin: sm_90", "inner.a(k.ptx): compute_80"]);
}

#[test]
fn an_rlib_counts_what_its_metadata_repeats_once() {
    let (used, unused) = (image("cuda12.4_p75.fatbin"), image("cuda12.4_p89.fatbin"));
    let metadata = [b"rust", &used[..], &unused, &unused].concat();
    let bytes = archive(&[("lib.rmeta", &metadata), ("a.o", &used), ("b.o", &used)]);
    assert_eq!(members(&bytes), ["lib.rmeta: compute_89", "a.o: compute_75", "b.o: compute_75"]);
}

#[test]
fn a_thin_archive_gives_paths_and_never_an_empty_list() {
    let thin = fixture("thin.a");
    assert_eq!(thin_members(&thin).unwrap().unwrap(), ["whole.o", "caller80.o"].map(PathBuf::from));
    assert_eq!(thin_members(&fixture("links.a")).unwrap(), None);
    assert_refused(containers(&thin), "thin archive");
    assert_refused(containers(&archive(&[("thin.a", &thin)])), "thin archive");
    for lost in [1, 60] {
        refusal(thin_members(&thin[..thin.len() - lost]));
    }
}

#[test]
fn an_archive_cut_between_members_is_refused_by_its_index() {
    let bytes = fixture("links.a");
    let last = position(&bytes, b"callee90a.o/");
    assert_refused(containers(&bytes[..last]), &format!("archive member at offset {last:#x}"));
}

#[test]
fn a_fault_names_its_member_and_its_place_in_the_archive() {
    let whole = image("cuda12.4_p75.fatbin");
    let text = refusal(containers(&archive(&[("k.fatbin", &whole[..100])])));
    assert!(
        text.contains("container at offset 0x44") && text.contains("member `k.fatbin`"),
        "{text}"
    );

    let bytes = archive(&[("k.fatbin", &patched(image("cuda12.4_s75.fatbin"), ENTRY + 28, &[80]))]);
    let text = refusal(only(&bytes).open(0));
    assert!(text.contains("at offset 0x54") && text.contains("member `k.fatbin`"), "{text}");
}
