//! This file reads option files, whose words stand for arguments.

use bstr::BString;

use crate::base::bypass::{Bypass, Reason};
use crate::base::words;

/// A call that reads more option files than this is taken to have files that name each other.
const MAX_OPTION_FILES: usize = 256;

/// A function that reads the file at a path.
pub type Reader<'a> = &'a dyn Fn(&[u8]) -> Result<Vec<u8>, Bypass>;

pub struct OptionFiles<'a> {
    read: Reader<'a>,
    /// The bytes that quote: nvcc knows only `"`, and gcc also knows `'`.
    quotes: &'static [u8],
    /// The path and the content of each file that has been read.
    pub files: Vec<(BString, Vec<u8>)>,
}

impl<'a> OptionFiles<'a> {
    pub fn new(read: Reader<'a>, quotes: &'static [u8]) -> Self {
        let files = Vec::new();
        Self {
            read,
            quotes,
            files,
        }
    }

    pub fn words_in(&mut self, path: &[u8]) -> Result<Vec<BString>, Bypass> {
        if self.files.len() == MAX_OPTION_FILES {
            return Err(Reason::Rejected.because("option files that name each other"));
        }
        let text = (self.read)(path)?;
        let words = words::of_option_file(&text, self.quotes);
        self.files.push((path.into(), text));
        Ok(words)
    }
}
