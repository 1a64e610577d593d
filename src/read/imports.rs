//! The functions that a program or shared library leaves for the loader to find.

use std::collections::BTreeMap;

use object::LittleEndian as Le;
use object::elf::{self, Rela64, Sym64};
use object::read::pe::{Import, PeFile64};

use super::elf::records;
use super::host_elf::HostElf;
use super::host_info::Linked;
use super::span::{Span, damaged, short_name};
use crate::error::Result;

/// Bounds the work on import tables that overlap. A DLL cannot export more functions than this.
const MOST_IMPORTS: usize = 1 << 16;

/// When the loader looks for a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Binding {
    AtFirstCall,
    /// The file does not load without it.
    AtLoad,
}

/// The imports whose names `is_wanted` accepts. Weak imports are left out, and so are those of a DLL
/// that is loaded with a delay, because the code can do without them.
pub(super) fn imports(
    bytes: &[u8],
    is_wanted: fn(&str) -> bool,
) -> Result<BTreeMap<String, Binding>> {
    let mut all = BTreeMap::new();
    let mut add = |name: &[u8], binding: Binding| {
        if let Some(name) = str::from_utf8(name).ok().filter(|name| is_wanted(name)) {
            let strictest = all.entry(name.to_owned()).or_insert(binding);
            *strictest = binding.max(*strictest);
        }
    };
    match Linked::format(bytes) {
        Some(Linked::Elf) => of_elf(&HostElf::parse(Span::new(bytes))?, &mut add)?,
        Some(Linked::Pe) => of_pe(bytes, &mut add)
            .map_err(|cause| damaged("invalid PE imports", 0).note(cause.to_string()))?,
        None => {}
    }
    Ok(all)
}

/// Whether an ELF file has this text in the names of its dynamic symbols, each of which ends in a NUL.
pub(super) fn has_dynamic_name(bytes: &[u8], text: &str) -> bool {
    let search = || {
        let host = HostElf::parse(Span::new(bytes)).ok()?;
        let names = host.at(host.dynamic_value(elf::DT_STRTAB).ok()??)?;
        let names = names.take(host.dynamic_value(elf::DT_STRSZ).ok()?? as usize);
        memchr::memmem::find(names.bytes, text.as_bytes())
    };
    search().is_some()
}

/// Only the relocations show which symbols the loader looks for, and when.
fn of_elf(host: &HostElf<'_>, add: &mut dyn FnMut(&[u8], Binding)) -> Result<()> {
    let table = |tag| Ok::<_, crate::Error>(host.dynamic_value(tag)?.and_then(|at| host.at(at)));
    let number = |tag| Ok::<_, crate::Error>(host.dynamic_value(tag)?.unwrap_or(0));
    let (Some(symbols), Some(names)) = (table(elf::DT_SYMTAB)?, table(elf::DT_STRTAB)?) else {
        return Ok(());
    };
    let binds_now = number(elf::DT_FLAGS)? & elf::DF_BIND_NOW.0 != 0
        || number(elf::DT_FLAGS_1)? & elf::DF_1_NOW.0 != 0
        || host.dynamic_value(elf::DT_BIND_NOW)?.is_some();
    let of_calls = if binds_now { Binding::AtLoad } else { Binding::AtFirstCall };
    // The relative relocations come first and name no symbol. A large library has millions.
    for (start, size, relative, binding) in [
        (elf::DT_RELA, elf::DT_RELASZ, number(elf::DT_RELACOUNT)?, Binding::AtLoad),
        (elf::DT_JMPREL, elf::DT_PLTRELSZ, 0, of_calls),
    ] {
        let Some(table) = table(start)? else { continue };
        let relocations: &[Rela64<Le>] =
            records(table.slice(0, number(size)?, "relocation table")?)?;
        for relocation in relocations.iter().skip(relative as usize) {
            let size = size_of::<Sym64<Le>>() as u64;
            let symbol =
                symbols.slice(u64::from(relocation.r_sym(Le, false)) * size, size, "symbol")?;
            if let [symbol] = records::<Sym64<Le>>(symbol)?
                && symbol.st_shndx.get(Le) == elf::SHN_UNDEF
                && symbol.st_bind() == elf::STB_GLOBAL
                && let Some(name) = short_name(names.bytes, symbol.st_name.get(Le))
            {
                add(name, binding);
            }
        }
    }
    Ok(())
}

fn of_pe(bytes: &[u8], add: &mut dyn FnMut(&[u8], Binding)) -> object::Result<()> {
    let Some(table) = PeFile64::parse(bytes)?.import_table()? else { return Ok(()) };
    let mut budget = 0..MOST_IMPORTS;
    for library in table.descriptors()? {
        let library = library?;
        let names = Some(library.original_first_thunk.get(Le)).filter(|&address| address != 0);
        let mut thunks = table.thunks(names.unwrap_or(library.first_thunk.get(Le)))?;
        while budget.next().is_some()
            && let Some(thunk) = thunks.next::<object::pe::ImageNtHeaders64>()?
        {
            if let Import::Name(_, name) = table.import::<object::pe::ImageNtHeaders64>(thunk)? {
                add(name, Binding::AtLoad);
            }
        }
    }
    Ok(())
}
