//! The symbols of an ELF or COFF host object, and which refer to which.

use std::collections::{BTreeMap, BTreeSet};

use object::read::archive::ArchiveFile;
use object::{
    Architecture, ComdatKind, File, Object, ObjectComdat, ObjectSection, ObjectSymbol,
    RelocationKind, RelocationTarget, SectionKind, SymbolFlags, SymbolKind, elf,
};

pub(crate) struct HostObject<'a> {
    file: File<'a>,
    /// The sections of which the linker keeps one copy. This is how COFF marks what is inline.
    merged_sections: BTreeSet<usize>,
}

/// A function, a variable, or an undefined symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Symbol<'a> {
    /// Inline or a template: the linker keeps one copy for the whole program.
    pub is_weak: bool,
    /// Empty for the bytes that come before the first symbol of a section.
    pub name: &'a [u8],
    /// The section and the offset in it, if the symbol is defined.
    place: Option<(usize, u64)>,
}

/// The file name of each member of an archive, with the object if it can be parsed. Damage is
/// ignored here, because the reader of containers reports it.
pub(crate) fn host_objects(
    archive: &[u8],
) -> impl Iterator<Item = (String, Option<HostObject<'_>>)> {
    let members = ArchiveFile::parse(archive).into_iter().flat_map(|archive| archive.members());
    members.map_while(Result::ok).map(move |member| {
        // lib.exe stores the whole path.
        let name = member.name().rsplit(|byte| b"/\\".contains(byte)).next().unwrap_or_default();
        let object = member.data(archive).ok().and_then(HostObject::parse);
        (String::from_utf8_lossy(name).into_owned(), object)
    })
}

impl<'a> HostObject<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let file = File::parse(bytes).ok()?;
        let merged = file.comdats().filter(|comdat| comdat.kind() != ComdatKind::NoDuplicates);
        let merged_sections = merged
            .filter_map(|comdat| {
                Some(file.symbol_by_index(comdat.symbol()).ok()?.section_index()?.0)
            })
            .collect();
        Some(HostObject { file, merged_sections })
    }

    /// The symbols that no other object of a program may define.
    pub fn strong_symbols(&self) -> impl Iterator<Item = &'a [u8]> {
        let globals =
            self.file.symbols().filter(ObjectSymbol::is_global).map(|it| self.symbol(&it));
        globals.filter(|symbol| symbol.place.is_some() && !symbol.is_weak).map(|symbol| symbol.name)
    }

    /// Whether it has a function that a program could call.
    pub fn defines_a_function(&self) -> bool {
        let mut symbols = self.file.symbols();
        symbols.any(|it| it.is_global() && !it.is_undefined() && it.kind() == SymbolKind::Text)
    }

    /// The bytes of each section that holds instructions.
    pub fn machine_code(&self) -> impl Iterator<Item = &'a [u8]> {
        let sections = self.file.sections().filter(|it| it.kind() == SectionKind::Text);
        sections.filter_map(|it| it.data().ok())
    }

    pub fn undefined_symbols(&self) -> impl Iterator<Item = &'a [u8]> {
        self.file.symbols().filter(ObjectSymbol::is_undefined).filter_map(|it| it.name_bytes().ok())
    }

    /// The symbols that it needs, and that must be defined in the same program or shared library.
    pub fn hidden_undefined_symbols(&self) -> impl Iterator<Item = &'a [u8]> {
        let is_hidden = |it: &object::Symbol| matches!(it.flags(), SymbolFlags::Elf { st_other, .. } if st_other.visibility() != elf::STV_DEFAULT);
        self.file
            .symbols()
            .filter(move |it| it.is_undefined() && is_hidden(it))
            .filter_map(|it| it.name_bytes().ok())
    }

    /// The symbols that other objects can use or must provide, each with whether it is defined here.
    pub fn linked_symbols(&self) -> impl Iterator<Item = (&'a [u8], bool)> {
        let linked = |it: &object::Symbol| it.is_global() && !(it.is_undefined() && it.is_weak());
        let symbols = self.file.symbols().filter(linked);
        symbols.filter_map(|it| Some((it.name_bytes().ok()?, !it.is_undefined())))
    }

    /// The references in the object. Each pair is a function or a variable, and a symbol that it
    /// calls or takes the address of.
    pub fn references(&self) -> Vec<(Symbol<'a>, Symbol<'a>)> {
        let is_code = |index| {
            self.file.section_by_index(index).is_ok_and(|it| it.kind() == SectionKind::Text)
        };
        let mut starts: BTreeMap<(usize, u64), Symbol<'a>> = BTreeMap::new();
        for raw in self.file.symbols() {
            // COFF gives a label within a function the same kind as a variable.
            let kind = if raw.section_index().is_some_and(is_code) {
                SymbolKind::Text
            } else {
                SymbolKind::Data
            };
            let symbol = self.symbol(&raw);
            if let Some(place) = symbol.place.filter(|_| raw.kind() == kind) {
                // If several symbols have one address, keep a weak one.
                starts
                    .entry(place)
                    .and_modify(|known| *known = symbol.max(*known))
                    .or_insert(symbol);
            }
        }
        let around = |section: usize, offset: u64| {
            let nameless = Symbol { is_weak: false, name: b"", place: Some((section, 0)) };
            starts
                .range((section, 0)..=(section, offset))
                .next_back()
                .map_or(nameless, |(_, it)| *it)
        };
        let mut references = Vec::new();
        for section in self.file.sections() {
            let (index, bytes) = (section.index().0, section.data().unwrap_or_default());
            let is_code = section.kind() == SectionKind::Text;
            for (at, relocation) in section.relocations() {
                // Relative addresses in data are for unwinding, or for the cases of a `switch`.
                let is_pointer =
                    relocation.kind() == RelocationKind::Absolute && relocation.size() == 64;
                let RelocationTarget::Symbol(target) = relocation.target() else { continue };
                let Ok(target) = self.file.symbol_by_index(target) else { continue };
                let mut to = self.symbol(&target);
                if let Some((section, mut offset)) = to.place {
                    if target.kind() == SymbolKind::Section {
                        offset = self.offset_in_section(&relocation, bytes, at);
                    }
                    to = around(section, offset);
                }
                if is_code || is_pointer {
                    references.push((around(index, at), to));
                }
            }
            if is_code {
                // The assembler leaves no relocation for a static function in the caller's own section.
                for (at, target) in self.relative_addresses(bytes) {
                    references
                        .extend(starts.get(&(index, target)).map(|to| (around(index, at), *to)));
                }
            }
        }
        references
    }

    /// What a relocation against a section's symbol points to. `at` is the relocation's place in `bytes`.
    fn offset_in_section(&self, relocation: &object::Relocation, bytes: &[u8], at: u64) -> u64 {
        let stored = word_at(bytes, at as usize).filter(|_| relocation.has_implicit_addend());
        // On x86-64, a relative address counts from the end of the four bytes that are patched.
        let is_biased = self.file.architecture() == Architecture::X86_64
            && matches!(relocation.kind(), RelocationKind::Relative | RelocationKind::PltRelative);
        let offset =
            relocation.addend().saturating_add(stored.unwrap_or(0) + if is_biased { 4 } else { 0 });
        offset.try_into().unwrap_or(0)
    }

    /// The position and the target of everything that looks like a call, a jump or the taking of an
    /// address. x86-64 code is scanned byte by byte and not decoded, so there are false matches.
    /// Callers must use only the targets at which a function starts.
    fn relative_addresses(&self, code: &[u8]) -> impl Iterator<Item = (u64, u64)> {
        let is_x86 = self.file.architecture() == Architecture::X86_64;
        (0..code.len()).step_by(if is_x86 { 1 } else { 4 }).filter_map(move |at| {
            let (len, distance) = match code[at..] {
                // `b` and `bl` of AArch64.
                [_, _, _, 0x14..=0x17 | 0x94..=0x97, ..] if !is_x86 => {
                    (0, (word_at(code, at)? << 38) >> 36)
                }
                _ if !is_x86 => return None,
                // `call` and `jmp`, then `lea` and a conditional jump. A distance of 0 awaits a relocation.
                [0xe8 | 0xe9, ..] => (5, word_at(code, at + 1).filter(|&it| it != 0)?),
                [0x8d, mode, ..] if mode & 0xc7 == 5 => {
                    (6, word_at(code, at + 2).filter(|&it| it != 0)?)
                }
                [0x0f, 0x80..=0x8f, ..] => (6, word_at(code, at + 2).filter(|&it| it != 0)?),
                [0xeb, short, ..] => (2, (short as i8).into()),
                _ => return None,
            };
            Some((at as u64, (at as u64 + len).checked_add_signed(distance)?))
        })
    }

    fn symbol(&self, raw: &object::Symbol<'a, '_>) -> Symbol<'a> {
        let place = raw.section_index().map(|section| (section.0, raw.address()));
        let is_merged = match raw.flags() {
            SymbolFlags::Elf { st_info, .. } => st_info.st_bind() == elf::STB_GNU_UNIQUE,
            _ => place.is_some_and(|(section, _)| self.merged_sections.contains(&section)),
        };
        let is_weak = raw.is_weak() || (raw.is_global() && is_merged);
        Symbol { is_weak, name: raw.name_bytes().unwrap_or_default(), place }
    }
}

fn word_at(bytes: &[u8], at: usize) -> Option<i64> {
    Some(i32::from_le_bytes(*bytes.get(at..)?.first_chunk()?).into())
}
