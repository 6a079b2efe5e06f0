//! This file defines how a driver allows an action to run as a fork of a process that has parsed the
//! same start of a text.

use bstr::BString;

use super::artifact::{Artifact, Piece};
use super::graph::FileId;

type Rewrite = fn(&[u8]) -> Vec<u8>;

/// The tool must read its text as a stream. Until it has read all of that, it must do nothing with the
/// paths of its files but copy them and open its inputs.
#[derive(Clone)]
pub struct Forking {
    /// The input that the tool parses.
    pub text: FileId,
    /// A failure is the source's fault if the messages hold one of these.
    pub signs_of_compile_error: &'static [&'static str],
    /// Without this, only runs for the same source share a process.
    pub sharing: Option<Sharing>,
}

/// How to take a source's identity out of a run, so that runs for other sources can share its process.
#[derive(Clone)]
pub struct Sharing {
    /// The arguments that name the source. Until it comes to the source's own code, the tool must do
    /// nothing but copy these, and the name in the text's first line marker.
    pub source_names: Vec<BString>,
    /// Makes a text with the same meaning, whose start more sources have.
    pub tidy: Option<Rewrite>,
    pub neutral_input: Option<NeutralInput>,
    /// A result that holds one of these in the end may differ from that of a plain run.
    pub spoilers: Vec<String>,
}

/// An input that differs for each source, and whose content the tool only copies into its outputs.
#[derive(Clone, Copy)]
pub struct NeutralInput {
    pub file: FileId,
    /// What the tool reads instead.
    pub content: &'static str,
    /// Gives the pieces of an output as it would be with the true content. `None` if that is not known.
    pub restore: fn(output: &Artifact, true_content: &[u8]) -> Option<Vec<Piece<'static>>>,
}
