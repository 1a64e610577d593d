//! What a cubin says about itself: its target, its toolkit and its symbols.

use std::collections::BTreeMap;

use memchr::memmem;
use object::LittleEndian as Le;
use object::elf::{self, Sym64};

use super::container::Definitions;
use super::cubin_info::{self, attributes};
use super::elf::{Elf, MAGIC};
use super::limits::KERNEL_NAME_BYTES;
use super::span::{Span, damaged, short_name, until_nul};
use crate::arch::{Arch, Body, Capability, CudaVersion, Kernel, Variant};
use crate::coverage::source_name;
use crate::error::Result;

/// The ELF ABI version that toolkits up to 12.9 write below sm_100.
pub(super) const OLD_ABI: u8 = 7;
const NEW_ABI: u8 = 8;

/// Bits of a symbol's `st_other` field.
const IS_KERNEL: u8 = 0x10;
const MEMORY_SPACE: u8 = 0xe0;
const SHARED_MEMORY: u8 = 0x40;
/// The type and the owner of a note in `.note.nv.tkinfo`.
const TOOLKIT_NOTE: &[u8] = b"\xd0\x07\0\0NVIDIA Corp\0";
/// Symbols that ptxas and nvlink add whatever the source holds.
const BOOKKEEPING: [&[u8]; 4] = [b".nv.", b"__nv_reservedSMEM", b"__UDT", b"__UFT"];
/// The functions that the driver supplies, as nvlink 13.5 lists them: whole names, then prefixes.
const DRIVER_FUNCTIONS: &str = "vprintf vfprintf malloc free __assertfail __profile";
const DRIVER_PREFIXES: &str = "__cuda_syscall cnp cudaGraph cudaFabric cudaSubgrid \
    cudaDeviceMemcpy cudaResizeSharedMemory";

pub(super) struct Cubin<'a> {
    elf: Elf<'a>,
    toolkit_notes: &'a [u8],
    compat: &'a [u8],
}

pub(super) fn is_cubin(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC) && Span::new(bytes).u16(18).is_ok_and(|kind| kind == elf::EM_CUDA.0)
}

pub(super) fn is_relocatable(bytes: &[u8]) -> bool {
    is_cubin(bytes) && Span::new(bytes).u16(16).is_ok_and(|kind| kind == elf::ET_REL.0)
}

impl<'a> Cubin<'a> {
    pub fn parse(file: Span<'a>) -> Result<Self> {
        let elf = Elf::parse(file)?;
        if !is_cubin(file.bytes) || elf.sections.is_empty() {
            return Err(damaged("ELF file that is not a cubin", file.offset));
        }
        let (mut toolkit_notes, mut compat) = (&[][..], &[][..]);
        for section in elf.sections {
            match elf.name(section)? {
                b".note.nv.tkinfo" => toolkit_notes = elf.data(section)?.bytes,
                b".nv.compat" => compat = elf.data(section)?.bytes,
                // Check that the section's bytes are in the file. Only PROGBITS sections can be
                // checked, because some of NVIDIA's own section types have a size but no bytes.
                _ if section.sh_type.get(Le) == elf::SHT_PROGBITS => _ = elf.data(section)?,
                _ => {}
            }
        }
        Ok(Cubin { elf, toolkit_notes, compat })
    }

    /// The cubin's target, or `None` for an unknown layout. The `f` suffix is read from ptxas's
    /// recorded command line, so it is only a hint.
    pub fn arch(&self) -> Option<Arch> {
        let flags = self.elf.header.e_flags.get(Le).0;
        let (number, specific) = match self.elf.header.e_ident.abi_version {
            // The flag means something else below sm_90: cuBLAS 12.8 sets it on sm_50 to sm_61.
            OLD_ABI => (flags & 0xff, flags & 0xff >= 90 && flags & 0x800 != 0),
            // 12.8 and 12.9 set the flag; 13.x writes the record instead.
            NEW_ABI => (flags >> 8 & 0xff, flags & 0x8 != 0 || has_specific_record(self.compat)),
            _ => return None,
        };
        let family = format!("-arch sm_{number}f");
        let variant = if specific {
            Variant::Specific
        } else if memmem::find(self.toolkit_notes, family.as_bytes()).is_some() {
            Variant::Family
        } else {
            Variant::Plain
        };
        Some(Arch { capability: Capability::from_number(number)?, variant })
    }

    /// The cubin's own target, if that rules out the one that its entry states.
    pub fn contradicts(&self, stated: Arch) -> Option<Arch> {
        let actual = self.arch()?;
        // A cubin does not reliably record the `f` suffix, and nvlink 12.4 drops the flag for `a`.
        let suffix_agrees = match (actual.variant, stated.variant) {
            (Variant::Specific, stated) => stated == Variant::Specific,
            (_, Variant::Specific) => self.elf.header.e_ident.abi_version == OLD_ABI,
            _ => true,
        };
        (actual.capability != stated.capability || !suffix_agrees).then_some(actual)
    }

    pub fn toolkit(&self) -> Option<CudaVersion> {
        toolkit_in_header(self.elf.file.bytes).or_else(|| toolkit_in_notes(self.toolkit_notes))
    }

    pub fn definitions(&self) -> Result<Definitions> {
        let elf = &self.elf;
        let table = elf.sections.iter().find(|section| section.sh_type.get(Le) == elf::SHT_SYMTAB);
        let table =
            table.ok_or_else(|| damaged("cubin without a symbol table", elf.file.offset))?;
        let names = elf.data(elf.section(table.sh_link.get(Le))?)?;
        let nameless = || damaged("symbol without a name", names.offset);
        let mut found = Definitions::default();
        let mut name_bytes = 0;
        let mut whole_name = |at: u32| {
            let name = until_nul(names.bytes.get(at as usize..).ok_or_else(nameless)?);
            name_bytes += name.len() as u64;
            KERNEL_NAME_BYTES.check(name_bytes, names.offset).map(|_| String::from_utf8_lossy(name))
        };
        // ptxas and nvlink refuse to write an executable that needs more than the driver supplies.
        let is_linked = elf.header.e_type.get(Le) == elf::ET_EXEC;
        let mut kernels = BTreeMap::new();
        for (symbol, index) in elf.symbols(table)?.iter().zip(0..) {
            let at = symbol.st_name.get(Le);
            if !is_definition(symbol) {
                if !is_linked && is_needed(symbol) {
                    let name = whole_name(at)?;
                    if !is_from_driver(&name) {
                        found.undefined_functions.push(name.into_owned());
                    }
                }
            } else if symbol.st_type() == elf::STT_FUNC && symbol.st_other.0 & IS_KERNEL != 0 {
                kernels.insert(index, Kernel::new(whole_name(at)?, Body::Unknown));
            } else if !found.has_variables {
                let name = short_name(names.bytes, at).ok_or_else(nameless)?;
                found.has_variables = !BOOKKEEPING.iter().any(|prefix| name.starts_with(prefix));
            }
        }
        let reserves_shared = self.arch().is_some_and(|arch| arch.capability.major() >= 9);
        let large = cubin_info::describe(elf, elf.symbols(table)?, reserves_shared, &mut kernels)?;
        found.large_parameters = large.map(|index| source_name(&kernels[&index].symbol));
        found.kernels = kernels.into_values().collect();
        Ok(found)
    }
}

/// Whether a symbol defines a function or a variable. Variables in relocatable code have a symbol
/// type of NVIDIA's own, so this lists the types that do not count.
fn is_definition(symbol: &Sym64<Le>) -> bool {
    symbol.st_shndx.get(Le) != elf::SHN_UNDEF
        && !matches!(symbol.st_type(), elf::STT_NOTYPE | elf::STT_SECTION | elf::STT_FILE)
}

/// Whether another file must define an undefined symbol. The toolchain's own undefined symbols are
/// weak or local. An `extern __shared__` array of size 0 is a launch's dynamic shared memory, which
/// nothing defines.
fn is_needed(symbol: &Sym64<Le>) -> bool {
    let is_dynamic =
        symbol.st_other.0 & MEMORY_SPACE == SHARED_MEMORY && symbol.st_size.get(Le) == 0;
    symbol.st_shndx.get(Le) == elf::SHN_UNDEF && symbol.st_bind() == elf::STB_GLOBAL && !is_dynamic
}

fn is_from_driver(name: &str) -> bool {
    DRIVER_FUNCTIONS.split(' ').any(|function| name == function)
        || DRIVER_PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
}

/// The toolkit, if the start of a cubin shows it. The section headers are at the far end, so the
/// note is searched for instead.
pub(super) fn toolkit_in_start(start: &[u8]) -> Option<CudaVersion> {
    is_cubin(start).then(|| toolkit_in_header(start).or_else(|| toolkit_in_notes(start)))?
}

fn toolkit_in_header(start: &[u8]) -> Option<CudaVersion> {
    let version = Span::new(start).u32(20).ok().filter(|_| start[8] == OLD_ABI)?;
    (10..1000).contains(&version).then(|| CudaVersion::new(version / 10, version % 10))
}

/// The toolkit in the first toolkit note. In linked code that note is nvlink's, and nvlink refuses
/// inputs that are newer than itself.
fn toolkit_in_notes(bytes: &[u8]) -> Option<CudaVersion> {
    release_in_banner(&bytes[memmem::find(bytes, TOOLKIT_NOTE)?..])
}

/// The release in the first banner of NVIDIA's tools that names one.
pub(crate) fn release_in_banner(bytes: &[u8]) -> Option<CudaVersion> {
    const LEAD: &[u8] = b"Cuda compilation tools, release ";
    memmem::find_iter(bytes, LEAD).find_map(|at| {
        let release = &bytes[at + LEAD.len()..];
        let len = release.iter().take(8).position(|&byte| byte == b',')?;
        CudaVersion::parse(str::from_utf8(&release[..len]).ok()?).ok()
    })
}

/// In `.nv.compat`, the attribute with id 9 is the `a` suffix.
fn has_specific_record(records: &[u8]) -> bool {
    let suffix = attributes(Span::new(records)).flatten().find(|attribute| attribute.id == 9);
    suffix.is_some_and(|attribute| attribute.value.bytes.first().is_some_and(|&byte| byte != 0))
}
