//! This file defines an *inquiry*, which builds one identity. It finds programs as a shell would,
//! and makes the record depend on each file that it hashes.

use std::path::PathBuf;

use bstr::{BString, ByteSlice};

use crate::base::bypass::{Bypass, Reason};
use crate::base::fields::Label;
use crate::base::locate;
use crate::base::os::{as_bytes, concat, file_name, is_executable};
use crate::engine::Site;
use crate::inputs::observer::Observer;
use crate::inputs::stamp::Stamp;
use crate::plan::Identity;

pub struct Inquiry<'a> {
    pub site: Site<'a>,
    pub observer: Observer<'a>,
    /// Its observations are in `observer` until the inquiry is finished.
    pub identity: Identity,
}

impl<'a> Inquiry<'a> {
    pub fn new(site: Site<'a>) -> Self {
        Self::resume(site, Identity::default())
    }

    pub fn resume(site: Site<'a>, identity: Identity) -> Self {
        let mut observer = Observer::new(site.view);
        observer.merge(&identity.observed);
        Self {
            site,
            observer,
            identity,
        }
    }

    pub fn finish(self) -> Identity {
        Identity {
            observed: self.observer.finish(),
            ..self.identity
        }
    }

    /// Adds the content of a program, library or data file to the key, under `label`.
    pub fn add_tool(&mut self, label: &[u8], path: &[u8]) -> Result<(), Bypass> {
        let unreadable =
            || Reason::UnknownCompiler.because(format!("cannot read {}", path.as_bstr()));
        let digest = self.observer.tool(path).ok_or_else(unreadable)?;
        self.identity.fields.content(Label::Tool, label, digest);
        Ok(())
    }

    /// Whether the program holds a text that the real tool of its name is known to hold.
    pub fn holds_text(&self, program: &[u8], text: &str) -> bool {
        let path = self.observer.resolve(program);
        let digest = Stamp::of(&path).and_then(|stamp| self.site.view.digests.of(&path, stamp));
        digest.is_some_and(|digest| self.site.view.digests.holds_text(&path, digest, text))
    }

    /// Finds a program by its name or path, adds it to the key, and returns its absolute path.
    pub fn add_program(&mut self, name: &[u8]) -> Result<PathBuf, Bypass> {
        let not_found = || Reason::Rejected.because(format!("{} is not found", name.as_bstr()));
        let path = self.find_program(name).ok_or_else(not_found)?;
        self.add_tool(file_name(name), &path)?;
        Ok(self.observer.resolve(&path))
    }

    /// A compiler may put its own directories before the caller's `PATH`. The record depends on
    /// each of those directories. Of `PATH` it holds only the program found, because `PATH` differs
    /// from job to job.
    fn find_program(&mut self, name: &[u8]) -> Option<BString> {
        let view = self.site.view;
        if name.contains(&b'/') {
            let path = self.observer.resolve(name);
            let is_itself = locate::past_nvcache(path.clone()).as_ref() == Some(&path);
            if is_itself || !is_executable(&path) {
                return Some(name.into());
            }
            return self.search_for(name);
        }
        let callers_path = view.env.get("PATH").unwrap_or_default();
        let whole_path = self.site.env.get("PATH").unwrap_or_default();
        let compilers_path = whole_path.strip_suffix(callers_path.as_bytes());
        for directory in compilers_path.unwrap_or(whole_path).split_str(":") {
            let candidate = concat(&[directory, b"/", name]);
            if !directory.is_empty()
                && self.observer.file(&candidate).is_some()
                && is_executable(&self.observer.resolve(&candidate))
            {
                return Some(candidate);
            }
        }
        self.search_for(name)
    }

    fn search_for(&mut self, name: &[u8]) -> Option<BString> {
        let view = self.site.view;
        self.observer.search("PATH", name);
        let found = locate::which(name, view.env, view.cwd)?;
        Some(as_bytes(&found).into())
    }
}
