//! This file is the table of the few options of nvcc that nvcache must recognise, and knows how they
//! are spelled. An option that the table lacks reaches nvcc's dry run and the keys untouched.

use bstr::BString;

use crate::base::bypass::Reason;
use crate::drivers::common::arguments;

#[derive(Clone, Copy, PartialEq)]
pub enum Meaning {
    /// The whole call goes to nvcc.
    Refused(Reason),
    /// nvcc's work ends with an object.
    Object,
    /// It ends with device code, in a file with this extension.
    DeviceCode(&'static str),
    Preprocess,
    DeviceLink,
    Archive,
    OnlyDepfile(Headers),
    Depfile(Headers),
    PhonyTargets,
    DepfilePath,
    DepfileTarget,
    OutputPath,
    OutputDirectory,
    MoreOptions,
    Threads,
    /// It says only where nvcc puts its temporary files, and what it calls them.
    TemporaryDirectory,
    /// Its value could be mistaken for an option or a source.
    OtherWithValue,
}

/// Which headers a depfile lists.
#[derive(Clone, Copy, PartialEq)]
pub enum Headers {
    All,
    Users,
}

/// The long name, the short name, and the meaning.
#[rustfmt::skip]
const OPTIONS: &[(&str, &str, Meaning)] = &[
    ("--augment-host-linker-script", "-aug-hls", Meaning::Refused(Reason::UnsupportedOption)),
    ("--clean-targets", "-clean", Meaning::Refused(Reason::NotACompile)),
    ("--compile", "-c", Meaning::Object),
    ("--compiler-bindir", "-ccbin", Meaning::OtherWithValue),
    ("--cubin", "-cubin", Meaning::DeviceCode("cubin")),
    ("--cuda", "-cuda", Meaning::Refused(Reason::UnsupportedOption)),
    ("--define-macro", "-D", Meaning::OtherWithValue),
    ("--dependency-drive-prefix", "-ddp", Meaning::Refused(Reason::UnsupportedOption)),
    ("--dependency-output", "-MF", Meaning::DepfilePath),
    ("--dependency-target-name", "-MT", Meaning::DepfileTarget),
    ("--device-c", "-dc", Meaning::Object),
    ("--device-link", "-dlink", Meaning::DeviceLink),
    ("--device-w", "-dw", Meaning::Object),
    ("--drive-prefix", "-dp", Meaning::Refused(Reason::UnsupportedOption)),
    ("--dryrun", "-dryrun", Meaning::Refused(Reason::NotACompile)),
    ("--fatbin", "-fatbin", Meaning::DeviceCode("fatbin")),
    ("--fdevice-syntax-only", "-fdevice-syntax-only", Meaning::Refused(Reason::NotACompile)),
    ("--fdevice-time-trace", "-fdevice-time-trace", Meaning::Refused(Reason::SideOutput)),
    ("--generate-code", "-gencode", Meaning::OtherWithValue),
    ("--generate-dependencies", "-M", Meaning::OnlyDepfile(Headers::All)),
    ("--generate-dependencies-with-compile", "-MD", Meaning::Depfile(Headers::All)),
    ("--generate-dependency-targets", "-MP", Meaning::PhonyTargets),
    ("--generate-nonsystem-dependencies", "-MM", Meaning::OnlyDepfile(Headers::Users)),
    ("--generate-nonsystem-dependencies-with-compile", "-MMD", Meaning::Depfile(Headers::Users)),
    ("--gpu-architecture", "-arch", Meaning::OtherWithValue),
    ("--gpu-code", "-code", Meaning::OtherWithValue),
    ("--help", "-h", Meaning::Refused(Reason::NotACompile)),
    ("--host-linker-script", "-hls", Meaning::Refused(Reason::UnsupportedOption)),
    ("--include-path", "-I", Meaning::OtherWithValue),
    ("--input-drive-prefix", "-idp", Meaning::Refused(Reason::UnsupportedOption)),
    ("--keep", "-keep", Meaning::Refused(Reason::SideOutput)),
    ("--lib", "-lib", Meaning::Archive),
    ("--library", "-l", Meaning::OtherWithValue),
    ("--library-path", "-L", Meaning::OtherWithValue),
    ("--list-gpu-arch", "-arch-ls", Meaning::Refused(Reason::NotACompile)),
    ("--list-gpu-code", "-code-ls", Meaning::Refused(Reason::NotACompile)),
    ("--ltoir", "-ltoir", Meaning::DeviceCode("ltoir")),
    ("--objdir-as-tempdir", "-objtemp", Meaning::TemporaryDirectory),
    ("--optimization-info", "-opt-info", Meaning::OtherWithValue),
    ("--options-file", "-optf", Meaning::MoreOptions),
    ("--optix-ir", "-optix-ir", Meaning::DeviceCode("optixir")),
    ("--output-directory", "-odir", Meaning::OutputDirectory),
    ("--output-file", "-o", Meaning::OutputPath),
    ("--pre-include", "-include", Meaning::OtherWithValue),
    ("--preprocess", "-E", Meaning::Preprocess),
    ("--ptx", "-ptx", Meaning::DeviceCode("ptx")),
    ("--run", "-run", Meaning::Refused(Reason::UnsupportedOption)),
    ("--save-temps", "-save-temps", Meaning::Refused(Reason::SideOutput)),
    ("--system-include", "-isystem", Meaning::OtherWithValue),
    ("--threads", "-t", Meaning::Threads),
    ("--tilebc", "-tilebc", Meaning::DeviceCode("tilebc")),
    ("--tilecubin", "-tilecubin", Meaning::DeviceCode("tilecubin")),
    ("--tilefatbin", "-tilefatbin", Meaning::DeviceCode("tilefatbin")),
    ("--time", "-time", Meaning::Refused(Reason::SideOutput)),
    ("--verbose", "-v", Meaning::Refused(Reason::SideOutput)),
    ("--verbose2", "-v2", Meaning::Refused(Reason::SideOutput)),
    ("--version", "-V", Meaning::Refused(Reason::NotACompile)),
    ("--x", "-x", Meaning::OtherWithValue),
];

/// One option with its value, or one operand.
pub struct Argument<'a> {
    /// The one or two words that spell the argument.
    pub words: &'a [BString],
    pub name: &'a [u8],
    pub value: Option<&'a [u8]>,
    pub meaning: Option<Meaning>,
}

impl<'a> Argument<'a> {
    /// Takes the next argument off the front of `rest`.
    pub fn take(rest: &mut &'a [BString]) -> Option<Self> {
        let (name, mut value) = split_joined_value(rest.first()?);
        let meaning = meaning_of(name);
        let mut word_count = 1;
        if value.is_none()
            && meaning.is_some_and(Meaning::takes_value)
            && let Some(next_word) = rest.get(1)
        {
            value = Some(next_word);
            word_count = 2;
        }
        let words = rest.split_off(..word_count)?;
        Some(Self {
            words,
            name,
            value,
            meaning,
        })
    }
}

impl Meaning {
    fn takes_value(self) -> bool {
        matches!(
            self,
            Self::DepfilePath
                | Self::DepfileTarget
                | Self::OutputPath
                | Self::OutputDirectory
                | Self::MoreOptions
                | Self::Threads
                | Self::OtherWithValue
        )
    }
}

/// The extension of each form of device code.
pub fn device_extensions() -> impl Iterator<Item = &'static str> {
    OPTIONS.iter().filter_map(|(.., meaning)| match meaning {
        Meaning::DeviceCode(extension) => Some(*extension),
        _ => None,
    })
}

fn meaning_of(name: &[u8]) -> Option<Meaning> {
    // `-Xptxas`, `--compiler-options` and their like take flags that are meant for another tool.
    if name.starts_with(b"-X") || (name.starts_with(b"--") && name.ends_with(b"-options")) {
        return Some(Meaning::OtherWithValue);
    }
    let mut rows = OPTIONS.iter();
    let row = rows.find(|(long, short, _)| name == long.as_bytes() || name == short.as_bytes());
    row.map(|&(.., meaning)| meaning)
}

/// Splits `-name=value`, and also `-t4` and `-oPATH`, which need no `=`.
fn split_joined_value(word: &[u8]) -> (&[u8], Option<&[u8]>) {
    let (name, value) = arguments::split_at_equals(word);
    match name {
        [b'-', b't', b'0'..=b'9', ..] => (b"-t", Some(&word[2..])),
        [b'-', b'o', _, ..] if meaning_of(name).is_none() => (b"-o", Some(&word[2..])),
        _ => (name, value),
    }
}
