//! Sections and pointers of Windows files: 64-bit PE images and COFF objects.

use object::pe::{self, AnonObjectHeaderBigobj, ImageFileHeader, ImageSectionHeader};
use object::read::coff::{CoffHeader, Symbol, SymbolTable};
use object::{FileKind, LittleEndian as Le, SectionIndex, SymbolIndex};

use super::host::{AddressMap, HostFile, Section, holds_pointer, pointer_at};
use super::limits::TableBudget;
use super::span::{Span, damaged, short_name};
use crate::error::{Error, Result};

/// Where the DOS header keeps the position of the PE header.
const PE_HEADER_POINTER: usize = 0x3c;

#[derive(Clone, Copy)]
pub(super) enum Flavour {
    Image,
    Object,
    /// From `/bigobj`.
    BigObject,
}

pub(super) fn flavour(bytes: &[u8]) -> Option<Flavour> {
    let file = Span::new(bytes);
    if bytes.starts_with(b"MZ") {
        let header = file.skip(file.u32(PE_HEADER_POINTER).ok()? as usize);
        let is_32_bit =
            header.u16(24).is_ok_and(|magic| magic == pe::IMAGE_NT_OPTIONAL_HDR32_MAGIC);
        return (header.bytes.starts_with(b"PE\0\0") && !is_32_bit).then_some(Flavour::Image);
    }
    // An object has no magic number: only its processor, and an optional header of no length.
    let machine = pe::Machine(file.u16(0).ok()?);
    if matches!(machine, pe::IMAGE_FILE_MACHINE_AMD64 | pe::IMAGE_FILE_MACHINE_ARM64) {
        return (file.u16(16).ok()? == 0).then_some(Flavour::Object);
    }
    matches!(FileKind::parse(bytes), Ok(FileKind::CoffBig)).then_some(Flavour::BigObject)
}

pub(super) fn parse<'a>(file: Span<'a>, flavour: Flavour) -> Result<Box<dyn HostFile<'a> + 'a>> {
    Ok(match flavour {
        Flavour::Image => Box::new(PeImage::parse(file)?),
        Flavour::Object => Box::new(Object::<ImageFileHeader>::parse(file)?),
        Flavour::BigObject => Box::new(Object::<AnonObjectHeaderBigobj>::parse(file)?),
    })
}

fn fault(what: &str, offset: usize) -> impl FnOnce(object::Error) -> Error {
    move |cause| {
        damaged(format_args!("incomplete or invalid {what}"), offset).note(cause.to_string())
    }
}

/// The section headers, which images and objects share.
struct Sections<'a> {
    file: Span<'a>,
    headers: &'a [ImageSectionHeader],
    long_names: &'a [u8],
}

impl<'a> Sections<'a> {
    fn parse<H: CoffHeader>(file: Span<'a>, header: &H, position: u64) -> Result<Self> {
        let table = header.sections(file.bytes, position);
        let table = table.map_err(fault("section headers", file.locate(position)))?;
        let mut long_names = &[][..];
        // The strings follow the symbols, start with their own length, and end an object file.
        if header.pointer_to_symbol_table() != 0 {
            let symbols =
                u64::from(header.number_of_symbols()) * size_of::<H::SymbolBytes>() as u64;
            let start = u64::from(header.pointer_to_symbol_table()) + symbols;
            let len = file.slice(start, 4, "string table")?.u32(0)?;
            long_names = file.slice(start, len.into(), "string table")?.bytes;
        }
        Ok(Sections { file, headers: table.iter().as_slice(), long_names })
    }

    /// Empty for a section that takes no room in the file.
    fn data(&self, header: &ImageSectionHeader) -> Result<Span<'a>> {
        match (header.pointer_to_raw_data.get(Le), header.size_of_raw_data.get(Le)) {
            (0, _) | (_, 0) => Ok(self.file.take(0)),
            (start, len) => self.file.slice(start.into(), len.into(), "section"),
        }
    }

    fn list(&self) -> Result<Vec<Section<'a>>> {
        let section = |header: &'a ImageSectionHeader| {
            let long = header.name_offset().ok().flatten();
            let name = long.and_then(|at| short_name(self.long_names, at));
            Ok(Section { name: name.unwrap_or(header.raw_name()), data: self.data(header)? })
        };
        self.headers.iter().map(section).collect()
    }
}

struct PeImage<'a> {
    sections: Sections<'a>,
    base: u64,
}

impl<'a> PeImage<'a> {
    fn parse(file: Span<'a>) -> Result<Self> {
        let start = file.u32(PE_HEADER_POINTER)?;
        // The PE reader of the `object` crate would add a second to every user's build, and only
        // this header is needed.
        let bad_header = || damaged("incomplete or invalid PE header", file.locate(start.into()));
        let (header, _): (&pe::ImageNtHeaders64, _) =
            object::pod::from_bytes(file.skip(start as usize).bytes).map_err(|()| bad_header())?;
        let optional = header.optional_header;
        let directories = usize::from(header.file_header.size_of_optional_header.get(Le))
            .checked_sub(size_of_val(&optional))
            .filter(|_| optional.magic.get(Le) == pe::IMAGE_NT_OPTIONAL_HDR64_MAGIC)
            .ok_or_else(bad_header)?;
        let table = u64::from(start) + (size_of_val(header) + directories) as u64;
        let sections = Sections::parse(file, &header.file_header, table)?;
        Ok(PeImage { sections, base: optional.image_base.get(Le) })
    }
}

impl<'a> HostFile<'a> for PeImage<'a> {
    fn sections(&self) -> Result<Vec<Section<'a>>> {
        let mut sections = self.sections.list()?;
        for (section, header) in sections.iter_mut().zip(self.sections.headers) {
            // The rest is padding, which need not be zeros.
            section.data = section.data.take(header.virtual_size.get(Le) as usize);
        }
        Ok(sections)
    }

    /// A pointer holds the address that it would have if the image were loaded at its base.
    fn follow(&self, pointers: &[Span<'a>]) -> Result<Vec<Option<usize>>> {
        let addresses = self.sections.headers.iter().map(|s| s.virtual_address.get(Le).into());
        let loaded =
            AddressMap::new(addresses.zip(self.sections()?.iter().map(|s| s.data)).collect());
        let target = |address: u64| Some(loaded.at(address.checked_sub(self.base)?)?.offset);
        pointers.iter().map(|pointer| pointer.u64(0).map(target)).collect()
    }
}

struct Object<'a, H: CoffHeader> {
    sections: Sections<'a>,
    symbols: SymbolTable<'a, &'a [u8], H>,
}

impl<'a, H: CoffHeader> Object<'a, H> {
    fn parse(file: Span<'a>) -> Result<Self> {
        let mut position = 0;
        let header =
            H::parse(file.bytes, &mut position).map_err(fault("COFF header", file.offset))?;
        let sections = Sections::parse(file, header, position)?;
        let bad_symbols = fault("symbols", file.locate(header.pointer_to_symbol_table().into()));
        Ok(Object { sections, symbols: header.symbols(file.bytes).map_err(bad_symbols)? })
    }

    /// The pointer's own bytes are the addend.
    fn symbol_target(&self, symbol: u32, addend: u64) -> Option<usize> {
        let symbol = self.symbols.symbol(SymbolIndex(symbol as usize)).ok()?;
        let SectionIndex(number) = symbol.section()?;
        let data = self.sections.data(self.sections.headers.get(number.checked_sub(1)?)?).ok()?;
        Some(data.slice(addend.checked_add(symbol.value().into())?, 1, "symbol").ok()?.offset)
    }
}

impl<'a, H: CoffHeader> HostFile<'a> for Object<'a, H> {
    fn sections(&self) -> Result<Vec<Section<'a>>> {
        self.sections.list()
    }

    fn follow(&self, pointers: &[Span<'a>]) -> Result<Vec<Option<usize>>> {
        let file = self.sections.file;
        let mut targets = vec![None; pointers.len()];
        let mut budget = TableBudget::new(file.len());
        for header in self.sections.headers {
            let patched = self.sections.data(header)?;
            if !holds_pointer(patched, pointers) {
                continue;
            }
            let start = file.locate(header.pointer_to_relocations.get(Le).into());
            let table = header.coff_relocations(file.bytes).map_err(fault("relocations", start))?;
            budget.spend(size_of_val(table), start)?;
            for relocation in table {
                let place = patched.locate(relocation.virtual_address.get(Le).into());
                if let Some(index) = pointer_at(pointers, place) {
                    let symbol = relocation.symbol_table_index.get(Le);
                    targets[index] = self.symbol_target(symbol, pointers[index].u64(0)?);
                }
            }
        }
        Ok(targets)
    }
}
