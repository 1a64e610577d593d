//! Saved container images.

use serde_json::{Value, json};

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

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";

fn descriptor(media_type: &str, digest: &str) -> Value {
    json!({"mediaType": media_type, "digest": format!("sha256:{digest}")})
}

fn write_manifest(scratch: &Scratch, digest: &str, config: Value, layers: &[Value]) -> Value {
    let manifest = json!({"config": config, "layers": layers});
    scratch.write(&format!("i/blobs/sha256/{digest}"), manifest.to_string());
    descriptor(MANIFEST, digest)
}

fn write_index(scratch: &Scratch, entries: &[Value]) {
    scratch.write("i/oci-layout", "{}").write("i/blobs/sha256/c0", "{}");
    scratch
        .write("i/index.json", json!({"manifests": entries}).to_string())
        .sh("tar cf x.tar -C i .");
}

#[test]
fn platforms_that_only_the_index_lists_are_read_as_images_too() {
    let scratch = two_layers();
    scratch.fatbin("0/own.so", &["s90"]).sh("tar cf i/blobs/sha256/b0 -C 0 .");
    let listed = json!([{"Config": "blobs/sha256/c0", "RepoTags": ["app:1"], "Layers": ["blobs/sha256/b0"]}]);
    scratch.write("i/manifest.json", listed.to_string());
    let platform = |digest, config, layers: &[&str]| {
        let layers = Vec::from_iter(layers.iter().map(|layer| descriptor(LAYER, layer)));
        write_manifest(&scratch, digest, descriptor(CONFIG, config), &layers)
    };
    let not_pulled = platform("12", "absent", &["b0", "absent"]);
    write_index(
        &scratch,
        &[platform("10", "c0", &["b0"]), platform("11", "c0", &["f1", "a2"]), not_pulled],
    );
    let expected = [
        "app:1!own.so sass",
        "11!opaque/b.so sass",
        "11!replaced.so sass",
        "11!kept.so sass",
        "11!z.so none",
    ];
    for saved in ["x.tar", "i"] {
        let outcome = scratch.cli(&format!("verify {saved} --gpu 9.0 --json")).exits(1);
        assert_eq!(files(&outcome), expected.map(|file| format!("{saved}!{file}")));
    }
    scratch.sh("rm i/blobs/sha256/a2").cli("verify i --gpu 9.0").exits(2).says("a2` is missing");
}

#[test]
fn a_blob_of_an_unknown_media_type_is_no_error_and_is_read_by_its_contents() {
    let scratch = two_layers();
    scratch.write("i/blobs/sha256/d0", "SPDXVersion: SPDX-2.3").write("i/blobs/sha256/d1", "<a/>");
    let (config, sbom) = (descriptor(CONFIG, "c0"), descriptor("text/spdx", "d0"));
    let mut layers =
        [descriptor(LAYER, "f1"), sbom.clone(), descriptor(&format!("{LAYER}+gzip"), "a2")];
    // ORAS gives any file the media type of a layer.
    let empty = descriptor("application/vnd.oci.empty.v1+json", "c0");
    let entries = [
        write_manifest(&scratch, "10", config.clone(), &layers),
        write_manifest(&scratch, "11", config.clone(), &[sbom]),
        write_manifest(&scratch, "12", empty, &[descriptor(LAYER, "d1")]),
        descriptor("application/xml", "d1"),
    ];
    write_index(&scratch, &entries);
    assert_merged(&scratch, "x.tar");
    assert_merged(&scratch, "i");

    layers[0]["size"] = json!(1 << 30);
    write_manifest(&scratch, "10", config, &layers);
    scratch.cli("verify i --gpu 9.0").exits(2).says("f1` is truncated");

    scratch.sh("rm i/blobs/sha256/[fa]?").fatbin("i/blobs/sha256/d1", &["s80"]);
    write_index(&scratch, &entries[1..]);
    let outcome = scratch.cli("verify x.tar --gpu 9.0 --json").exits(1);
    assert_eq!(files(&outcome), ["x.tar!blobs/sha256/d1 none"]);
}

/// An image whose index and manifest.json list the layer `b0`, which passes on 9.0.
fn one_layer() -> (Scratch, Value) {
    let scratch = two_layers();
    scratch
        .fatbin("0/own.so", &["s90"])
        .sh("tar cf i/blobs/sha256/b0 -C 0 .; rm i/blobs/sha256/[fa]?");
    scratch.write("i/manifest.json", r#"[{"Layers": ["blobs/sha256/b0"]}]"#);
    let image =
        write_manifest(&scratch, "10", descriptor(CONFIG, "c0"), &[descriptor(LAYER, "b0")]);
    (scratch, image)
}

#[test]
fn a_layer_that_is_truncated_or_of_an_unknown_kind_does_not_pass_unread() {
    let (scratch, _) = one_layer();
    scratch.write("i/blobs/sha256/d0", [&[0; 1024][..], b"\xe2\xe1\xf5\xe0"].concat());
    let mut truncated = descriptor(LAYER, "e3");
    truncated["size"] = json!(1 << 30);
    for (layer, said) in [
        (descriptor("application/vnd.erofs.layer.v1", "d0"), "a layer is not a tar"),
        (descriptor("application/vnd.example.layer", "absent"), "absent` is missing"),
        (truncated, "e3` is truncated"),
    ] {
        let layers = [descriptor(LAYER, "b0"), layer];
        write_index(&scratch, &[write_manifest(&scratch, "10", descriptor(CONFIG, "c0"), &layers)]);
        scratch.cli("verify x.tar --gpu 9.0").exits(2).says(said);
    }
}

#[test]
fn only_another_platform_may_be_saved_without_its_layers() {
    let (scratch, saved) = one_layer();
    let layers = [descriptor(LAYER, "b0"), descriptor(LAYER, "absent")];
    let other = write_manifest(&scratch, "11", descriptor(CONFIG, "c1"), &layers);
    write_index(&scratch, &[saved, other]);
    for (config, status) in [(r#"{"architecture": "arm64"}"#, 0), ("{}", 2)] {
        scratch.write("i/blobs/sha256/c1", config).cli("verify i --gpu 9.0").exits(status);
    }
}

#[test]
fn a_leftover_installer_or_package_in_an_image_is_a_warning() {
    let (scratch, _) = one_layer();
    scratch.write("0/keyring.deb", "!<arch>\ndebian-binary");
    scratch.sh("(echo '#!/bin/sh'; cat /bin/sh) > 0/conda.sh; tar cf i/blobs/sha256/b0 -C 0 .");
    let outcome = scratch.cli("verify i --gpu 9.0").exits(0);
    outcome.says("`i!conda.sh` is an installer").says("`i!keyring.deb` is a Debian package");
    scratch.cli("verify i --gpu 9.0 --deny-warnings").exits(1);
    scratch.cli("verify 0 --gpu 9.0").exits(2);
    for command in ["inspect i", "diff i i"] {
        scratch.cli(command).exits(0).says("`i!conda.sh` is an installer");
    }
}

/// The files of an image. Each layer is words: `name<file`, a hard link `name=target`, or a symlink
/// `name>target`. The files `old` and `new` have code for 8.0 and for 9.0.
fn files_of_layers(layers: &[&str], status: i32) -> Vec<String> {
    let scratch = Scratch::new();
    scratch.fatbin("old", &["s80"]).fatbin("new", &["s90"]).write("empty", "");
    let names = Vec::from_iter((0..layers.len()).map(|index| format!("{index}.tar")));
    scratch.write("i/manifest.json", json!([{"Layers": names}]).to_string());
    let script = "import re, tarfile
for index, layer in enumerate(layers):
    with tarfile.open(f'i/{index}.tar', 'w') as tar:
        for word in layer.split():
            name, sign, other = re.split('([<=>])', word)
            if sign == '<':
                tar.add(other, name)
            else:
                link = tarfile.TarInfo(name)
                link.type, link.linkname = tarfile.LNKTYPE if sign == '=' else tarfile.SYMTYPE, other
                tar.addfile(link)
";
    scratch.write("make.py", format!("layers = {layers:?}\n{script}")).sh("python3 make.py");
    let mut found = files(&scratch.cli("verify i --gpu 9.0 --json").exits(status));
    found.sort();
    found
}

#[test]
fn a_hard_link_keeps_the_file_that_a_lower_layer_had_under_that_name() {
    for (layers, expected) in [
        (&["a<old", "b=a"][..], &["i!a none", "i!b none"][..]),
        (&["a<old", "b=a", ".wh.a<empty"], &["i!b none"]),
        (&["a<old", "b=./a c=/a", "a<new"], &["i!a sass", "i!b none", "i!c none"]),
        (&["a<old", "b=a a<new"], &["i!a sass", "i!b none"]),
        (&["a<old", "b=a", "c=b", ".wh.a<empty .wh.b<empty"], &["i!c none"]),
        (&["usr/lib/a<old lib>usr/lib", "b=lib/a", "usr/.wh..wh..opq<empty"], &["i!b none"]),
        (
            &["lib/a<new", "lib>usr/lib usr/lib/a<old", "b=lib/a", "usr/lib/.wh.a<empty"],
            &["i!b none"],
        ),
        (&["lib>usr/lib", "lib/a<old b=usr/lib/a"], &["i!lib/a none"]),
    ] {
        assert_eq!(files_of_layers(layers, 1), expected, "{layers:?}");
    }
    assert_eq!(files_of_layers(&["a<old", "a<new", "b=a", ".wh.a<empty"], 0), ["i!b sass"]);
    assert_eq!(files_of_layers(&["a<old", "b=a", "a<new .wh.b<empty"], 0), ["i!a sass"]);
    assert_eq!(files_of_layers(&["a<new", "b=b"], 2), ["i!a sass", "i!b unknown"]);
}

#[test]
fn a_binary_that_is_named_like_the_loaders_configuration_is_judged() {
    let found = files_of_layers(&["etc/ld.so.conf.d/a.conf<old etc/ld.so.cuda/a<old"], 1);
    assert_eq!(found, ["i!etc/ld.so.conf.d/a.conf none", "i!etc/ld.so.cuda/a none"]);
}
