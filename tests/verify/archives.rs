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

/// A command that writes a zip of both libraries to the end of a file.
fn python_zip(name: &str, method: &str) -> String {
    format!(
        "python3 -c \"import zipfile; z = zipfile.ZipFile('{name}', 'a', zipfile.ZIP_{method}); \
         z.write('lib/a.so'); z.write('lib/b.so'); z.close()\""
    )
}

#[track_caller]
fn assert_both(scratch: &Scratch, given: &str, archive: &str) {
    let outcome = scratch.cli(&format!("verify {given} --gpu 9.0 --json")).exits(1);
    assert_eq!(files(&outcome), ["a.so sass", "b.so none"].map(|it| format!("{archive}!lib/{it}")));
}

#[test]
fn a_zip_is_read_after_a_script_or_a_program_wherever_it_is() {
    let scratch = two_libraries();
    let preamble =
        |lines| format!("#!/bin/sh\n{}exit\n", "# pex looks for Python.\n".repeat(lines));
    scratch.write("short", "#!/usr/bin/env python3\n").write("batch", "@echo off");
    scratch.write("long", preamble(400)).write("huge", preamble(20_000));
    scratch.compile("program", "int main() {}", "").sh(&python_zip("plain", "DEFLATED"));
    scratch.write("i/manifest.json", r#"[{"Layers": ["1.tar"]}]"#);
    for prefix in ["short", "long", "huge", "batch", "program"] {
        // Python counts the offsets from the start of the file, and `cat` leaves them as they are.
        let adjusted = format!("cp {prefix} d/app; {}", python_zip("d/app", "DEFLATED"));
        for script in [adjusted, format!("cat {prefix} plain > d/app")] {
            scratch.sh(&format!(
                "mkdir -p d; {script}; tar cf x.tar d; tar czf i/1.tar d; {ZIP} x.zip d; gzip -c d/app > app.gz"
            ));
            assert_both(&scratch, "d/app", "d/app");
            assert_both(&scratch, "d", "d/app");
            for outer in ["x.tar", "x.zip", "i"] {
                assert_both(&scratch, outer, &format!("{outer}!d/app"));
            }
            assert_both(&scratch, "app.gz", "app.gz!app");
        }
    }
    scratch.with_kernel("d/app", "int main() {}", "").sh("cat plain >> d/app");
    assert_eq!(files(&scratch.cli("verify d --gpu 9.0 --json").exits(1))[0], "d/app sass");
    scratch.sh("cat long plain | head -c -30 > d/app; cp lib/a.so long short d; tar czf x.tgz d");
    for given in ["d", "x.tgz"] {
        scratch.cli(&format!("verify {given} --gpu 9.0")).exits(2).says("d/app");
    }
    scratch.sh("rm d/app").cli("verify d --gpu 9.0 --deny-warnings").exits(0);
}

#[test]
fn what_follows_an_installers_script_is_read_or_reported() {
    let scratch = two_libraries();
    scratch.write("script", format!("#!/bin/sh\n{}exit\n", "# The licence.\n".repeat(1000)));
    for flags in ["c", "cz"] {
        scratch.sh(&format!("mkdir -p d; (cat script; tar --sort=name -{flags}f - lib) > d/x.run"));
        assert_both(&scratch, "d", "d/x.run");
    }
    scratch.sh("(cat script /bin/sh; tar cf - lib) > d/x.run");
    scratch.cli("verify d --gpu 9.0").exits(2).says("a script with a program after it");
}

#[test]
fn a_payload_is_found_after_a_script_of_any_length_and_before_a_signature() {
    let scratch = two_libraries();
    scratch.write("script", format!("#!/bin/sh\n{}exit\n", "# The licence.\n".repeat(30_000)));
    for compression in ["", "gz", "bz2", "xz"] {
        scratch.sh(&python_tar("payload", compression));
        scratch
            .sh("mkdir -p d; (cat script payload; echo; echo signed) > d/x.run; tar czf x.tgz d");
        assert_both(&scratch, "d", "d/x.run");
        assert_both(&scratch, "x.tgz", "x.tgz!d/x.run");
    }
    scratch.sh(&python_zip("zip", "DEFLATED"));
    for payload in [
        "cat payload; echo; cat payload",
        "echo text | gzip; cat zip",
        r"printf '\004\042\115\030\0'",
        r"printf ']\0\0\200\0'",
    ] {
        scratch.sh(&format!("(cat script; {payload}) > d/x.run"));
        scratch.cli("verify d --gpu 9.0").exits(2).says("d/x.run");
    }
    scratch.write("policy.toml", "[[except]]\nfiles = 'x.run'\nreason = 'a leftover'");
    scratch.sh("cp lib/a.so d; tar czf x.tgz d").cli("verify x.tgz --gpu 9.0").says("[[except]]");
    scratch.cli("verify x.tgz --gpu 9.0 --policy policy.toml").exits(0);
}

#[test]
fn an_appended_zip_is_read_before_padding_and_before_another_zip() {
    let scratch = two_libraries();
    scratch.write("script", "#!/bin/sh\n").write("blob", "junkjunk").write("padding", [0; 8]);
    scratch
        .compile("program", "int main() {}", "")
        .sh(&format!("{ZIP} a lib/a.so; {ZIP} b lib/b.so"));
    for prefix in ["script", "blob", "program"] {
        scratch.sh(&format!("mkdir -p d; cat {prefix} b a padding > d/app; tar czf x.tgz d"));
        for (given, app) in [("d", "d/app"), ("x.tgz", "x.tgz!d/app")] {
            let outcome = scratch.cli(&format!("verify {given} --gpu 9.0 --json")).exits(1);
            assert_eq!(files(&outcome), [format!("{app}!a.so sass"), format!("{app}!b.so none")]);
        }
    }
    let outcome =
        scratch.sh("cat blob lib/b.so a > app").cli("verify app --gpu 9.0 --json").exits(1);
    assert_eq!(files(&outcome), ["app!a.so sass", "app none"]);
}

#[test]
fn a_zip_is_read_with_each_compression_that_python_writes() {
    let scratch = two_libraries();
    for method in ["BZIP2", "LZMA"] {
        scratch.sh(&python_zip(method, method));
        assert_both(&scratch, method, method);
    }
    let mut zip = fs::read(scratch.at("LZMA")).unwrap();
    let window = 30 + "lib/a.so".len() + 5;
    zip[window..window + 4].fill(0xff);
    scratch.write("LZMA", zip).cli("verify LZMA --gpu 9.0").exits(2).says("larger than 256 MiB");

    // Python writes zstd only from 3.14 on, so the list of members is changed to name that method.
    scratch.write("frame", zstd_frame(&fs::read(scratch.at("lib/a.so")).unwrap()));
    scratch.write(
        "make.py",
        "import lzma, zipfile, zlib
plain = open('lib/a.so', 'rb').read()
for name, method, data, error in [
    ('zstd', 93, open('frame', 'rb').read(), 0), ('xz', 95, lzma.compress(plain), 0), ('bad', 95, lzma.compress(plain), 1)
]:
    with zipfile.ZipFile(name, 'w') as z:
        z.writestr('a.so', data)
        i = z.filelist[0]
        i.compress_type, i.file_size, i.CRC = method, len(plain), zlib.crc32(plain) ^ error
",
    );
    let outcome = scratch.sh("python3 make.py").cli("verify zstd xz --gpu 9.0 --json").exits(0);
    assert_eq!(files(&outcome), ["zstd!a.so sass", "xz!a.so sass"]);
    scratch.cli("verify bad --gpu 9.0").exits(2).says("the checksum does not match");
}

#[test]
fn a_member_that_a_zips_directory_hides_is_read_or_reported() {
    let scratch = two_libraries();
    scratch.write(
        "make.py",
        "import types, zipfile
def make(name, *members):
    with zipfile.ZipFile(name, 'w') as z:
        for file, inner in members:
            z.write(file, inner)
    return open(name, 'rb').read()
make('twice', ('lib/b.so', 'x.so'), ('lib/b.so', 'x.so'), ('lib/a.so', 'x.so'))
good, bad = make('good', ('lib/a.so', None)), make('bad', ('lib/b.so', None))
# Without a way to seek, Python writes each member's sizes after its data.
with open('streamed', 'wb') as out:
    with zipfile.ZipFile(types.SimpleNamespace(write=out.write, flush=out.flush), 'w') as z:
        z.write('lib/b.so', 'x.so')
        z.write('lib/a.so', 'x.so')
open('unlisted', 'wb').write(bad[:-30] + good)
open('trailing', 'wb').write(good + bad[:-30])
open('joined', 'wb').write(bad + good)
open('cut', 'wb').write(make('outer', ('lib/b.so', None), ('good', None))[:-30])
both = make('both', ('lib/a.so', None), ('lib/b.so', None))
open('miscounted', 'wb').write(both[:-14] + bytes([1, 0, 1, 0]) + both[-10:])
with zipfile.ZipFile('good', 'a') as z:
    link = zipfile.ZipInfo('link.zip')
    link.external_attr = 0o120777 << 16
    z.writestr(link, 'elsewhere.zip')
",
    );
    let outcome = scratch.sh("python3 make.py").cli("verify twice --gpu 9.0 --json").exits(1);
    assert_eq!(files(&outcome), ["twice!x.so sass", "twice!x.so none", "twice!x.so none"]);
    for name in ["streamed", "joined", "miscounted"] {
        let outcome = scratch.cli(&format!("verify {name} --gpu 9.0 --json")).exits(1);
        assert_eq!(files(&outcome).len(), 2, "{name}");
    }
    for name in ["cut", "unlisted", "trailing"] {
        scratch.cli(&format!("verify {name} --gpu 9.0")).exits(2).fails("binary-invalid");
    }
    scratch.cli("verify good --gpu 9.0").exits(0);
}

#[test]
fn appledouble_files_are_known_by_their_contents() {
    let scratch = Scratch::new();
    let attributes = [&b"\0\x05\x16\x07\0\x02\0\0Mac OS X        "[..], &[0; 200]].concat();
    for name in ["._x.zip", "._x.whl", "._x.conda", "__MACOSX/._lib.so", "._x.tar.gz", "._a.ptx"] {
        scratch.write(&format!("d/{name}"), &attributes);
    }
    scratch.fatbin("d/._real.so", &["s90"]).sh(&format!("{ZIP} x.zip d; tar czf x.tgz d"));
    let outcome = scratch.cli("verify d x.zip x.tgz --gpu 9.0 --deny-warnings --json").exits(0);
    assert_eq!(files(&outcome), ["", "x.zip!", "x.tgz!"].map(|it| format!("{it}d/._real.so sass")));
    scratch.write("d/._x.zip", "damaged").cli("verify d --gpu 9.0").exits(2).says("._x.zip");
}

#[test]
fn an_unusual_start_does_not_hide_device_code() {
    let scratch = two_libraries();
    let ptx = fs::read_to_string(crate::image("cuda12.4_p80.ptx")).unwrap();
    let ptx = &ptx[ptx.find(".version").unwrap()..];
    let library = fs::read(scratch.at("lib/b.so")).unwrap();
    let tar = fs::read(scratch.sh("tar cf x.tar lib/b.so").at("x.tar")).unwrap();
    let cases = [
        ("licensed", ("// The licence.\n".repeat(400) + ptx).into_bytes(), 1),
        ("marked.ptx", format!("\u{feff}{ptx}").into_bytes(), 1),
        ("padded.so.1", [&[0; 64], &library[..]].concat(), 1),
        ("skipping", [b"\x5e\x2a\x4d\x18\0\0\0\0".to_vec(), zstd_frame(&library)].concat(), 1),
        ("blank.tar", [&[0; 512], &tar[512..]].concat(), 2),
        ("b.so.1.lz4", b"\x04\x22\x4d\x18".to_vec(), 2),
        ("X.TXZ", b"damaged".to_vec(), 2),
        ("initrd", format!("070701{:0104}b.so\0", 0).into_bytes(), 2),
        ("app", b"\x7fELF\x02\x01\x01\0AI\x02\0\0\0\0\0".to_vec(), 2),
    ];
    scratch.fatbin("d/good", &["s75"]).write("d/libc.so", "GROUP ( libc.so.6 )");
    scratch.write("d/System.dll.br", b"\x1b\xff\x03");
    scratch.write("d/model.pth.tar", b"\x80\x02").write("d/table.csv.lz4", b"\x04\x22\x4d\x18");
    for (name, bytes, status) in cases {
        scratch.write(&format!("d/{name}"), bytes);
        scratch.cli("verify d --gpu 7.5").exits(status).says(name);
        fs::remove_file(scratch.at(&format!("d/{name}"))).unwrap();
    }
    scratch.cli("verify d --gpu 7.5 --deny-warnings").exits(0);
}
