//! Saved container images.

use crate::scratch::{Scratch, files};

/// The second layer removes, replaces or hides every file of the first but `kept.so`. A hard link
/// keeps `linked.so` alive.
fn two_layers() -> Scratch {
    let scratch = Scratch::new();
    for name in
        ["removed.so", "replaced.so", "opaque/a.so", "gone/a.so", "now-text.so", "linked.so"]
    {
        scratch.fatbin(&format!("1/{name}"), &["s80"]);
    }
    for name in
        [".wh.removed.so", "opaque/.wh..wh..opq", ".wh.gone", "now-text.so", ".wh.linked.so"]
    {
        scratch.write(&format!("2/{name}"), "");
    }
    for name in ["1/kept.so", "2/replaced.so", "2/opaque/b.so"] {
        scratch.fatbin(name, &["s90"]);
    }
    scratch.sh("ln 1/linked.so 1/z.so; mkdir -p i/blobs/sha256
        tar --sort=name -cf i/blobs/sha256/f1 -C 1 .; tar --sort=name -czf i/blobs/sha256/a2 -C 2 .
        tar -cf i/blobs/sha256/e3 -T /dev/null");
    scratch
}

#[track_caller]
fn assert_merged(scratch: &Scratch, archive: &str) {
    let outcome = scratch.cli(&format!("verify {archive} --gpu 9.0 --json")).exits(1);
    let expected = ["opaque/b.so sass", "replaced.so sass", "kept.so sass", "z.so none"];
    assert_eq!(files(&outcome), expected.map(|file| format!("{archive}!{file}")));
}

#[test]
fn docker_layers_apply_in_the_manifests_order_with_whiteouts() {
    let scratch = two_layers();
    let layers = r#"["old/layer.tar", "blobs/sha256/a2", "blobs/sha256/e3"]"#;
    scratch.write("i/manifest.json", format!(r#"[{{"RepoTags": null, "Layers": {layers}}}]"#));
    scratch.sh(
        "mkdir i/old; ln -s ../blobs/sha256/f1 i/old/layer.tar; tar cf x.tar -C i .; gzip -k x.tar",
    );
    assert_merged(&scratch, "x.tar");
    assert_merged(&scratch, "x.tar.gz");
    scratch.sh("rm i/blobs/sha256/a2; tar cf x.tar -C i .");
    scratch.cli("verify x.tar --gpu 9.0").exits(2).says("the layer `blobs/sha256/a2` is missing");
}

#[test]
fn an_oci_index_leads_to_the_platforms_that_the_archive_holds() {
    let scratch = two_layers();
    let list = |key: &str, digests: &[&str]| {
        let entries: Vec<_> =
            digests.iter().map(|it| format!(r#"{{"digest": "sha256:{it}"}}"#)).collect();
        format!(r#"{{"{key}": [{}]}}"#, entries.join(","))
    };
    scratch.write("i/oci-layout", "{}").write("i/index.json", list("manifests", &["10"]));
    scratch.write("i/blobs/sha256/10", list("manifests", &["absent", "11", "10"]));
    scratch.write("i/blobs/sha256/11", list("layers", &["f1", "a2"])).sh("tar cf x.tar -C i .");
    assert_merged(&scratch, "x.tar");
    assert_merged(&scratch, "i");
    scratch.fatbin("i/beside.so", &["s80"]);
    assert!(files(&scratch.cli("verify i --gpu 9.0 --json")).contains(&"i/beside.so none".into()));
}
