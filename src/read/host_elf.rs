//! Sections and pointers of ELF host files. Nothing here depends on the processor.

use object::LittleEndian as Le;
use object::elf::{self, Dyn64, Rela64, Sym64};

use super::elf::{Elf, records};
use super::host::{AddressMap, HostFile, Section, holds_pointer, pointer_at};
use super::limits::TableBudget;
use super::span::Span;
use crate::error::Result;

pub(super) struct HostElf<'a> {
    elf: Elf<'a>,
    loaded: AddressMap<'a>,
}

impl<'a> HostElf<'a> {
    pub fn parse(file: Span<'a>) -> Result<Self> {
        let elf = Elf::parse(file)?;
        let mut loaded = Vec::new();
        for segment in elf.segments.iter().filter(|s| s.p_type.get(Le) == elf::PT_LOAD) {
            match elf.segment_data(segment) {
                Ok(data) => loaded.push((segment.p_vaddr.get(Le), data)),
                // In a file without sections, an incomplete segment is the only sign of truncation.
                // In a file with sections it is ignored, because a separate debug file keeps the
                // segment headers of the file that it describes.
                Err(error) if elf.sections.is_empty() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(HostElf { elf, loaded: AddressMap::new(loaded) })
    }

    /// In an object file, a pointer is a relocation against a symbol.
    fn follow_unlinked(&self, pointers: &[Span<'a>]) -> Result<Vec<Option<usize>>> {
        let elf = &self.elf;
        let mut targets = vec![None; pointers.len()];
        let mut budget = TableBudget::new(elf.file.len());
        for table in elf.sections.iter().filter(|s| s.sh_type.get(Le) == elf::SHT_RELA) {
            let patched = elf.data(elf.section(table.sh_info.get(Le))?)?;
            if !holds_pointer(patched, pointers) {
                continue;
            }
            let symbols = elf.symbols(elf.section(table.sh_link.get(Le))?)?;
            let table = elf.data(table)?;
            budget.spend(table.len(), table.offset)?;
            for relocation in records::<Rela64<Le>>(table)? {
                if let Some(index) =
                    pointer_at(pointers, patched.locate(relocation.r_offset.get(Le)))
                {
                    targets[index] = self.symbol_target(relocation, symbols);
                }
            }
        }
        Ok(targets)
    }

    fn symbol_target(&self, relocation: &Rela64<Le>, symbols: &[Sym64<Le>]) -> Option<usize> {
        let symbol = symbols.get(relocation.r_sym(Le, false) as usize)?;
        let position = symbol.st_value.get(Le).checked_add_signed(relocation.r_addend.get(Le))?;
        let section = self.elf.section(symbol.st_shndx.get(Le).0.into()).ok()?;
        Some(self.elf.data(section).ok()?.slice(position, 1, "symbol").ok()?.offset)
    }

    /// In a linked file, a pointer holds its address, unless the linker left that to the loader, as
    /// LLD does in position-independent code.
    fn follow_linked(&self, pointers: &[Span<'a>]) -> Result<Vec<Option<usize>>> {
        let mut addresses = pointers.iter().map(|p| p.u64(0)).collect::<Result<Vec<u64>>>()?;
        if addresses.contains(&0) {
            for relocation in self.dynamic_relocations()? {
                if relocation.r_sym(Le, false) == 0
                    && let Some(place) = self.loaded.at(relocation.r_offset.get(Le))
                    && let Some(index) = pointer_at(pointers, place.offset)
                {
                    addresses[index] = relocation.r_addend.get(Le).cast_unsigned();
                }
            }
        }
        let target = |address| self.loaded.at(address).filter(|_| address != 0);
        Ok(addresses.into_iter().map(|address| Some(target(address)?.offset)).collect())
    }

    /// The entries of the dynamic section. They are found through the program headers, as the
    /// loader finds them, so section headers are not needed.
    pub fn dynamic_tags(&self) -> Result<&'a [Dyn64<Le>]> {
        match self.elf.segments.iter().find(|s| s.p_type.get(Le) == elf::PT_DYNAMIC) {
            Some(segment) => records(self.elf.segment_data(segment)?),
            None => Ok(&[]),
        }
    }

    pub fn dynamic_value(&self, tag: elf::DynamicTag) -> Result<Option<u64>> {
        let mut tags =
            self.dynamic_tags()?.iter().take_while(|it| it.d_tag.get(Le) != elf::DT_NULL);
        Ok(tags.find(|entry| entry.d_tag.get(Le) == tag).map(|entry| entry.d_val.get(Le)))
    }

    pub fn is_object(&self) -> bool {
        self.elf.header.e_type.get(Le) == elf::ET_REL
    }

    /// Whether it names a loader to start it.
    pub fn has_interpreter(&self) -> bool {
        self.elf.segments.iter().any(|segment| segment.p_type.get(Le) == elf::PT_INTERP)
    }

    /// Whether it is a program, position-independent or not, that starts with no loader.
    pub fn is_static_program(&self) -> Result<bool> {
        let is_pie = self.dynamic_value(elf::DT_FLAGS_1)?.unwrap_or(0) & elf::DF_1_PIE.0 != 0;
        Ok((is_pie || self.elf.header.e_type.get(Le) == elf::ET_EXEC) && !self.has_interpreter())
    }

    /// The bytes from an address to the end of its segment.
    pub fn at(&self, address: u64) -> Option<Span<'a>> {
        self.loaded.at(address)
    }

    pub fn machine(&self) -> u16 {
        self.elf.header.e_machine.get(Le).0
    }

    fn dynamic_relocations(&self) -> Result<&'a [Rela64<Le>]> {
        let table = self.dynamic_value(elf::DT_RELA)?.and_then(|at| self.loaded.at(at));
        match (table, self.dynamic_value(elf::DT_RELASZ)?) {
            (Some(table), Some(size)) => records(table.slice(0, size, "relocation table")?),
            _ => Ok(&[]),
        }
    }
}

impl<'a> HostFile<'a> for HostElf<'a> {
    fn sections(&self) -> Result<Vec<Section<'a>>> {
        let section =
            |header| Ok(Section { name: self.elf.name(header)?, data: self.elf.data(header)? });
        self.elf.sections.iter().map(section).collect()
    }

    fn follow(&self, pointers: &[Span<'a>]) -> Result<Vec<Option<usize>>> {
        if self.is_object() { self.follow_unlinked(pointers) } else { self.follow_linked(pointers) }
    }
}
