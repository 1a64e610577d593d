//! What a cubin says of each kernel: its resources, its bounds and its parameters.
//!
//! `.nv.info` has attributes that start with the index of a function's symbol. `.nv.info.NAME` and
//! `.nv.shared.NAME` point at the function's code section, which in turn points at its symbol.

use std::collections::BTreeMap;

use object::LittleEndian as Le;
use object::elf;

use super::elf::Elf;
use super::span::{Span, damaged};
use crate::arch::{BlockBound, Kernel, Resources, volume};
use crate::error::Result;

/// The ids of attributes, under the names that `cuobjdump -elf` gives them after `EIATTR_`.
const MAX_THREADS: u8 = 0x05;
const REQNTID: u8 = 0x10;
const FRAME_SIZE: u8 = 0x11;
const MIN_STACK_SIZE: u8 = 0x12;
const KPARAM_INFO: u8 = 0x17;
const REGCOUNT: u8 = 0x2f;
const CTA_PER_CLUSTER: u8 = 0x3d;
/// It takes the place of `KPARAM_INFO` in a kernel with more than 4 KiB of parameters.
const KPARAM_INFO_V2: u8 = 0x45;

/// The only attribute format whose header is followed by data.
const SIZED: u8 = 4;
/// Linked SASS from sm_90 on starts each kernel's shared memory with this much for the driver.
const RESERVED_SHARED: u32 = 1024;

/// One attribute of `.nv.info` or `.nv.compat`.
pub(super) struct Attribute<'a> {
    pub id: u8,
    /// Two bytes, unless the attribute is `SIZED`.
    pub value: Span<'a>,
}

/// Each record is a format, an id and two bytes, which are the value or its length.
pub(super) fn attributes(mut records: Span<'_>) -> impl Iterator<Item = Result<Attribute<'_>>> {
    std::iter::from_fn(move || {
        let &[format, id, low, high] = records.bytes.first_chunk()?;
        let (start, len) =
            if format == SIZED { (4_u16, u16::from_le_bytes([low, high])) } else { (2, 2) };
        let value = records.slice(start.into(), len.into(), "kernel attribute");
        records = records.skip(usize::from(start) + usize::from(len));
        Some(value.map(|value| Attribute { id, value }))
    })
}

/// What the sections say of one kernel.
#[derive(Default)]
struct Gathered {
    has_code: bool,
    has_attributes: bool,
    resources: Resources,
    /// The largest frame of the functions that are compiled into its code.
    inner_frame: u32,
    /// The size of each parameter, by its position.
    parameters: BTreeMap<u16, u32>,
}

/// Fills in the resources, bounds and parameters of `kernels`, whose keys are symbol indices.
/// Returns the index of a kernel with more than 4 KiB of parameters, if there is one.
pub(super) fn describe(
    elf: &Elf<'_>,
    symbols: &[elf::Sym64<Le>],
    reserves_shared: bool,
    kernels: &mut BTreeMap<u32, Kernel>,
) -> Result<Option<u32>> {
    let is_relocatable = elf.header.e_type.get(Le) != elf::ET_EXEC;
    let mut gathered = BTreeMap::from_iter(kernels.keys().map(|&at| (at, Gathered::default())));
    let (mut large, mut unread) = (None, elf.file.len());
    // Below sm_90, the top byte of `sh_info` is the number of registers, and not part of the index.
    let symbol_of = |code: &elf::SectionHeader64<Le>| code.sh_info.get(Le) & 0xff_ffff;
    for section in elf.sections {
        let (name, size) = (elf.name(section)?, section.sh_size.get(Le));
        let owner = elf.sections.get(section.sh_info.get(Le) as usize).map_or(0, symbol_of);
        if name.starts_with(b".text.") {
            if let Some(kernel) = gathered.get_mut(&symbol_of(section)) {
                (kernel.has_code, kernel.resources.size) = (true, size);
                let registers = &mut kernel.resources.registers;
                *registers = (section.sh_info.get(Le) >> 24).max(*registers);
            }
        } else if name.starts_with(b".nv.shared.") {
            if let Some(Gathered { resources, .. }) = gathered.get_mut(&owner) {
                let size = u32::try_from(size).unwrap_or(u32::MAX);
                let reserved = if reserves_shared && !is_relocatable { RESERVED_SHARED } else { 0 };
                resources.reserved_shared = reserved.min(size);
                resources.shared = size.saturating_sub(reserved);
            }
        } else if name.starts_with(b".nv.info") {
            let records = elf.data(section)?;
            // Overlapping sections could make the reader go over the same bytes any number of
            // times.
            unread = (unread.checked_sub(records.len()))
                .ok_or_else(|| damaged("kernel attributes that overlap", records.offset))?;
            if name == b".nv.info" {
                let kernel_of = |function: u32| {
                    let section = symbols.get(function as usize)?.st_shndx.get(Le).0;
                    elf.sections.get(usize::from(section)).map(symbol_of)
                };
                read_common(records, kernel_of, &mut gathered)?;
            } else if let (Some(kernel), Some(found)) =
                (kernels.get_mut(&owner), gathered.get_mut(&owner))
                && read_own(records, kernel, found)?
            {
                large = large.or(Some(owner));
            }
        }
    }
    for (kernel, found) in kernels.values_mut().zip(gathered.into_values()) {
        if found.has_code && found.has_attributes && found.resources.registers > 0 {
            // For a kernel that recurses, ptxas 12.9 and 13.0 leave the callees' frames out of the
            // stack size, and set no flag.
            let Resources { stack, is_recursive, .. } = found.resources;
            let is_recursive = is_recursive || found.inner_frame > stack;
            let stack = stack.max(found.inner_frame);
            kernel.resources =
                Some(Resources { is_relocatable, is_recursive, stack, ..found.resources });
            let is_whole =
                found.parameters.keys().copied().map(usize::from).eq(0..found.parameters.len());
            kernel.parameters = is_whole.then(|| found.parameters.into_values().collect());
        }
    }
    Ok(large)
}

/// Reads the `.nv.info` section that all kernels share. `kernel_of` maps a function's symbol index
/// to that of the kernel whose code section contains the function.
fn read_common(
    records: Span<'_>,
    kernel_of: impl Fn(u32) -> Option<u32>,
    gathered: &mut BTreeMap<u32, Gathered>,
) -> Result<()> {
    for attribute in attributes(records) {
        let Attribute { id: id @ (REGCOUNT | FRAME_SIZE | MIN_STACK_SIZE), value } = attribute?
        else {
            continue;
        };
        let function = value.u32(0)?;
        let Some(Gathered { resources, .. }) = gathered.get_mut(&function) else {
            if id == FRAME_SIZE
                && let Some(outer) = kernel_of(function).and_then(|it| gathered.get_mut(&it))
            {
                outer.inner_frame = outer.inner_frame.max(value.u32(4)?);
            }
            continue;
        };
        match (id, value.u32(4)?) {
            (REGCOUNT, registers) => resources.registers = registers.max(resources.registers),
            (_, u32::MAX) => resources.is_recursive = true,
            (_, bytes) => resources.stack = bytes.max(resources.stack),
        }
    }
    Ok(())
}

/// Reads one kernel's `.nv.info.NAME` section. Returns whether the kernel has more than 4 KiB of
/// parameters.
fn read_own(records: Span<'_>, kernel: &mut Kernel, found: &mut Gathered) -> Result<bool> {
    let mut is_large = false;
    found.has_attributes = true;
    for attribute in attributes(records) {
        let Attribute { id, value } = attribute?;
        let sides = || Ok::<_, crate::Error>([value.u32(0)?, value.u32(4)?, value.u32(8)?]);
        match id {
            MAX_THREADS => {
                kernel.block = kernel.block.or(Some(BlockBound::AtMost(volume(sides()?))))
            }
            REQNTID => kernel.block = Some(BlockBound::Exactly(sides()?)),
            CTA_PER_CLUSTER => kernel.cluster = Some(volume(sides()?)),
            KPARAM_INFO => _ = found.parameters.insert(value.u16(4)?, value.u32(8)? >> 18),
            KPARAM_INFO_V2 => {
                found.parameters.insert(value.u16(4)?, value.u16(8)?.into());
                is_large = true;
            }
            _ => {}
        }
    }
    Ok(is_large)
}
