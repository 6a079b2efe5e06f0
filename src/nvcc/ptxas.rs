//! ptxas on its own, and the source files whose timestamps it can put into a cubin.

use bstr::{BString, ByteSlice};
use memchr::memmem;

use super::plan::{Arg, CANONICAL_PREFIX, File, Kind, Plan, Stage, Tool};
use crate::bypass::{Bypass, Reason};
use crate::os::{concat, file_name};

/// The plan of a direct call: file 0 is the PTX, file 1 the cubin. `is_ptx` tells the input from an option's value.
pub fn plan(
    program: &[u8],
    args: &[BString],
    is_ptx: impl Fn(&[u8]) -> bool,
) -> Result<Plan, Bypass> {
    let (mut planned, mut inputs, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
    let mut words = args.iter();
    while let Some(word) = words.next() {
        let (name, value) = word
            .split_once_str("=")
            .map_or((&word[..], None), |(name, value)| (name, Some(value)));
        match name {
            b"-o" | b"--output-file" => outputs.push(
                value
                    .map(BString::from)
                    .or_else(|| words.next().cloned())
                    .ok_or_else(|| Reason::Rejected.at(word))?,
            ),
            b"-V" | b"--version" | b"-h" | b"--help" => return Err(Reason::NotACompile.at(word)),
            b"-ias" | b"--input-as-string" => return Err(Reason::UnsupportedOption.at(name)),
            _ if !word.starts_with(b"-") && is_ptx(word) => {
                inputs.push(word.clone());
                planned.push(Arg::Path(BString::default(), 0));
            }
            _ => planned.push(Arg::Text(word.clone())),
        }
    }
    let ([input], [output]) = (&inputs[..], &outputs[..]) else {
        return Err(Reason::UnsupportedOption.because("anything but one PTX file and one -o"));
    };
    if output == "-" || file_name(output).is_empty() || file_name(output) == file_name(input) {
        return Err(Reason::SpecialFile.at(output));
    }
    planned.extend([Arg::Text("-o".into()), Arg::Path(BString::default(), 1)]);
    let stage = Stage {
        tool: Tool::Ptxas,
        program: program.into(),
        args: planned,
        reads: vec![0],
        writes: vec![1],
    };
    // Debug cubins record both file names. Option files could ask for that too.
    let keeps_names = stage.texts().any(|flag| {
        ["-g", "--device-debug"].iter().any(|debug| flag == debug)
            || flag.starts_with(b"-optf")
            || flag.starts_with(b"--options-file")
    });
    let file = |path: &BString, canonical: &str, kind, is_output| {
        let name = if keeps_names {
            file_name(path).into()
        } else {
            concat(&[CANONICAL_PREFIX.as_bytes(), canonical.as_bytes()])
        };
        File {
            path: path.clone(),
            name,
            kind,
            is_output,
        }
    };
    let files = vec![
        file(input, "kernel.ptx", Kind::Ptx, false),
        file(output, "kernel.cubin", Kind::Other, true),
    ];
    Ok(Plan {
        files,
        stages: vec![stage],
        link: Vec::new(),
    })
}

pub fn looks_like_ptx(start: &[u8]) -> bool {
    start
        .lines()
        .any(|line| line.trim_ascii_start().starts_with(b".version"))
}

/// The paths of the `.file` directives.
pub fn source_files(ptx: &[u8]) -> Vec<BString> {
    let path = |at: usize| {
        let line = ptx[at + b".file".len()..].lines().next()?;
        let (number, quoted) = line.split_once_str("\"")?;
        let is_number = number.trim_ascii().iter().all(u8::is_ascii_digit);
        Some(crate::host::markers::unescape(
            quoted.rsplit_once_str("\"").filter(|_| is_number)?.0,
        ))
    };
    memmem::find_iter(ptx, ".file").filter_map(path).collect()
}

/// Whether a line table in the cubin holds this timestamp and size, as ptxas 12 writes them.
pub fn records_timestamp(cubin: &[u8], mtime: u64, size: u64) -> bool {
    let leb128 = |value: u64| {
        let groups = (64 - value.leading_zeros()).div_ceil(7).max(1);
        (0..groups).map(move |group| {
            (value >> (7 * group)) as u8 & 0x7f | if group + 1 < groups { 0x80 } else { 0 }
        })
    };
    memmem::find(
        cubin,
        &leb128(mtime).chain(leb128(size)).collect::<Vec<_>>(),
    )
    .is_some()
}
