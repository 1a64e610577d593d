//! How much a file may ask of the reader. Each limit is far above what real files need.

use super::span::damaged;
use crate::error::{Code, Error, Result};

/// The greatest amount of something that is accepted.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub most: usize,
    unit: &'static str,
}

/// cuFFT has 22,346.
pub(super) const CONTAINERS: Limit = Limit { most: 1 << 18, unit: "containers in one file" };
pub(super) const FILE_IMAGES: Limit = Limit { most: 1 << 20, unit: "images in one file" };
/// A container has an image or two for each target.
pub(super) const CONTAINER_IMAGES: Limit = Limit { most: 4096, unit: "images in one container" };
/// Opening a member decompresses those before it, so this bounds the work that is repeated.
pub(super) const GROUP_IMAGES: Limit = Limit { most: 128, unit: "images in one group" };
pub(super) const IMAGE_BYTES: Limit = Limit { most: 1 << 30, unit: "bytes in one image" };
/// Symbols can share the bytes of their names, so the image's size does not bound their total.
pub(super) const KERNEL_NAME_BYTES: Limit =
    Limit { most: 1 << 27, unit: "bytes of kernel names in one image" };
pub(super) const OPTION_BYTES: Limit = Limit { most: 1 << 16, unit: "bytes of ptxas options" };
pub(super) const MODULE_IDS: Limit = Limit { most: 1 << 19, unit: "module ids in one file" };
pub(super) const MEMBERS: Limit = Limit { most: 1 << 18, unit: "members in one archive" };
pub(super) const MEMBER_NAME_BYTES: Limit = Limit { most: 4096, unit: "bytes in a member's name" };
pub(super) const ARCHIVE_DEPTH: Limit = Limit { most: 4, unit: "archives inside one another" };

/// Names of sections and members are cut to this length, since each container keeps a copy.
pub(super) const LABEL_BYTES: usize = 256;

impl Limit {
    /// Passes `amount` through, or refuses what asked for it at `offset`.
    pub fn check(self, amount: u64, offset: usize) -> Result<usize> {
        usize::try_from(amount).ok().filter(|&amount| amount <= self.most).ok_or_else(|| {
            let Limit { most, unit } = self;
            Error::new(
                Code::BinaryInvalid,
                format!("more than {most} {unit} at offset {offset:#x}"),
            )
            .help("the file is probably damaged: build or download it again")
            .help("if the file is intact, split it, and report the limit as a bug in fatbin")
        })
    }
}

/// A limit on the bytes of tables or names that are read from one file. Tables that do not overlap
/// fit within the file's size. Overlapping ones could take quadratic time, and exhaust the budget.
pub(super) struct TableBudget(usize);

impl TableBudget {
    pub fn new(file_len: usize) -> Self {
        TableBudget(file_len)
    }

    pub fn spend(&mut self, len: usize, offset: usize) -> Result<()> {
        self.0 = self.0.checked_sub(len).ok_or_else(|| damaged("overlapping tables", offset))?;
        Ok(())
    }
}
