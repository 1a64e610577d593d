//! Collects containers from runs of bytes, within the limits for one file.

use std::ops::Range;

use memchr::memmem::Finder;

use super::container::Container;
use super::embedded;
use super::entry::{self, Entry, MAGIC};
use super::limits::{CONTAINERS, FILE_IMAGES};
use super::span::Span;
use crate::error::Result;
use crate::sys::Pool;

/// How many bytes are searched before the pages behind them are released.
pub(super) const STRIDE: usize = 8 << 20;

/// How many bytes are searched for all the magic numbers at a time. A block of this size stays in
/// the processor's cache.
const BLOCK: usize = 32 << 10;

/// After this many bytes without a match, more such bytes are likely to follow, as in a library's
/// host code. Threads then share the search.
const LULL: usize = 1 << 20;

pub(super) struct Listing<'a, 'r> {
    pub found: Vec<Container<'a>>,
    images: u64,
    finder: Finder<'static>,
    bare_finders: [Finder<'static>; 2],
    release: &'r mut dyn FnMut(Range<usize>),
    released: usize,
    uses_threads: bool,
}

impl<'a, 'r> Listing<'a, 'r> {
    pub fn new(release: &'r mut dyn FnMut(Range<usize>), uses_threads: bool) -> Self {
        let (finder, bare_finders) = (Finder::new(&MAGIC), embedded::STARTS.map(Finder::new));
        Listing {
            found: Vec::new(),
            images: 0,
            finder,
            bare_finders,
            release,
            released: 0,
            uses_threads,
        }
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

    /// Searches bytes of any kind for containers and bare images, at any alignment.
    ///
    /// A container that starts well and then breaks off is an error. That keeps it from being overlooked,
    /// and means that no entry is walked twice.
    pub fn scan(&mut self, mut rest: Span<'a>) -> Result<()> {
        let mut last_hit = rest.offset;
        while !rest.is_empty() {
            // Search ahead no further than the distance since the last match. That bounds the work
            // that is wasted if there is a match soon.
            let ahead = (rest.offset - last_hit).min(STRIDE);
            if self.uses_threads && ahead >= LULL && rest.len() > STRIDE {
                let quiet = self.quiet_len(rest, ahead)?;
                rest = rest.skip(quiet);
                if quiet < ahead {
                    last_hit = rest.offset;
                }
            }
            let found = self.finder.find(rest.take(BLOCK + MAGIC.len() - 1).bytes);
            let before = found.unwrap_or(BLOCK);
            let taken = self.bare_images(rest, before)?;
            rest = match found {
                _ if taken > before => rest.skip(taken),
                Some(at) if entry::begins_container(rest.skip(at)) => {
                    self.container(rest.skip(at))?
                }
                Some(at) => rest.skip(at + MAGIC.len()),
                None => rest.skip(BLOCK),
            };
            if found.is_some() || taken > 0 {
                last_hit = rest.offset;
            }
            self.reached(rest.offset);
        }
        Ok(())
    }

    /// How many of the first `len` bytes can be skipped, because no container or bare image starts
    /// in them. Threads share the search.
    fn quiet_len(&self, from: Span<'a>, len: usize) -> Result<usize> {
        let finders = [&self.finder, &self.bare_finders[0], &self.bare_finders[1]];
        let has_hit = |&at: &usize| {
            let block = from.skip(at).take(BLOCK + MAGIC.len() - 1).bytes;
            finders.iter().any(|finder| finder.find(block).is_some())
        };
        let parts = [0, 1, 2, 3].map(|part| part * len / 4..(part + 1) * len / 4);
        let first_hit = |part: &Range<usize>| Ok(part.clone().step_by(BLOCK).find(has_hit));
        let hits: Result<Vec<_>> = Pool::for_reading().map(&parts, first_hit);
        Ok(hits?.into_iter().flatten().next().unwrap_or(len))
    }

    /// Reads the bare images that start in the first `len` bytes, and returns where the last one
    /// ends.
    fn bare_images(&mut self, from: Span<'a>, len: usize) -> Result<usize> {
        let block = from.take(len + MAGIC.len() - 1).bytes;
        let hits = self.bare_finders.iter().flat_map(|finder| finder.find_iter(block));
        let mut starts: Vec<usize> = hits.filter(|&start| start < len).collect();
        starts.sort_unstable();
        let mut end = 0;
        for start in starts {
            if start >= end
                && let Some((whole, entry)) = embedded::image(from.skip(start))
            {
                self.push(whole, vec![entry])?;
                end = start + whole.len();
            }
        }
        Ok(end)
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
