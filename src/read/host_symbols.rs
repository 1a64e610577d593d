//! The functions in the host objects of an archive, and which refer to which. Only ELF is read.

use std::collections::BTreeMap;

use object::LittleEndian as Le;
use object::elf::{self, Rela64, Sym64};
use object::read::archive::ArchiveFile;

use super::elf::{Elf, records};
use super::span::{Span, until_nul};

pub(crate) struct HostObject<'a> {
    pub member: String,
    elf: Elf<'a>,
    symbols: &'a [Sym64<Le>],
    names: &'a [u8],
}

/// A defined function, or an undefined symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Function<'a> {
    pub name: &'a [u8],
    /// Inline or a template: the linker keeps one copy for the whole program.
    pub is_weak: bool,
}

impl<'a> HostObject<'a> {
    /// The members that can be read. Damage is for the reader of containers to report.
    pub fn all(archive: &'a [u8]) -> Vec<Self> {
        let members = ArchiveFile::parse(archive).into_iter().flat_map(|archive| archive.members());
        let object = |member: object::read::archive::ArchiveMember<'a>| {
            let elf = Elf::parse(Span::new(member.data(archive).ok()?)).ok()?;
            let table =
                elf.sections.iter().find(|section| section.sh_type.get(Le) == elf::SHT_SYMTAB)?;
            let names = elf.data(elf.section(table.sh_link.get(Le)).ok()?).ok()?.bytes;
            let member = String::from_utf8_lossy(member.name()).into_owned();
            Some(HostObject { member, symbols: elf.symbols(table).ok()?, names, elf })
        };
        members.map_while(Result::ok).filter_map(object).collect()
    }

    /// The symbols that no other object of a program may define.
    pub fn strong_symbols(&self) -> impl Iterator<Item = &'a [u8]> {
        let is_strong = |symbol: &&Sym64<Le>| {
            let section = symbol.st_shndx.get(Le);
            symbol.st_bind() == elf::STB_GLOBAL
                && section != elf::SHN_UNDEF
                && section != elf::SHN_COMMON
        };
        self.symbols.iter().filter(is_strong).map(|symbol| self.function(symbol).name)
    }

    /// Each pair is a function, and one that it calls or takes the address of. A call to a static
    /// function in the caller's own section leaves no relocation, and is not among them.
    pub fn references(&self) -> Vec<(Function<'a>, Function<'a>)> {
        let defined = self.symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC);
        let by_address: BTreeMap<(u32, u64), &Sym64<Le>> = defined
            .map(|symbol| ((symbol.st_shndx.get(Le).0.into(), symbol.st_value.get(Le)), symbol))
            .collect();
        let function_at = |section: u32, offset: u64| {
            let (_, symbol) = by_address.range((section, 0)..=(section, offset)).next_back()?;
            Some(self.function(symbol))
        };
        // On x86-64, an addend counts from the end of the four bytes that are patched.
        let bias = if self.elf.header.e_machine.get(Le) == elf::EM_X86_64 { 4 } else { 0 };
        let mut references = Vec::new();
        for table in
            self.elf.sections.iter().filter(|section| section.sh_type.get(Le) == elf::SHT_RELA)
        {
            for relocation in
                self.elf.data(table).and_then(records::<Rela64<Le>>).unwrap_or_default()
            {
                let Some(from) = function_at(table.sh_info.get(Le), relocation.r_offset.get(Le))
                else {
                    continue;
                };
                let Some(symbol) = self.symbols.get(relocation.r_sym(Le, false) as usize) else {
                    continue;
                };
                let to = if symbol.st_type() == elf::STT_SECTION {
                    let offset = relocation.r_addend.get(Le).saturating_add(bias);
                    function_at(symbol.st_shndx.get(Le).0.into(), offset.try_into().unwrap_or(0))
                } else {
                    Some(self.function(symbol))
                };
                references.extend(to.map(|to| (from, to)));
            }
        }
        references
    }

    fn function(&self, symbol: &Sym64<Le>) -> Function<'a> {
        let name = until_nul(self.names.get(symbol.st_name.get(Le) as usize..).unwrap_or_default());
        Function { name, is_weak: symbol.st_bind() == elf::STB_WEAK }
    }
}

/// The bytes of one section of an ELF object. There are none if it has no such section.
pub(crate) fn section_of<'a>(object: &'a [u8], name: &str) -> &'a [u8] {
    let Ok(elf) = Elf::parse(Span::new(object)) else { return &[] };
    let section =
        elf.sections.iter().find(|section| elf.name(section).is_ok_and(|it| it == name.as_bytes()));
    section.and_then(|section| elf.data(section).ok()).map_or(&[], |data| data.bytes)
}
