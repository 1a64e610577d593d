//! Finds the containers in an object file, executable or shared library, whatever its format.

use memchr::memmem;

use super::container::Container;
use super::link;
use super::listing::Listing;
use super::span::{Span, damaged, label};
use crate::arch::Linkage;
use crate::error::Result;

/// nvcc writes a wrapper for each container that the runtime is to register: this number, a `u32`
/// version, a pointer to the container, and a pointer to a list that is filled in at run time.
const WRAPPER_MAGIC: [u8; 4] = 0x4662_43B1_u32.to_le_bytes();
const WRAPPER_LEN: usize = 24;
const WRAPPER_POINTER: usize = 8;
const DEVICE_LINK_VERSION: u32 = 2;

/// What a format must tell about a file.
pub(super) trait HostFile<'a> {
    /// Empty if the file has no section headers.
    fn sections(&self) -> Result<Vec<Section<'a>>>;

    /// Where each of these 8-byte pointers will point once the file is linked and loaded, as an
    /// offset in the file, if that can be told. They are in file order.
    fn follow(&self, pointers: &[Span<'a>]) -> Result<Vec<Option<usize>>>;
}

pub(super) struct Section<'a> {
    pub name: &'a [u8],
    pub data: Span<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Containers(Linkage),
    Wrappers,
    ModuleIds,
    /// Debug information or compiler metadata, which may repeat the program's constants.
    Metadata,
    Other,
}

impl Section<'_> {
    /// A PE file cuts names to 8 bytes.
    fn role(&self) -> Role {
        match self.name {
            b".nv_fatbin" | b".nv_fatb" => Role::Containers(Linkage::Whole),
            b"__nv_relfatbin" | b"__nv_rel" => Role::Containers(Linkage::Relocatable),
            b".nvFatBinSegment" | b".nvFatBi" => Role::Wrappers,
            b"__nv_module_id" | b"__nv_mod" => Role::ModuleIds,
            b".llvmbc" | b".llvm.lto" | b".rustc" => Role::Metadata,
            name if name.starts_with(b".debug") => Role::Metadata,
            _ => Role::Other,
        }
    }
}

pub(super) fn list<'a>(
    file: Span<'a>,
    host: &dyn HostFile<'a>,
    listing: &mut Listing<'a, '_>,
) -> Result<()> {
    let mut sections = host.sections()?;
    sections.retain(|section| !section.data.is_empty());
    sections.sort_by_key(|section| section.data.offset);
    let first = listing.found.len();
    read_in_order(file, &sections, listing)?;

    let found = &mut listing.found[first..];
    for container in found.iter_mut() {
        if let Some(section) = section_at(&sections, container.offset) {
            container.section = Some(label(section.name));
            if let Role::Containers(linkage) = section.role() {
                (container.linkage, container.registered) = (linkage, true);
            }
        }
    }
    let with_role = |role| sections.iter().filter(move |s| s.role() == role).map(|s| s.data);
    let mut wrappers: Vec<Span> = with_role(Role::Wrappers).flat_map(wrappers_in).collect();
    if sections.is_empty() && !found.is_empty() {
        wrappers.extend(wrappers_in(file));
    }
    apply_wrappers(host, &wrappers, &sections, found)?;
    link::assign_modules(with_role(Role::ModuleIds), found)
}

/// Reads the file in one pass. Every byte outside the sections with a known role is searched for
/// containers, so a section table that is missing or wrong hides nothing.
fn read_in_order<'a>(
    file: Span<'a>,
    sections: &[Section<'a>],
    listing: &mut Listing<'a, '_>,
) -> Result<()> {
    let mut rest = file;
    for section in sections.iter().filter(|section| section.role() != Role::Other) {
        let Some(gap) = section.data.offset.checked_sub(rest.offset) else {
            return Err(damaged("overlapping sections", section.data.offset));
        };
        listing.scan(rest.take(gap))?;
        if let Role::Containers(_) = section.role() {
            let place = || format!("in the section `{}`", label(section.name));
            listing.sequence(section.data).map_err(|error| error.note(place()))?;
        }
        rest = rest.skip(gap + section.data.len());
    }
    listing.scan(rest)
}

fn section_at<'s, 'a>(sections: &'s [Section<'a>], offset: usize) -> Option<&'s Section<'a>> {
    let before = &sections[..sections.partition_point(|section| section.data.offset <= offset)];
    before.last().filter(|section| section.data.range().contains(&offset))
}

/// Finds the wrappers by their magic number. Linkers put padding between them, so their positions
/// cannot be computed.
fn wrappers_in(data: Span<'_>) -> impl Iterator<Item = Span<'_>> {
    memmem::find_iter(data.bytes, &WRAPPER_MAGIC)
        .map(move |at| data.skip(at).take(WRAPPER_LEN))
        .filter(|wrapper| wrapper.len() == WRAPPER_LEN && matches!(wrapper.u32(4), Ok(1 | 2)))
}

/// Marks the containers that have a wrapper as registered. Only the wrapper's version tells a
/// device link from code that needs no link.
fn apply_wrappers<'a>(
    host: &dyn HostFile<'a>,
    wrappers: &[Span<'a>],
    sections: &[Section<'a>],
    found: &mut [Container<'a>],
) -> Result<()> {
    if wrappers.is_empty() {
        return Ok(());
    }
    let pointers: Vec<Span> = wrappers.iter().map(|w| w.skip(WRAPPER_POINTER).take(8)).collect();
    for (wrapper, target) in wrappers.iter().zip(host.follow(&pointers)?) {
        let is_link = wrapper.u32(4)? == DEVICE_LINK_VERSION;
        let index = target.and_then(|at| found.binary_search_by_key(&at, |c| c.offset).ok());
        let role = target.and_then(|at| section_at(sections, at)).map(Section::role);
        if let Some(index) = index {
            found[index].registered = true;
            if is_link {
                found[index].linkage = Linkage::DeviceLink;
            }
        } else if let (Some(at), Some(Role::Containers(_))) = (target, role) {
            // Zeros count as padding, so only the wrapper shows that a container was overwritten
            // with them.
            return Err(damaged("registered container is missing", at));
        } else if is_link && !sections.is_empty() {
            return Err(damaged("device link whose container cannot be found", wrapper.offset));
        }
    }
    Ok(())
}

/// The parts of a file that are loaded, by address.
pub(super) struct AddressMap<'a>(Vec<(u64, Span<'a>)>);

impl<'a> AddressMap<'a> {
    pub fn new(mut parts: Vec<(u64, Span<'a>)>) -> Self {
        parts.retain(|(_, data)| !data.is_empty());
        parts.sort_by_key(|&(address, _)| address);
        AddressMap(parts)
    }

    /// The bytes from `address` to the end of its part.
    pub fn at(&self, address: u64) -> Option<Span<'a>> {
        let &(start, data) = self.0[..self.0.partition_point(|part| part.0 <= address)].last()?;
        Some(data.skip((address - start).try_into().ok()?)).filter(|rest| !rest.is_empty())
    }
}

/// The position among `pointers`, which are in file order, of the one at `offset`.
pub(super) fn pointer_at(pointers: &[Span<'_>], offset: usize) -> Option<usize> {
    pointers.binary_search_by_key(&offset, |pointer| pointer.offset).ok()
}

/// Whether any of `pointers`, which are in file order, lies in `data`.
pub(super) fn holds_pointer(data: Span<'_>, pointers: &[Span<'_>]) -> bool {
    let first = pointers.get(pointers.partition_point(|pointer| pointer.offset < data.offset));
    first.is_some_and(|pointer| data.range().contains(&pointer.offset))
}
