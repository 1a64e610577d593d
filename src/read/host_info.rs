//! What a program or shared library tells the loader: its processor, its name and what it loads.

use object::LittleEndian as Le;
use object::elf::{self, Dyn64};
use object::read::pe::PeFile64;

use super::host_elf::HostElf;
use super::span::{Span, damaged, until_nul};
use super::{cubin, host_coff};
use crate::error::Result;

/// These bound the work on a file whose names overlap. Real files are far below both limits.
const MOST_LIBRARIES: usize = 4096;
const LONGEST_NAME: usize = 32 << 10;

/// What a file tells the loader. It is empty for a file that cannot be loaded.
#[derive(Clone, Debug, Default)]
pub(crate) struct HostInfo {
    /// It is a program or a shared library.
    pub is_linked: bool,
    /// It is a program that the system's loader starts.
    pub is_program: bool,
    /// It is an ELF program that starts with no loader.
    pub is_static: bool,
    pub is_windows: bool,
    /// The format's own number for the processor.
    pub machine: u16,
    /// The SONAME, or a DLL's export name.
    pub name: String,
    pub needed: Vec<String>,
    /// The libraries in `needed` that Windows loads only when one of their functions is called.
    pub delayed: Vec<String>,
    pub rpath: String,
    pub runpath: String,
}

/// The formats that a loader takes.
pub(super) enum Linked {
    Elf,
    Pe,
}

impl Linked {
    pub fn format(bytes: &[u8]) -> Option<Self> {
        if bytes.starts_with(super::elf::MAGIC) && !cubin::is_cubin(bytes) {
            return Some(Linked::Elf);
        }
        matches!(host_coff::flavour(bytes), Some(host_coff::Flavour::Image)).then_some(Linked::Pe)
    }
}

impl HostInfo {
    pub(crate) fn of(bytes: &[u8]) -> Result<Self> {
        match Linked::format(bytes) {
            Some(Linked::Elf) => of_elf(&HostElf::parse(Span::new(bytes))?),
            Some(Linked::Pe) => of_pe(bytes)
                .map_err(|cause| damaged("invalid PE imports", 0).note(cause.to_string())),
            None => Ok(HostInfo::default()),
        }
    }

    pub fn is_x86_64(&self) -> bool {
        let pe = object::pe::IMAGE_FILE_MACHINE_AMD64.0;
        self.machine == if self.is_windows { pe } else { elf::EM_X86_64.0 }
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(until_nul(&bytes[..bytes.len().min(LONGEST_NAME)])).into_owned()
}

fn of_elf(host: &HostElf<'_>) -> Result<HostInfo> {
    let tags: &[Dyn64<Le>] = host.dynamic_tags()?;
    let values = |tag| {
        let listed = tags.iter().take_while(|entry| entry.d_tag.get(Le) != elf::DT_NULL);
        listed.filter(move |entry| entry.d_tag.get(Le) == tag).map(|entry| entry.d_val.get(Le))
    };
    let table = values(elf::DT_STRTAB).next();
    let strings = |tag| {
        let string = |at: u64| Some(text(host.at(table?.checked_add(at)?)?.bytes));
        values(tag).take(MOST_LIBRARIES).filter_map(string).collect::<Vec<_>>()
    };
    let string = |tag| strings(tag).pop().unwrap_or_default();
    Ok(HostInfo {
        is_linked: !host.is_object(),
        is_program: host.has_interpreter(),
        is_static: host.is_static_program()?,
        is_windows: false,
        machine: host.machine(),
        name: string(elf::DT_SONAME),
        needed: strings(elf::DT_NEEDED),
        delayed: Vec::new(),
        rpath: string(elf::DT_RPATH),
        runpath: string(elf::DT_RUNPATH),
    })
}

fn of_pe(bytes: &[u8]) -> object::Result<HostInfo> {
    let file = PeFile64::parse(bytes)?;
    let string = |address| file.section_table().pe_data_at(bytes, address).map(text);
    let (mut addresses, mut delayed) = (Vec::new(), Vec::new());
    if let Some(table) = file.import_table()? {
        for import in table.descriptors()?.take(MOST_LIBRARIES) {
            addresses.push(import?.name.get(Le));
        }
    }
    if let Some(table) = file.delay_load_import_table()? {
        for import in table.descriptors()?.take(MOST_LIBRARIES) {
            delayed.push(import?.dll_name_rva.get(Le));
        }
    }
    let exports = file.data_directories().export_directory(bytes, &file.section_table())?;
    Ok(HostInfo {
        is_linked: true,
        is_program: !file
            .nt_headers()
            .file_header
            .characteristics
            .get(Le)
            .contains(object::pe::IMAGE_FILE_DLL),
        is_windows: true,
        machine: file.nt_headers().file_header.machine.get(Le).0,
        name: exports.and_then(|it| string(it.name.get(Le))).unwrap_or_default(),
        needed: addresses.iter().chain(&delayed).copied().filter_map(string).collect(),
        delayed: delayed.into_iter().filter_map(string).collect(),
        ..HostInfo::default()
    })
}
