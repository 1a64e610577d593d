//! Files that ask for too much are refused before the work is done.

use super::*;
use crate::read::limits::{ARCHIVE_DEPTH, CONTAINER_IMAGES, CONTAINERS};

#[test]
fn a_file_may_hold_many_more_containers_than_cufft_but_not_any_number() {
    let empty = container_of(&[]);
    assert_eq!(containers(&empty.repeat(100_000)).unwrap().len(), 100_000);
    assert_refused(containers(&empty.repeat(CONTAINERS.most + 1)), "containers in one file");
}

#[test]
fn images_are_limited_in_number_and_size() {
    let ptx = image("cuda13.5_p75.fatbin");
    let many = |count| container_of(&ptx[ENTRY..].repeat(count));
    assert_eq!(only(&many(CONTAINER_IMAGES.most)).images().len(), CONTAINER_IMAGES.most);
    assert_refused(containers(&many(CONTAINER_IMAGES.most + 1)), "images in one container");

    let group = patched(fixture("groups.size.fatbin"), ENTRY + 64, &[0xff; 4]);
    assert_refused(containers(&group), "images in one group");

    let huge = patched(ptx, ENTRY + 56, &[0xff; 8]);
    assert_refused(containers(&huge), "bytes in one image");
}

#[test]
fn archives_nest_only_so_deep() {
    let nested =
        |depth| (0..depth).fold(image("cuda12.4_p75.fatbin"), |inner, _| archive(&[("a", &inner)]));
    assert_eq!(listed(&nested(ARCHIVE_DEPTH.most)), ["compute_75"]);
    assert_refused(containers(&nested(ARCHIVE_DEPTH.most + 1)), "archives inside one another");
}

#[test]
fn sections_cannot_make_the_same_bytes_be_read_twice() {
    let bytes = fixture("windows.dll");
    let (from, to) = (position(&bytes, b".nv_fatb"), position(&bytes, b"__nv_rel"));
    let twice = patched(bytes.clone(), to, &bytes[from..from + 40]);
    assert_refused(containers(&twice), "overlapping sections");
}
