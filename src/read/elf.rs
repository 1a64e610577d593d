//! The tables of a 64-bit little-endian ELF file, which both cubins and host files are.

use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64, Sym64};
use object::read::elf::FileHeader;
use object::{LittleEndian as Le, Pod};

use super::span::{Span, damaged, short_name};
use crate::error::Result;

/// The magic number, then "64-bit" and "little-endian".
pub(super) const MAGIC: &[u8] = b"\x7fELF\x02\x01";

pub(super) struct Elf<'a> {
    pub file: Span<'a>,
    pub header: &'a FileHeader64<Le>,
    pub segments: &'a [ProgramHeader64<Le>],
    pub sections: &'a [SectionHeader64<Le>],
    section_names: &'a [u8],
}

impl<'a> Elf<'a> {
    pub fn parse(file: Span<'a>) -> Result<Self> {
        let fault = |what, position| damaged(what, file.locate(position));
        let header: &FileHeader64<Le> = match object::pod::from_bytes(file.bytes) {
            Ok((header, _)) if file.bytes.starts_with(MAGIC) => header,
            _ => return Err(fault("incomplete or invalid ELF header", 0)),
        };
        let segments = header
            .program_headers(Le, file.bytes)
            .map_err(|_| fault("incomplete ELF program headers", header.e_phoff.get(Le)))?;
        let bad_sections = || fault("incomplete ELF section headers", header.e_shoff.get(Le));
        let sections = header.section_headers(Le, file.bytes).map_err(|_| bad_sections())?;
        let mut elf = Elf { file, header, segments, sections, section_names: &[] };
        if !sections.is_empty() {
            let index = header.shstrndx(Le, file.bytes).map_err(|_| bad_sections())?;
            elf.section_names = elf.data(elf.section(index)?)?.bytes;
        }
        Ok(elf)
    }

    /// Whether the section names start as a string table does. That rules out most stray bytes that
    /// only look like an ELF header.
    pub fn has_section_names(&self) -> bool {
        self.section_names.len() > 1 && self.section_names[0] == 0
    }

    /// The length of an ELF file that is embedded in other data: the end of its last table or
    /// section.
    pub fn extent(&self) -> usize {
        let table = |start: u64, len: usize| if len == 0 { 0 } else { start as usize + len };
        let tables = [
            table(self.header.e_phoff.get(Le), size_of_val(self.segments)),
            table(self.header.e_shoff.get(Le), size_of_val(self.sections)),
        ];
        // NVIDIA's own types can have a size but no bytes, so they do not count.
        let has_bytes = |it: &&SectionHeader64<Le>| it.sh_type.get(Le).0 < elf::SHT_LOOS;
        let sections = self.sections.iter().filter(has_bytes).filter_map(|it| self.data(it).ok());
        sections.map(|data| data.range().end - self.file.offset).chain(tables).max().unwrap_or(0)
    }

    pub fn section(&self, index: u32) -> Result<&'a SectionHeader64<Le>> {
        self.sections.get(index as usize).ok_or_else(|| self.fault("link to a missing ELF section"))
    }

    pub fn name(&self, section: &SectionHeader64<Le>) -> Result<&'a [u8]> {
        short_name(self.section_names, section.sh_name.get(Le))
            .ok_or_else(|| self.fault("ELF section without a name"))
    }

    /// Empty for a section that takes no room in the file.
    pub fn data(&self, section: &SectionHeader64<Le>) -> Result<Span<'a>> {
        let size = section.sh_size.get(Le);
        if size == 0 || matches!(section.sh_type.get(Le), elf::SHT_NOBITS | elf::SHT_NULL) {
            return Ok(self.file.take(0));
        }
        self.file.slice(section.sh_offset.get(Le), size, "ELF section")
    }

    pub fn segment_data(&self, segment: &ProgramHeader64<Le>) -> Result<Span<'a>> {
        match segment.p_filesz.get(Le) {
            0 => Ok(self.file.take(0)),
            size => self.file.slice(segment.p_offset.get(Le), size, "ELF segment"),
        }
    }

    pub fn symbols(&self, table: &SectionHeader64<Le>) -> Result<&'a [Sym64<Le>]> {
        records(self.data(table)?)
    }

    fn fault(&self, what: &str) -> crate::Error {
        damaged(what, self.file.locate(self.header.e_shoff.get(Le)))
    }
}

/// A table of symbols, relocations or the like.
pub(super) fn records<T: Pod>(table: Span<'_>) -> Result<&[T]> {
    object::pod::slice_from_all_bytes(table.bytes)
        .map_err(|()| damaged("ELF table that ends inside a record", table.offset))
}
