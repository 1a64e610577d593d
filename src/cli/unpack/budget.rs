//! The limits on one archive, together with all the archives inside it.

use std::cell::{Cell, OnceCell};
use std::io::{self, Read};

use crate::error::{Code, Error, Result};

const UNPACKED_BYTES: u64 = 64 << 30;
const BINARY_BYTES: u64 = 8 << 30;
const MEMBERS: usize = 1 << 20;
const DEPTH: u32 = 8;

/// Once a limit is passed, every later check fails, so that the refusal is quick.
#[derive(Default)]
pub(super) struct Budget {
    unpacked: Cell<u64>,
    members: Cell<usize>,
    passed: OnceCell<String>,
}

impl Budget {
    pub fn refusal(&self) -> Option<Error> {
        let what = format!("the archive has more than {}", self.passed.get()?);
        let help = "if you trust it, unpack it (a container image with `docker export`) and check the folder";
        Some(Error::new(Code::BinaryInvalid, what).help(help))
    }

    pub fn check(&self) -> Result<()> {
        self.refusal().map_or(Ok(()), Err)
    }

    fn require(&self, holds: bool, limit: impl FnOnce() -> String) -> Result<()> {
        if !holds {
            self.passed.get_or_init(limit);
        }
        self.check()
    }

    /// The depth of the members of an archive that is at `depth`.
    pub fn deeper(&self, depth: u32) -> Result<u32> {
        self.require(depth < DEPTH, || format!("{DEPTH} archives inside one another"))?;
        Ok(depth + 1)
    }

    pub fn add_members(&self, count: usize) -> Result<()> {
        self.members.set(self.members.get().saturating_add(count));
        self.require(self.members.get() <= MEMBERS, || format!("{MEMBERS} members"))
    }

    /// Refuses a size that a header states, before any of it is unpacked.
    pub fn expect(&self, bytes: u64) -> Result<()> {
        let holds = self.unpacked.get().saturating_add(bytes) <= UNPACKED_BYTES;
        self.require(holds, || format!("{} GiB when unpacked", UNPACKED_BYTES >> 30))
    }

    /// Counts what a decompressor yields, since a header can lie.
    pub fn metered(&self, data: impl Read) -> impl Read {
        Counted(data, |count| {
            self.unpacked.set(self.unpacked.get() + count);
            self.expect(0)
        })
    }

    /// Bounds the temporary file that a binary is copied to.
    pub fn one_binary(&self, data: impl Read) -> impl Read {
        let mut size = 0;
        Counted(data, move |count| {
            size += count;
            self.require(size <= BINARY_BYTES, || {
                format!("{} GiB in one binary", BINARY_BYTES >> 30)
            })
        })
    }
}

/// A reader that passes the length of each read to a function. If the function fails, so does the read.
pub(super) struct Counted<R, F>(pub R, pub F);

impl<R: Read, F: FnMut(u64) -> Result<()>> Read for Counted<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        if !buffer.is_empty() {
            self.1(count as u64).map_err(|error| io::Error::other(error.what().to_owned()))?;
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_really_unpacked_counts_whatever_the_headers_say() {
        let budget = Budget { unpacked: Cell::new(UNPACKED_BYTES - 10), ..Budget::default() };
        assert!(io::copy(&mut budget.metered(io::repeat(0)), &mut io::sink()).is_err());
        assert_eq!(
            budget.refusal().unwrap().what(),
            "the archive has more than 64 GiB when unpacked"
        );
        assert!(budget.deeper(0).is_err());
    }

    #[test]
    fn members_are_counted_across_archives() {
        let budget = Budget::default();
        budget.add_members(MEMBERS).unwrap();
        assert!(budget.add_members(1).unwrap_err().what().ends_with("1048576 members"));
    }
}
