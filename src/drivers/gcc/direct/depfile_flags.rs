//! This file reads the flags that ask gcc or clang for a depfile, in all their spellings.
//!
//! nvcache has the compiler write the object and the depfile somewhere else. So it must know where
//! the depfile belongs, and must name the target that the compiler would have taken from `-o`. Where
//! the compilers resolve the flags each in its own way, the compile runs in place.

use bstr::{BString, ByteSlice};

use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{concat, without_extension};

#[derive(Default, Debug)]
pub struct DepfileFlags {
    /// `-MD` or `-MMD`, each time that one was given.
    modes: Vec<&'static str>,
    /// Each path that a flag gives. As a rule, the last one counts.
    paths: Vec<BString>,
    /// `-MT` and `-MQ` with their values.
    targets: Vec<BString>,
    has_phony_targets: bool,
    /// How many of the flags came as `-Wp,-MD,FILE`, and how many others give a mode or a path
    /// to gcc or clang itself.
    for_preprocessor: usize,
    for_front_program: usize,
}

impl DepfileFlags {
    /// Takes an argument if it is about the depfile. It is one word, or an option and its value.
    pub fn accept(&mut self, argument: &[BString]) -> bool {
        let word = &argument[0];
        let value = || argument.get(1).cloned().unwrap_or_else(|| word[3..].into());
        match &word[..] {
            b"-MD" | b"--write-dependencies" => self.add_mode("-MD"),
            b"-MMD" | b"--write-user-dependencies" => self.add_mode("-MMD"),
            b"-MP" => self.has_phony_targets = true,
            [b'-', b'M', b'F', ..] => {
                self.for_front_program += 1;
                self.paths.push(value());
            }
            [b'-', b'M', b'T' | b'Q', ..] => self.targets.extend([word[..3].into(), value()]),
            _ => return self.accept_list(word),
        }
        true
    }

    fn add_mode(&mut self, mode: &'static str) {
        self.for_front_program += 1;
        self.modes.push(mode);
    }

    fn accept_list(&mut self, word: &BString) -> bool {
        let items = Vec::from_iter(word.split_str(","));
        let (mode, path, rest) = match &items[..] {
            [b"-Wp", b"-MD", path, rest @ ..] => ("-MD", path, rest),
            [b"-Wp", b"-MMD", path, rest @ ..] => ("-MMD", path, rest),
            _ => return false,
        };
        if !matches!(
            rest,
            [] | [b"-MP"] | [b"-MT" | b"-MQ", _] | [b"-MT" | b"-MQ", _, b"-MP"]
        ) {
            return false;
        }
        self.for_preprocessor += 1 + rest.len();
        self.modes.push(mode);
        self.paths.push((*path).into());
        true
    }

    /// Refuses the combination that the compilers reject.
    pub fn check(&self) -> Result<(), Bypass> {
        let has_details =
            !self.paths.is_empty() || !self.targets.is_empty() || self.has_phony_targets;
        if self.modes.is_empty() && has_details {
            let detail = "-MF, -MT, -MQ or -MP, but neither -MD nor -MMD";
            return Err(Reason::UnsupportedOption.because(detail));
        }
        Ok(())
    }

    /// Whether only the compiler can tell what the flags mean together.
    pub fn are_mixed(&self) -> bool {
        self.modes.windows(2).any(|pair| pair[0] != pair[1])
            || (self.for_preprocessor > 0 && self.for_preprocessor + self.for_front_program > 1)
    }

    /// `None` if no depfile is asked for.
    pub fn path(&self, output: &[u8]) -> Option<BString> {
        let path = self.paths.last().cloned();
        (!self.modes.is_empty()).then(|| path.unwrap_or_else(|| beside(output)))
    }

    /// The other paths to which the compiler may write the depfile.
    pub fn other_paths(&self, output: &[u8]) -> Vec<BString> {
        let mut paths = [&self.paths[..], &[beside(output)]].concat();
        let likeliest = self.path(output);
        paths.retain(|path| self.are_mixed() && Some(path) != likeliest.as_ref());
        paths
    }

    pub fn is_named_after_output(&self) -> bool {
        !self.modes.is_empty() && (self.paths.is_empty() || self.are_mixed())
    }

    pub fn is_for_preprocessor(&self) -> bool {
        self.for_preprocessor > 0
    }

    /// The flags in their plain spelling, all but `-MF`.
    pub fn with_default_target(&self, target: &[u8]) -> Vec<BString> {
        let mut flags = Vec::from_iter(self.modes.first().map(|&mode| mode.into()));
        flags.extend_from_slice(&self.targets);
        if self.targets.is_empty() {
            flags.extend(["-MQ".into(), target.into()]);
        }
        if self.has_phony_targets {
            flags.push("-MP".into());
        }
        flags
    }
}

fn beside(output: &[u8]) -> BString {
    concat(&[without_extension(output), b".d"])
}
