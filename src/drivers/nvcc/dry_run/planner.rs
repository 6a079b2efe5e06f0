//! This file turns a dry run into a plan: a graph of stages, joined by the files that they read and
//! write.
//!
//! The planner knows few of the tools' flags. It recognises an intermediate file by nvcc's
//! temporary prefix, and takes the first stage that mentions one to be the stage that writes it.

use bstr::{BString, ByteSlice};

use super::printed::Step;
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{concat, file_name};
use crate::base::words;
use crate::drivers::common::toolkit;
use crate::drivers::gcc;
use crate::drivers::gcc::tools::{HOST_COMPILE, OBJECT, PREPROCESS};
use crate::drivers::nvcc::tools::{
    self, CICC, CUDAFE, DEPFILE, DEPFILE_WRITER, FATBINARY, HOST_SOURCE, LINKED_MODULES,
    MADE_UP_CUBIN, MODULE_ID_DEFINE, NVLINK, TILEIRAS,
};
use crate::drivers::ptxas::stage::{PTX, PTXAS};
use crate::plan::{
    Arg, CANONICAL_PREFIX, File, FileId, Format, LinkCommand, LinkPlan, Plan, Stage,
    TEMPORARY_PREFIX, Tool,
};

/// The flags whose value is a file that the tool writes.
const OUTPUT_FLAGS: &[&str] = &["-o", "-olto", "--tile_bc_file_name"];

/// `temporary` is the dry run's `TMPDIR`, and `links` says whether the call goes on to a link.
pub fn plan(steps: Vec<Step>, temporary: &[u8], links: bool) -> Result<Plan, Bypass> {
    let mut planner = Planner::default();
    let mut commands = Vec::new();
    for step in steps {
        let link_has_begun = !commands.is_empty();
        match step {
            Step::Command(words) => match tool_of(&words) {
                Some(tool) if links && tool == NVLINK => commands.push(LinkCommand::Run(words)),
                Some(tool) if !link_has_begun => planner.add_stage(tool, &words, temporary)?,
                // A link runs fatbinary and compiles a stub of its own.
                tool if links && [None, Some(HOST_COMPILE), Some(FATBINARY)].contains(&tool) => {
                    commands.push(LinkCommand::Run(words));
                }
                _ => return Err(Reason::UnknownStage.at(&words[0])),
            },
            Step::Depfile(path) if !link_has_begun => planner.add_depfile_stage(&path)?,
            Step::Archive { compiler, args } if links => {
                commands.push(LinkCommand::Archive { compiler, args })
            }
            _ => return Err(Reason::UnknownStage.because(format_args!("{step:?}"))),
        }
    }
    let mut plan = planner.plan;
    if plan.stages.is_empty() {
        return Err(Reason::NotACompile.because("there is no source"));
    }
    // The link's commands look for objects and device code under nvcc's temporary names.
    let is_binary = |&file: &FileId| [OBJECT, Format::OTHER].contains(&plan.files[file].format);
    plan.link = (!commands.is_empty()).then(|| LinkPlan {
        commands,
        inputs: (0..plan.files.len()).filter(is_binary).collect(),
        status_of_failure: None,
    });
    Ok(plan)
}

#[derive(Default)]
struct Planner {
    plan: Plan,
}

impl Planner {
    fn add_stage(&mut self, tool: Tool, words: &[BString], temporary: &[u8]) -> Result<(), Bypass> {
        let mut stage = Stage::new(tool, &words[0]);
        let temporary_prefix = concat(&[temporary, b"/", TEMPORARY_PREFIX.as_bytes()]);
        for word in &words[1..] {
            let arg = self.parse_arg(&mut stage, word, &temporary_prefix)?;
            stage.args.push(arg);
        }
        if tool == HOST_COMPILE {
            self.add_included_files(&mut stage)?;
            self.add_module_lists(&mut stage);
            for &object in &stage.writes {
                self.plan.files[object].format = OBJECT;
            }
        }
        if tool == PREPROCESS && stage.writes.is_empty() {
            let printed = self.add_output(tool, b"")?;
            stage.push_output(printed);
        }
        // nvcc ends a command for the host compiler with `SOURCE -o OUTPUT`.
        if gcc::tools::runs_in(&stage)
            && let [.., source, Arg::Text(flag), _output] = &mut stage.args[..]
            && let Some(path) = source.text().filter(|_| flag == "-o")
        {
            *source = Arg::Source(path.clone());
        }
        stage.target = target_of(&stage);
        if !self.has_usual_files(&stage) {
            let detail = format!("{} with unusual files", tool.name);
            return Err(Reason::UnknownStage.because(detail));
        }
        self.plan.stages.push(stage);
        Ok(())
    }

    /// Interprets the next word of `stage`, and adds any file in it to the reads or the writes.
    fn parse_arg(
        &mut self,
        stage: &mut Stage,
        word: &[u8],
        temporary_prefix: &[u8],
    ) -> Result<Arg, Bypass> {
        if let Some(path_start) = word.find(temporary_prefix) {
            let (prefix, path) = word.split_at(path_start);
            let closing_quote = if prefix.ends_with(b"\"") { "\"" } else { "" };
            let mut file =
                self.intermediate_file(path.strip_suffix(closing_quote.as_bytes()).unwrap_or(path));
            match self.plan.producer(file) {
                // Each run of nvlink gets a list of its own.
                Some(_)
                    if stage.tool == NVLINK && self.plan.files[file].format == LINKED_MODULES =>
                {
                    file = self.plan.add_file(self.plan.files[file].clone());
                    stage.writes.push(file);
                }
                Some(_) => stage.reads.push(file),
                None => stage.writes.push(file),
            }
            return Ok(Arg::Path(prefix.into(), file));
        }
        // The user's own source may have a name that looks temporary.
        if let Some(name_ending) = word.strip_prefix(TEMPORARY_PREFIX.as_bytes())
            && tools::is_front_end(stage)
            && !ends_with_flag(stage, &["--orig_src_file_name"])
        {
            let path = concat(&[temporary_prefix, name_ending]);
            return Ok(Arg::Name(self.intermediate_file(&path)));
        }
        if let Some((prefix, path)) = users_output(stage, word) {
            let file = self.add_output(stage.tool, path)?;
            stage.writes.push(file);
            return Ok(Arg::Path(prefix.into(), file));
        }
        if let Some(file) = self.earlier_output(stage.tool, word) {
            stage.reads.push(file);
            return Ok(Arg::Path(BString::default(), file));
        }
        if let Some((prefix, path)) = users_ptx(stage.tool, word) {
            let file = self.input_file(path);
            stage.reads.push(file);
            return Ok(Arg::Path(prefix.into(), file));
        }
        // nvcc makes the module id of an object from PTX out of the object's temporary name.
        if word.starts_with(MODULE_ID_DEFINE.as_bytes()) && word.contains_str(TEMPORARY_PREFIX) {
            return Err(Reason::UnknownStage.because("a PTX file is linked at once"));
        }
        Ok(Arg::Text(word.into()))
    }

    /// The output of an earlier stage that `word` names. CUDA 13.5 has ptxas check what `-ptx`
    /// wrote, and the file on disk is still that of the last build.
    fn earlier_output(&self, tool: Tool, word: &[u8]) -> Option<FileId> {
        let reads_device_code = [PTXAS, TILEIRAS, FATBINARY, NVLINK].contains(&tool);
        let mut files = self.plan.files.iter();
        files
            .rposition(|file| file.is_output && file.path == word)
            .filter(|_| reads_device_code && !word.is_empty())
    }

    fn input_file(&mut self, path: &[u8]) -> FileId {
        let known = self.plan.files.iter().position(|file| file.path == path);
        known.unwrap_or_else(|| {
            self.plan.add_file(File {
                path: path.into(),
                name: file_name(path).into(),
                format: PTX,
                is_output: false,
            })
        })
    }

    /// The stub of a device link includes one list of modules, which stands for those of all runs.
    fn add_module_lists(&self, stage: &mut Stage) {
        if let Some(first) = self.plan.file_in(&stage.reads, LINKED_MODULES) {
            let later = first + 1..self.plan.files.len();
            stage.reads.extend(
                later.filter(|&file| self.plan.files[file].path == self.plan.files[first].path),
            );
        }
    }

    /// Whether the stage's inputs and outputs are all accounted for.
    fn has_usual_files(&self, stage: &Stage) -> bool {
        let has_one_output = stage.writes.len() == 1;
        let reads_user_source = stage.source().is_some();
        if stage.tool == PREPROCESS {
            has_one_output && reads_user_source
        } else if stage.tool == HOST_COMPILE {
            let generated_source = self.plan.file_in(&stage.reads, HOST_SOURCE);
            has_one_output && (reads_user_source || generated_source.is_some())
        } else if stage.tool == NVLINK {
            !stage.writes.is_empty()
        } else {
            // Any other input, such as a user's cubin, would be left out of the key.
            !stage.reads.is_empty()
        }
    }

    /// Adds the files that a host compile reads through `#include` lines, which none of its
    /// arguments names: the host source includes the stub, and the stub includes the fatbin.
    fn add_included_files(&self, stage: &mut Stage) -> Result<(), Bypass> {
        // The list grows during the walk, so that includes of includes are found too.
        let mut next = 0;
        while let Some(&file) = stage.reads.get(next) {
            let Some(producer) = self.plan.producer(file) else {
                return Err(Reason::UnknownStage.at(&self.plan.files[file].name));
            };
            for arg in &self.plan.stages[producer].args {
                if let Arg::Name(included) = arg
                    && !stage.reads.contains(included)
                {
                    stage.reads.push(*included);
                }
            }
            next += 1;
        }
        Ok(())
    }

    /// Adds a stage that makes a depfile from the preprocessing passes just before it.
    fn add_depfile_stage(&mut self, path: &[u8]) -> Result<(), Bypass> {
        let Some(source) = self.plan.stages.last().and_then(Stage::source) else {
            return Err(Reason::UnknownStage.at(path));
        };
        let is_pass = |stage: &&Stage| stage.tool == PREPROCESS && stage.source() == Some(source);
        let pass_count = self.plan.stages.iter().rev().take_while(is_pass).count();
        let passes = &self.plan.stages[self.plan.stages.len() - pass_count..];
        let mut stage = Stage::new(DEPFILE_WRITER, b"");
        stage.args.push(Arg::Text(source.clone()));
        stage.reads = passes.iter().flat_map(|pass| pass.writes.clone()).collect();
        stage.writes.push(self.add_output(DEPFILE_WRITER, path)?);
        self.plan.stages.push(stage);
        Ok(())
    }

    /// Adds a file that `tool` writes, and that the user gets at `path`.
    fn add_output(&mut self, tool: Tool, path: &[u8]) -> Result<FileId, Bypass> {
        let name: &[u8] = match path {
            b"" if tool == PREPROCESS || tool == DEPFILE_WRITER => b"printed",
            [_, ..] if tool == HOST_COMPILE => gcc::compile::OBJECT_NAME,
            // A run-time compiler asks for another name each time, and ptxas does not record it.
            _ if tool == PTXAS && words::looks_made_up(file_name(path)) => MADE_UP_CUBIN,
            _ => file_name(path),
        };
        let format = if tool == DEPFILE_WRITER {
            DEPFILE
        } else {
            Format::OTHER
        };
        self.plan.add_output(path, name, format)
    }

    /// Finds the intermediate file at `path`, or adds it if this is its first mention.
    fn intermediate_file(&mut self, path: &[u8]) -> FileId {
        if let Some(known) = self.plan.files.iter().position(|file| file.path == path) {
            return known;
        }
        let name = canonical_name(file_name(path));
        self.plan.add_file(File {
            path: path.into(),
            format: tools::format_of(&name),
            name,
            is_output: false,
        })
    }
}

/// Tells which tool a command runs. Returns `None` for the host's linker, and for anything unknown.
fn tool_of(words: &[BString]) -> Option<Tool> {
    const TOOLKIT_PROGRAMS: [Tool; 6] = [CUDAFE, CICC, PTXAS, TILEIRAS, FATBINARY, NVLINK];
    let has = |flag: &str| words.iter().any(|word| word == flag);
    let program = file_name(&words[0]);
    match TOOLKIT_PROGRAMS
        .into_iter()
        .find(|tool| program == tool.name)
    {
        Some(tool) => Some(tool),
        // The host compiler can have any name, so it is recognised by its flags.
        None if has("-E") && has("-x") => Some(PREPROCESS),
        None if has("-c") && has("-x") => Some(HOST_COMPILE),
        None => None,
    }
}

fn target_of(stage: &Stage) -> String {
    if stage.tool != PREPROCESS {
        return toolkit::target_of(stage);
    }
    let architecture = stage.joined_value_of("-D__CUDA_ARCH__=");
    // The macro is ten times the number that users know.
    match architecture.map(|number| number.strip_suffix(b"0").unwrap_or(number)) {
        Some(number) => format!("compute_{}", number.as_bstr()),
        None => "host".into(),
    }
}

/// Splits a word that names an output for the user into a prefix and the file's path.
fn users_output<'a>(stage: &Stage, word: &'a [u8]) -> Option<(&'static str, &'a [u8])> {
    const CREATE: &str = "--create=";
    if ends_with_flag(stage, OUTPUT_FLAGS) {
        return Some(("", word));
    }
    let created = word.strip_prefix(CREATE.as_bytes());
    Some((CREATE, created.filter(|_| stage.tool == FATBINARY)?))
}

/// Splits a word that names a PTX file of the user's into a prefix and the file's path.
fn users_ptx(tool: Tool, word: &[u8]) -> Option<(&[u8], &[u8])> {
    const BEFORE_IMAGE: &str = ",file=";
    let start = match tool {
        _ if tool == PTXAS && !word.starts_with(b"-") => 0,
        _ if tool == FATBINARY => word.find(BEFORE_IMAGE)? + BEFORE_IMAGE.len(),
        _ => return None,
    };
    word.ends_with(b".ptx").then(|| word.split_at(start))
}

/// Whether the last argument so far is one of `flags`, which makes the next word its value.
fn ends_with_flag(stage: &Stage, flags: &[&str]) -> bool {
    match stage.args.last() {
        Some(Arg::Text(last)) => flags.iter().any(|flag| last == flag),
        _ => false,
    }
}

/// Takes out of a temporary name what differs between calls. For example,
/// `tmpxft_00000b6d_00000000-6_a.compute_90.sm_90.cubin` becomes [`CANONICAL_PREFIX`] + `a.cubin`.
fn canonical_name(name: &[u8]) -> BString {
    let after_counter = name.splitn_str(4, "_").nth(3).unwrap_or(name);
    let mut parts = after_counter.split_str(".");
    let stem = parts.next().unwrap_or_default();
    let mut canonical = concat(&[CANONICAL_PREFIX.as_bytes(), stem]);
    for extension in parts.filter(|part| !is_architecture(part)) {
        canonical.push(b'.');
        canonical.extend_from_slice(extension);
    }
    canonical
}

fn is_architecture(part: &[u8]) -> bool {
    ["compute_", "sm_", "lto_"]
        .iter()
        .filter_map(|prefix| part.strip_prefix(prefix.as_bytes()))
        .any(|number| number.first().is_some_and(u8::is_ascii_digit))
}
