//! Writing a guard as an ELF or COFF object, and objects as an archive.
//!
//! These are written by hand because users of prebuilt modules have no compiler and no archiver, and
//! because the writer of the `object` crate would add four crates to every user's build.

use super::claims::{Claim, Side};
use crate::arch::Platform;
use crate::hash::fingerprint;
use crate::sys::Env;

/// The object format of a target, with that format's number for the processor.
#[derive(Clone, Copy)]
pub(super) enum Format {
    /// The flag says whether the claims must stay in the linked program, as mold requires.
    Elf(u16, bool),
    Coff(u16),
}

/// An object that has no code.
#[derive(Clone, Copy)]
pub(super) struct Object<'a> {
    pub claims: &'a [Claim],
    /// Who makes the claims. An ELF linker prints this as the name of their section.
    pub author: &'a str,
    /// The build record, for the section that `check_gpus!` reads. It may be empty.
    pub record: &'a [u8],
}

impl Format {
    /// `None` for a target that CUDA does not support.
    pub fn of(env: &Env, platform: &Platform) -> Option<Format> {
        let (elf, coff) = match platform.processor() {
            "x86_64" => (62, 0x8664),
            "aarch64" => (183, 0xaa64),
            _ => return None,
        };
        let is_linux =
            ["-linux-gnu", "-linux-musl"].iter().any(|end| platform.target.ends_with(end));
        if platform.is_msvc() {
            Some(Format::Coff(coff))
        } else {
            is_linux.then_some(Format::Elf(elf, uses_mold(env)))
        }
    }

    pub fn write(self, object: &Object<'_>) -> Vec<u8> {
        match self {
            Format::Elf(machine, keeps_claims) => elf(object, machine, keeps_claims),
            Format::Coff(machine) => coff(object, machine),
        }
    }
}

/// Whether the linker is mold. mold 1.10 drops unused sections before it looks for duplicate
/// symbols, so the claims must be marked as retained. Other linkers drop them after the check,
/// which keeps the sentences out of the program's symbol table.
fn uses_mold(env: &Env) -> bool {
    let has_name =
        |name| env.unwatched_var(name).is_some_and(|it| it.to_string_lossy().contains("mold"));
    // `mold -run` sets the last of these.
    has_name("CARGO_ENCODED_RUSTFLAGS")
        || has_name("RUSTC_LINKER")
        || env.var("MOLD_PATH").is_some()
}

/// Appends numbers in little-endian order. Each comes with its size in bytes.
fn put(bytes: &mut Vec<u8>, fields: &[(usize, usize)]) {
    for &(value, size) in fields {
        bytes.extend_from_slice(&(value as u64).to_le_bytes()[..size]);
    }
}

#[derive(Default)]
struct ElfSection {
    name: usize,
    kind: usize,
    flags: usize,
    link: usize,
    info: usize,
    entry_size: usize,
    data: Vec<u8>,
}

/// Writes each claim as a symbol whose name is the sentence, in a COMDAT group that is named after
/// the sentence and the side. The linker keeps one of the groups that share a name, so equal claims
/// merge. Claims on different sides are in different groups, and give a duplicate symbol.
fn elf(object: &Object<'_>, machine: u16, keeps_claims: bool) -> Vec<u8> {
    const PROGBITS: usize = 1;
    const ALLOC: usize = 0x2;
    const IN_GROUP: usize = 0x200;
    const THREAD_LOCAL: usize = 0x401;
    const RETAIN: usize = 0x20_0000;
    const SYMBOLS: usize = 1;
    const STRINGS: usize = 2;

    let mut strings = vec![0];
    let mut string = |text: &str| {
        strings.extend_from_slice(format!("{text}\0").as_bytes());
        strings.len() - text.len() - 1
    };
    let section = |name, kind, flags| ElfSection { name, kind, flags, ..ElfSection::default() };
    let mut sections = vec![
        ElfSection::default(),
        ElfSection { link: STRINGS, entry_size: 24, ..section(string(".symtab"), 2, 0) },
        section(string(".strtab"), 3, 0),
        section(string(".note.GNU-stack"), PROGBITS, 0),
    ];
    if !object.record.is_empty() {
        let name = string("fatbin_records");
        sections.push(ElfSection {
            data: object.record.to_vec(),
            ..section(name, PROGBITS, ALLOC | RETAIN)
        });
    }

    // The linker uses only the first static runtime. All claims about static runtimes therefore go
    // in a group with one fixed name, so that the linker keeps only the first crate's too.
    let (first_wins, others): (Vec<_>, Vec<_>) =
        object.claims.iter().partition(|claim| claim.side == Side::FirstRuntime);
    let mut groups = Vec::from_iter(others.into_iter().map(|claim| {
        let id = fingerprint(format!("{} {}", claim.side, claim.sentence).as_bytes());
        (format!("fatbin.{id:032x}"), vec![claim])
    }));
    if !first_wins.is_empty() {
        groups.push(("fatbin.runtime".to_owned(), first_wins));
    }

    let (mut locals, mut globals) = (vec![0; 24], Vec::new());
    let symbol = |table: &mut Vec<u8>, name, info, visibility, section| {
        put(table, &[(name, 4), (info, 1), (visibility, 1), (section, 2), (0, 8), (0, 8)]);
    };
    let group_name = string(".group");
    let [constant, thread_local] =
        [".rodata.", ".tdata."].map(|start| string(&format!("{start}{}", object.author)));
    for (signature, claims) in groups {
        let (at, mut members) = (sections.len(), Vec::new());
        put(&mut members, &[(1, 4), (at + 1, 4)]);
        sections.push(ElfSection {
            link: SYMBOLS,
            info: locals.len() / 24,
            entry_size: 4,
            data: members,
            ..section(group_name, 17, 0)
        });
        symbol(&mut locals, string(&signature), 0, 0, at);
        // Two major versions of the runtime can give a thousand duplicate symbols of their own, and
        // lld stops after twenty errors. It first reports symbols that are thread-local in only one
        // of their definitions, so making this claim thread-local gets its sentence printed.
        let (name, flags, global) = match claims[0].side {
            Side::MajorRuntime => (thread_local, THREAD_LOCAL, 0x16),
            _ => (constant, 0, 0x11),
        };
        sections.push(section(
            name,
            PROGBITS,
            ALLOC | IN_GROUP | flags | if keeps_claims { RETAIN } else { 0 },
        ));
        for claim in claims {
            const HIDDEN: usize = 2;
            symbol(&mut globals, string(&claim.sentence), global, HIDDEN, at + 1);
        }
    }
    sections[SYMBOLS].info = locals.len() / 24;
    sections[SYMBOLS].data = [locals, globals].concat();
    sections[STRINGS].data = strings;

    // GNU ld heeds RETAIN only in an object for the GNU ABI, whose number is 3.
    let mut file = b"\x7fELF\x02\x01\x01\x03\0\0\0\0\0\0\0\0".to_vec();
    put(&mut file, &[(1, 2), (machine.into(), 2), (1, 4), (0, 8), (0, 8), (64, 8), (0, 4)]);
    put(&mut file, &[(64, 2), (0, 2), (0, 2), (64, 2), (sections.len(), 2), (STRINGS, 2)]);
    let (start, mut contents) = (64 + 64 * sections.len(), Vec::new());
    for ElfSection { name, kind, flags, link, info, entry_size, data } in sections {
        let (offset, alignment) =
            if kind == 0 { (0, 0) } else { (start + contents.len(), entry_size.clamp(1, 8)) };
        put(&mut file, &[(name, 4), (kind, 4), (flags, 8), (0, 8), (offset, 8), (data.len(), 8)]);
        put(&mut file, &[(link, 4), (info, 4), (alignment, 8), (entry_size, 8)]);
        contents.extend_from_slice(&data);
        contents.resize(contents.len().next_multiple_of(8), 0);
    }
    [file, contents].concat()
}

/// Each claim is a `/FAILIFMISMATCH` directive, which is how MSVC itself compares objects. It cannot
/// say "only if this object is the first", so every static runtime counts as linked.
fn coff(object: &Object<'_>, machine: u16) -> Vec<u8> {
    let directive =
        |claim: &Claim| format!(" /FAILIFMISMATCH:\"{}={}\"", claim.sentence, claim.side);
    let directives: String = object.claims.iter().map(directive).collect();
    let mut sections = vec![(b".drectve", directives.as_bytes(), 0x0010_0a00)];
    if !object.record.is_empty() {
        sections.push((b".fbrec$m", object.record, 0x4010_0040));
    }
    let (mut file, mut contents) = (Vec::new(), Vec::new());
    let start = 20 + 40 * sections.len();
    let end = start + sections.iter().map(|(_, data, _)| data.len()).sum::<usize>();
    put(&mut file, &[(machine.into(), 2), (sections.len(), 2), (0, 4), (end, 4), (0, 4), (0, 4)]);
    for (name, data, flags) in sections {
        file.extend_from_slice(name);
        put(
            &mut file,
            &[(0, 8), (data.len(), 4), (start + contents.len(), 4), (0, 8), (0, 4), (flags, 4)],
        );
        contents.extend_from_slice(data);
    }
    // There are no symbols, so the table of their names holds only its own size.
    put(&mut contents, &[(4, 4)]);
    [file, contents].concat()
}

/// An archive of objects that are all called `name`. It is linked whole, so its index is empty.
pub(super) fn archive(name: &str, objects: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut file = b"!<arch>\n".to_vec();
    let tables = [("/", vec![0; 4]), ("//", format!("{name}/\n").into_bytes())];
    for (name, data) in tables.into_iter().chain(objects.map(|object| ("/0", object))) {
        let header = format!("{name:<16}{0:<12}{0:<6}{0:<6}{1:<8}{2:<10}`\n", 0, 644, data.len());
        file.extend_from_slice(header.as_bytes());
        file.extend_from_slice(&data);
        file.resize(file.len().next_multiple_of(2), b'\n');
    }
    file
}
