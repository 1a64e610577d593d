//! Collects containers from runs of bytes, within the limits for one file.

use std::ops::Range;

use memchr::memmem::Finder;

use super::container::Container;
use super::entry::{self, Entry, MAGIC};
use super::limits::{CONTAINERS, FILE_IMAGES};
use super::span::Span;
use crate::error::Result;

/// How many bytes are searched between chances to release them.
pub(super) const STRIDE: usize = 8 << 20;

pub(super) struct Listing<'a, 'r> {
    pub found: Vec<Container<'a>>,
    images: u64,
    finder: Finder<'static>,
    release: &'r mut dyn FnMut(Range<usize>),
    released: usize,
}

impl<'a, 'r> Listing<'a, 'r> {
    pub fn new(release: &'r mut dyn FnMut(Range<usize>)) -> Self {
        Listing { found: Vec::new(), images: 0, finder: Finder::new(&MAGIC), release, released: 0 }
    }

    pub fn push(&mut self, whole: Span<'a>, entries: Vec<Entry<'a>>) -> Result<()> {
        self.images += entries.len() as u64;
        FILE_IMAGES.check(self.images, whole.offset)?;
        CONTAINERS.check(self.found.len() as u64 + 1, whole.offset)?;
        self.found.push(Container::new(whole, entries));
        Ok(())
    }

    /// Reads bytes that must hold containers, and nothing else but zeros between them.
    pub fn sequence(&mut self, mut rest: Span<'a>) -> Result<()> {
        while let Some(padding) = rest.bytes.iter().position(|&byte| byte != 0) {
            rest = self.container(rest.skip(padding))?;
        }
        Ok(())
    }

    /// Searches bytes of any kind for containers, at any alignment.
    ///
    /// One that starts well and then breaks off is an error. That keeps it from being overlooked,
    /// and means that no entry is walked twice.
    pub fn scan(&mut self, mut rest: Span<'a>) -> Result<()> {
        while !rest.is_empty() {
            rest = match self.finder.find(rest.take(STRIDE + MAGIC.len() - 1).bytes) {
                Some(at) if entry::begins_container(rest.skip(at)) => {
                    self.container(rest.skip(at))?
                }
                Some(at) => rest.skip(at + MAGIC.len()),
                None => rest.skip(STRIDE),
            };
            self.reached(rest.offset);
        }
        Ok(())
    }

    /// Reads the container that starts `from`, and returns what follows it.
    fn container(&mut self, from: Span<'a>) -> Result<Span<'a>> {
        let (whole, entries) = entry::parse_container(from)?;
        self.push(whole, entries)?;
        self.reached(whole.range().end);
        Ok(from.skip(whole.len()))
    }

    fn reached(&mut self, offset: usize) {
        if offset.saturating_sub(self.released) >= STRIDE {
            (self.release)(self.released..offset);
            self.released = offset;
        }
    }
}
