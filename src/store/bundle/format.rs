//! This file reads and writes the format of a bundle.
//!
//! A bundle starts with the line [`MAGIC`]. Each item that follows is a tag byte, a 64-bit
//! little-endian length, and a packed file. Blobs come before the lists that name them. The bundle
//! ends with [`END_TAG`] and a checksum, which is the digest of all the items' digests.

use std::io::{self, Read, Write};
use std::path::Path;

use crate::base::content::Content;
use crate::base::digest::Digest;
use crate::store::entry::{EntryList, MAX_BLOB_BYTES, MAX_LIST_BYTES};
use crate::store::frame;

pub const MAGIC: &[u8] = b"nvcache bundle 1\n";
/// The first line of every version of the format starts with this.
const MAGIC_OF_ANY_VERSION: &[u8] = b"nvcache bundle ";
pub const BLOB_TAG: u8 = b'b';
pub const LIST_TAG: u8 = b'r';
const END_TAG: u8 = b'.';

pub struct BundleWriter<W> {
    output: W,
    item_digests: Vec<Digest>,
}

impl<W: Write> BundleWriter<W> {
    pub fn start(mut output: W) -> io::Result<Self> {
        output.write_all(MAGIC)?;
        Ok(Self {
            output,
            item_digests: Vec::new(),
        })
    }

    pub fn write_item(&mut self, tag: u8, packed: &Content) -> io::Result<()> {
        self.item_digests.push(packed.blob()?.digest);
        self.output.write_all(&[tag])?;
        self.output.write_all(&packed.size().to_le_bytes())?;
        packed.write_to(&mut self.output)
    }

    pub fn finish(mut self) -> io::Result<()> {
        let checksum = Digest::of_parts(&self.item_digests);
        self.output.write_all(&[END_TAG])?;
        self.output.write_all(checksum.as_ref())?;
        self.output.flush()
    }
}

/// An item of a bundle that has passed its checks.
pub struct BundleItem {
    /// A blob's digest, or a list's key.
    pub name: Digest,
    pub packed: Content,
    /// This is `None` for a blob.
    pub list: Option<EntryList>,
}

impl BundleItem {
    /// An unknown tag counts as damage.
    fn parse(tag: u8, packed: Content) -> io::Result<Self> {
        let (name, list) = match tag {
            BLOB_TAG => (frame::check_digest(packed.reader()?)?.digest, None),
            LIST_TAG if packed.size() <= frame::packed_limit(MAX_LIST_BYTES) => {
                let bytes = packed.bytes()?;
                let key = frame::header(&bytes).ok_or_else(frame::damage)?.digest;
                (key, Some(frame::unpack_list(key, &bytes)?))
            }
            _ => return Err(frame::damage()),
        };
        Ok(Self { name, packed, list })
    }
}

/// Reads the first line of a bundle, and refuses anything that is not one.
pub fn read_first_line(input: impl Read) -> io::Result<()> {
    let mut line = Vec::new();
    input.take(MAGIC.len() as u64).read_to_end(&mut line)?;
    if line == MAGIC {
        Ok(())
    } else if line.len() == MAGIC.len() && line.starts_with(MAGIC_OF_ANY_VERSION) {
        Err(invalid("the bundle is of a later format"))
    } else {
        Err(invalid("this is not an nvcache bundle"))
    }
}

pub struct BundleReader<'a, R> {
    input: R,
    /// A large item is copied to an unnamed file here, so that what was checked cannot change.
    spool_directory: &'a Path,
    item_digests: Vec<Digest>,
}

impl<'a, R: Read> BundleReader<'a, R> {
    pub fn start(mut input: R, spool_directory: &'a Path) -> io::Result<Self> {
        read_first_line(&mut input)?;
        Ok(Self {
            input,
            spool_directory,
            item_digests: Vec::new(),
        })
    }

    /// Returns the next item, or `None` at the end of a bundle whose checksum is right.
    pub fn next_item(&mut self) -> io::Result<Option<BundleItem>> {
        let [tag] = self.read_array()?;
        if tag == END_TAG {
            let checksum = Digest(self.read_array()?);
            if checksum != Digest::of_parts(&self.item_digests) {
                return Err(invalid("the bundle is damaged: its checksum is wrong"));
            }
            return Ok(None);
        }
        let length = u64::from_le_bytes(self.read_array()?);
        if length > frame::packed_limit(MAX_BLOB_BYTES) {
            return Err(self.damaged_item());
        }
        let packed = Content::written(self.spool_directory, |to| self.copy_exactly(length, to))?;
        let item_digest = packed.blob()?.digest;
        let item = match BundleItem::parse(tag, packed) {
            Err(error) if frame::is_damage(&error) => return Err(self.damaged_item()),
            item => item?,
        };
        self.item_digests.push(item_digest);
        Ok(Some(item))
    }

    fn damaged_item(&self) -> io::Error {
        let number = self.item_digests.len() + 1;
        invalid(&format!("the bundle is damaged at item {number}"))
    }

    fn read_array<const LENGTH: usize>(&mut self) -> io::Result<[u8; LENGTH]> {
        let mut array = [0; LENGTH];
        self.copy_exactly(LENGTH as u64, &mut &mut array[..])?;
        Ok(array)
    }

    fn copy_exactly(&mut self, length: u64, to: &mut impl Write) -> io::Result<()> {
        if io::copy(&mut self.input.by_ref().take(length), to)? != length {
            return Err(invalid("the bundle is cut short"));
        }
        Ok(())
    }
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}
