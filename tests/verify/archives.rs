//! Wheels, tars and conda packages.

use std::fs;

use crate::json;
use crate::scratch::{Scratch, files};

const ZIP: &str = "python3 -m zipfile -c";

fn two_libraries() -> Scratch {
    let scratch = Scratch::new();
    scratch.fatbin("lib/a.so", &["s90"]).fatbin("lib/b.so", &["s80"]).write("lib/c.py", "pass");
    scratch
}

fn python_tar(name: &str, compression: &str) -> String {
    format!(
        "python3 -c \"import tarfile; t = tarfile.open('{name}', 'w:{compression}'); t.add('lib'); t.close()\""
    )
}

/// A zstd frame that stores its data as it is, so that no compressor is needed.
fn zstd_frame(data: &[u8]) -> Vec<u8> {
    let last_raw_block = ((data.len() as u32) << 3 | 1).to_le_bytes();
    [&[0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3], &last_raw_block[..3], data].concat()
}

#[test]
fn each_member_of_each_kind_of_archive_is_judged_alone() {
    let scratch = two_libraries();
    scratch.sh(&format!("{ZIP} x.whl lib"));
    for (name, compression) in
        [("x.tar", ""), ("x.tgz", "gz"), ("x.tar.bz2", "bz2"), ("x.txz", "xz")]
    {
        scratch.sh(&python_tar(name, compression));
    }
    let tar = fs::read(scratch.at("x.tar")).unwrap();
    let skippable = b"\x50\x2a\x4d\x18\x01\0\0\0x".to_vec();
    let frames = [zstd_frame(&tar[..3000]), skippable, zstd_frame(&tar[3000..])];
    scratch.write("pkg-x.tar.zst", frames.concat()).sh(&format!("{ZIP} x.conda pkg-x.tar.zst"));
    for name in ["x.whl", "x.tar", "x.tgz", "x.tar.bz2", "x.txz", "pkg-x.tar.zst", "x.conda"] {
        let outcome = scratch.cli(&format!("verify {name} --gpu 9.0 --json")).exits(1);
        assert_eq!(
            files(&outcome),
            [format!("{name}!lib/a.so sass"), format!("{name}!lib/b.so none")]
        );
    }
}

#[test]
fn archives_are_read_in_folders_and_in_one_another() {
    let scratch = two_libraries();
    scratch.sh(&format!(
        "rm lib/b.so; gzip -k lib/a.so; {ZIP} x.whl lib; mkdir d; tar czf d/y.tgz x.whl"
    ));
    let expected = ["d/y.tgz!x.whl!lib/a.so sass", "d/y.tgz!x.whl!lib/a.so.gz!a.so sass"];
    assert_eq!(files(&scratch.cli("verify d --gpu 9.0 --json").exits(0)), expected);
    assert_eq!(json(&scratch.cli("inspect x.whl --json"))["files"][0]["path"], "x.whl!lib/a.so");
    scratch.sh(&format!("{ZIP} pure.whl lib/c.py"));
    scratch.cli("verify pure.whl --gpu 9.0").exits(1).fails("coverage-gap");
}

#[test]
fn damage_is_reported_even_where_it_hides_a_member() {
    let scratch = two_libraries();
    scratch.sh(&python_tar("x.tar", "")).sh("gzip -k x.tar");
    scratch.sh("python3 -c \"import zipfile; z = zipfile.ZipFile('x.zip', 'w'); z.write('lib/a.so'); z.write('lib/b.so'); z.close()\"");
    let [tar, gzip, zip] =
        ["x.tar", "x.tar.gz", "x.zip"].map(|it| fs::read(scratch.at(it)).unwrap());
    let find =
        |bytes: &[u8], text: &[u8]| bytes.windows(text.len()).position(|it| it == text).unwrap();
    let blanked = |bytes: &[u8], at: usize, len: usize| {
        [&bytes[..at], &vec![0; len], &bytes[at + len..]].concat()
    };
    let second = find(&tar, b"lib/b.so");
    let cases = [
        ("between.tar", tar[..second].to_vec()),
        ("within.tar", tar[..second + 600].to_vec()),
        ("blank.tar", blanked(&tar, second, 512)),
        ("cut.tgz", gzip[..gzip.len() - 4].to_vec()),
        ("checksum.tgz", blanked(&gzip, gzip.len() - 8, 4)),
        ("start.tgz", blanked(&gzip, 0, 4)),
        ("cut.whl", zip[..zip.len() - 30].to_vec()),
        ("magic.whl", blanked(&zip, find(&zip, b"lib/b.so") + 8, 4)),
        ("other.7z", b"7z\xbc\xaf\x27\x1c".to_vec()),
    ];
    for (name, bytes) in cases {
        scratch.fatbin("d/good", &["s90"]).write(&format!("d/{name}"), bytes);
        scratch.cli("verify d --gpu 9.0").exits(2).fails("binary-invalid").says(name);
        fs::remove_file(scratch.at(&format!("d/{name}"))).unwrap();
    }
}

#[test]
fn limits_on_size_and_nesting_are_met_from_the_headers() {
    let scratch = two_libraries();
    for (name, size, kind) in [("huge", 1_u64 << 40, "0"), ("name", 1 << 32, "L")] {
        scratch.sh(&format!(
            "python3 -c \"import tarfile; i = tarfile.TarInfo('a'); i.size = {size}; i.type = b'{kind}'; \
             open('{name}.tar', 'wb').write(i.tobuf(tarfile.GNU_FORMAT) + b'a' * 2000000)\""
        ));
    }
    scratch.cli("inspect huge.tar").exits(2).says("more than 64 GiB when unpacked");
    scratch.cli("inspect name.tar").exits(2).says("larger than 1 MiB");
    scratch.sh("cp lib/a.so 0; for n in 1 2 3 4 5 6 7 8 9; do tar cf $n $((n - 1)); done");
    scratch.cli("verify 8 --gpu 9.0").exits(0);
    scratch.cli("verify 9 --gpu 9.0").exits(2).says("more than 8 archives inside one another");
}

#[test]
fn a_members_name_leads_to_no_write_and_no_read() {
    let scratch = two_libraries();
    scratch.sh("mkdir tmp; ar rcT thin.a lib/a.so; tar cf thin.tar thin.a");
    scratch.sh("python3 -c \"import zipfile; z = zipfile.ZipFile('x.zip', 'w'); z.writestr('../out.so', open('lib/a.so', 'rb').read()); z.close()\"");
    let mut verify = crate::support::cli();
    verify.args(["verify", "--gpu=9.0", "x.zip"]).env("TMPDIR", scratch.at("tmp"));
    crate::support::Outcome::of(verify.current_dir(scratch.at(""))).exits(0);
    assert!(!scratch.at("out.so").exists());
    assert_eq!(fs::read_dir(scratch.at("tmp")).unwrap().count(), 0);
    scratch.cli("verify thin.tar --gpu 9.0").exits(2).says("only names its members");
}
