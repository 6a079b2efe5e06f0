//! This file finds the stand-ins in the tool's memory, and writes the true names over them.
//!
//! The tool copies its arguments as it likes, so all of its memory is searched. A stand-in that has
//! become part of a longer string is left alone. Its sign then shows in any output that it reaches.

use std::ops::Range;
use std::{fs, io, ptr, slice};

use crate::protocol::{OWN_DIRECTORY, STAND_IN_LETTERS, STAND_IN_SIGN, STAND_IN_SLASHES};

/// Only every so many bytes are looked at. One of those must fall among a stand-in's slashes.
const STRIDE: usize = STAND_IN_SLASHES / 2;
const LONGEST_EXTENSION: usize = 16;
const LONGEST_STAND_IN: usize =
    OWN_DIRECTORY.len() + STAND_IN_SLASHES + STAND_IN_SIGN.len() + 1 + LONGEST_EXTENSION;

/// The address of each copy of a stand-in, and the index of its name.
pub struct Places(Vec<(usize, usize)>);

impl Places {
    /// The process must have only this thread.
    pub fn find() -> io::Result<Self> {
        // Growing the list could move memory that is being searched.
        let mut places = Vec::with_capacity(4096);
        for region in writable_regions()? {
            // SAFETY: The region is mapped and readable, and no other thread can change that.
            let memory = unsafe { slice::from_raw_parts(region.start as *const u8, region.len()) };
            for (offset, index) in stand_ins_in(memory) {
                if places.len() == places.capacity() {
                    return Err(io::ErrorKind::OutOfMemory.into());
                }
                places.push((region.start + offset, index));
            }
        }
        Ok(Self(places))
    }

    /// The tool must not have run since the search.
    pub fn overwrite(&self, names: &[Vec<u8>]) {
        for &(address, index) in &self.0 {
            // SAFETY: The search has found a stand-in here. If that was in a free block which has been
            // unmapped since, the process crashes, and the server runs the tool in the usual way.
            let found = unsafe { slice::from_raw_parts(address as *const u8, STAND_IN_SLASHES) };
            // The copy may have been in a free block, which this library has used meanwhile.
            let is_intact = found
                .strip_prefix(OWN_DIRECTORY.as_bytes())
                .is_some_and(are_slashes);
            if let Some(name) = names.get(index).filter(|_| is_intact) {
                let terminated = name.iter().chain(b"\0").take(STAND_IN_SLASHES);
                for (offset, &byte) in terminated.enumerate() {
                    // SAFETY: The byte lies within the stand-in, in writable memory.
                    unsafe { ptr::write_volatile((address + offset) as *mut u8, byte) };
                }
            }
        }
    }
}

/// Returns which name a string stands for, if it is a stand-in.
pub fn index_of(string: &[u8]) -> Option<usize> {
    let padded = string.strip_prefix(OWN_DIRECTORY.as_bytes())?;
    let (padding, rest) = padded.split_at_checked(STAND_IN_SLASHES)?;
    let (letter, extension) = rest.strip_prefix(STAND_IN_SIGN.as_bytes())?.split_first()?;
    let has_plain_end = match extension {
        [] => true,
        [first, letters @ ..] => *first == b'.' && letters.iter().all(u8::is_ascii_alphanumeric),
    };
    let index = STAND_IN_LETTERS.iter().position(|known| known == letter);
    index.filter(|_| are_slashes(padding) && has_plain_end)
}

fn are_slashes(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == b'/')
}

/// Yields the offset and the index of each C string that is a stand-in.
fn stand_ins_in(memory: &[u8]) -> impl Iterator<Item = (usize, usize)> {
    let slashes = (0..memory.len()).step_by(STRIDE);
    slashes.filter(|&at| memory[at] == b'/').filter_map(|at| {
        // Of the bytes that fall among the same slashes, only the first counts.
        let earlier = memory[..at].iter().rev().take(STRIDE);
        let earlier_slashes = earlier.take_while(|&&byte| byte == b'/').count();
        let start = at.checked_sub(earlier_slashes + OWN_DIRECTORY.len())?;
        let mut string = memory[start..].iter().take(LONGEST_STAND_IN + 1);
        let length = string.position(|&byte| byte == 0)?;
        Some((start, index_of(&memory[start..start + length])?))
    })
}

/// Neighbours are joined, since a string can lie across their border.
fn writable_regions() -> io::Result<Vec<Range<usize>>> {
    let mut regions: Vec<Range<usize>> = Vec::new();
    let maps = fs::read("/proc/self/maps")?;
    for line in String::from_utf8_lossy(&maps).lines() {
        match (private_and_writable(line), regions.last_mut()) {
            (Some(region), Some(last)) if last.end == region.start => last.end = region.end,
            (region, _) => regions.extend(region),
        }
    }
    Ok(regions)
}

/// A line looks like `7f3a10000000-7f3a10021000 rw-p 00000000 00:00 0`.
fn private_and_writable(line: &str) -> Option<Range<usize>> {
    let (addresses, _) = line.split_once(" rw-p ")?;
    let (start, end) = addresses.split_once('-')?;
    let number = |digits| usize::from_str_radix(digits, 16).ok();
    Some(number(start)?..number(end)?)
}
