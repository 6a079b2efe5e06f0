//! This is the driver for a call that the build makes to ptxas itself, as Triton does.

pub mod stage;
pub mod timestamps;

use bstr::{BString, ByteSlice};

use super::common::{arguments, toolkit};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::file_name;
use crate::engine::{Driver, Site, Task};
use crate::inputs::read_regular_file;
use crate::plan::{
    Arg, Artifact, CANONICAL_PREFIX, CommandLine, File, FileId, Format, Outcome, Plan, Request,
    Stage, Stop,
};
use crate::run::process::jobserver;
use stage::{PTX, PTXAS};

const INPUT: FileId = 0;
const CUBIN: FileId = 1;

/// The call has no record, because the entry of its one stage is found without starting a process.
/// It has no bases either, because run-time compilers name their files at random.
pub struct Ptxas(CommandLine);

impl Ptxas {
    pub fn new(request: &Request) -> Self {
        Self(CommandLine {
            counted_as: request.counted_as(),
            needs_jobserver: jobserver::is_requested(&request.args),
            ..CommandLine::default()
        })
    }
}

impl Driver for Ptxas {
    fn command_line(&self) -> &CommandLine {
        &self.0
    }

    fn plan(&self, site: Site) -> Result<Plan, Bypass> {
        let request = site.call.request;
        let read = |path: &[u8]| read_regular_file(site.view.cwd, path);
        let is_ptx = |path: &[u8]| {
            path.ends_with(b".ptx") || read(path).is_ok_and(|text| stage::looks_like_ptx(&text))
        };
        let mut plan = plan(&request.program, &request.args, is_ptx)?;
        let ptx = read(&plan.files[INPUT].path)?;
        plan.title = Some(first_kernel(&ptx));
        plan.inputs.push((INPUT, Artifact::new(ptx)));
        plan.env = site.env.clone();
        let mut inquiry = toolkit::inquire(site, &plan.stages[0])?;
        toolkit::add_flags(&mut inquiry, &plan.stages[0])?;
        plan.tools.push(inquiry.finish());
        Ok(plan)
    }

    fn carry_out(&self, task: &mut Task) -> Result<Outcome, Stop> {
        let action = stage::action(task.context, task.wait_for_inputs()?);
        task.run(&action)
    }
}

fn first_kernel(ptx: &[u8]) -> BString {
    let Some((_, entry)) = ptx.split_once_str(".entry ") else {
        return "ptx".into();
    };
    let end = entry.find_byteset("( \t\r\n").unwrap_or(entry.len());
    entry[..end].into()
}

/// Makes a plan of one stage, in which file 0 is the PTX and file 1 is the cubin.
///
/// `is_ptx` says whether a word names a PTX file. That tells the input from an option's value,
/// without a list of the options that take one.
fn plan(program: &[u8], args: &[BString], is_ptx: impl Fn(&[u8]) -> bool) -> Result<Plan, Bypass> {
    let command = Words::parse(args, is_ptx)?;
    let ([input], [output]) = (&command.inputs[..], &command.outputs[..]) else {
        return Err(Reason::UnsupportedOption.because("anything but one PTX file and one -o"));
    };
    // Both files may have to stand in one directory under their own names.
    let names_collide = file_name(output) == file_name(input);
    if output == "-" || file_name(output).is_empty() || names_collide {
        return Err(Reason::SpecialFile.at(output));
    }

    let mut stage = Stage::new(PTXAS, program);
    stage.args = command.args;
    stage.reads.push(INPUT);
    stage.push_output(CUBIN);
    stage.target = toolkit::target_of(&stage);

    let keeps_names = stage.texts().any(|flag| may_record_file_names(flag));
    let name_for = |path: &[u8], canonical: &str| -> BString {
        if keeps_names {
            file_name(path).into()
        } else {
            format!("{CANONICAL_PREFIX}{canonical}").into()
        }
    };
    let ptx = File {
        path: input.clone(),
        name: name_for(input, "kernel.ptx"),
        format: PTX,
        is_output: false,
    };
    let cubin = File {
        path: output.clone(),
        name: name_for(output, "kernel.cubin"),
        format: Format::OTHER,
        is_output: true,
    };
    Ok(Plan {
        files: vec![ptx, cubin],
        stages: vec![stage],
        ..Plan::default()
    })
}

#[derive(Default)]
struct Words {
    /// The arguments without `-o` and its value.
    args: Vec<Arg>,
    inputs: Vec<BString>,
    outputs: Vec<BString>,
}

impl Words {
    fn parse(words: &[BString], is_ptx: impl Fn(&[u8]) -> bool) -> Result<Self, Bypass> {
        let mut command = Self::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let (name, joined_value) = arguments::split_at_equals(word);
            match name {
                b"-o" | b"--output-file" => {
                    let output = match joined_value {
                        Some(value) => value,
                        None => words.next().ok_or_else(|| Reason::Rejected.at(word))?,
                    };
                    command.outputs.push(output.into());
                }
                b"-V" | b"--version" | b"-h" | b"--help" => {
                    return Err(Reason::NotACompile.at(word));
                }
                b"-ias" | b"--input-as-string" => return Err(Reason::UnsupportedOption.at(name)),
                _ if !word.starts_with(b"-") && is_ptx(word) => {
                    command.inputs.push(word.clone());
                    command.args.push(Arg::Path(BString::default(), INPUT));
                }
                _ => command.args.push(Arg::Text(word.clone())),
            }
        }
        Ok(command)
    }
}

/// A debug cubin records the names of both files, and an option file could ask for such a cubin.
fn may_record_file_names(flag: &[u8]) -> bool {
    matches!(flag, b"-g" | b"--device-debug")
        || flag.starts_with(b"-optf")
        || flag.starts_with(b"--options-file")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn plan_of(line: &str) -> Result<Plan, Bypass> {
        let args: Vec<BString> = line.split(' ').map(Into::into).collect();
        plan(b"ptxas", &args, |word| word.ends_with(b".ptx"))
    }

    #[test]
    fn file_names_matter_only_to_debug_cubins() {
        let plain = plan_of("--gpu-name sm_80 x/a.ptx -o y/a.o").unwrap();
        assert_eq!(
            plain.files[INPUT].name,
            format!("{CANONICAL_PREFIX}kernel.ptx")
        );
        assert_eq!(plain.files[CUBIN].path, "y/a.o");
        let debug = plan_of("-g x/a.ptx --output-file=y/a.o").unwrap();
        assert_eq!(debug.files[INPUT].name, "a.ptx");
        assert_eq!(debug.files[CUBIN].name, "a.o");
    }

    #[test]
    fn unusual_calls_are_bypassed() {
        for (line, reason) in [
            ("--version", Reason::NotACompile),
            ("a.ptx", Reason::UnsupportedOption),
            ("a.ptx b.ptx -o c", Reason::UnsupportedOption),
            ("a.ptx -o", Reason::Rejected),
            ("a.ptx -o -", Reason::SpecialFile),
            ("a.ptx -o out/a.ptx", Reason::SpecialFile),
        ] {
            assert_eq!(plan_of(line).err().unwrap().reason, reason, "{line}");
        }
    }

    proptest! {
        #[test]
        fn every_other_word_reaches_the_stage(
            before in prop::collection::vec("-{0,2}[a-f=]{1,4}", 0..4),
            after in prop::collection::vec("-{0,2}[a-f=]{1,4}", 0..4),
        ) {
            let files = ["a.ptx", "-o", "a.cubin"].map(String::from);
            let plan = plan_of(&[&before[..], &files, &after].concat().join(" ")).unwrap();
            let texts: Vec<_> = plan.stages[0].texts().map(ToString::to_string).collect();
            prop_assert_eq!(texts, [before, after, vec!["-o".into()]].concat());
        }
    }
}
