//! This file turns a dry run into a plan: a graph of stages, joined by the files that they read and
//! write.
//!
//! The planner knows few of the tools' flags. It recognises an intermediate file by nvcc's
//! temporary prefix, and takes the first stage that mentions one to be the stage that writes it.

use bstr::{BString, ByteSlice};

use super::dryrun::Line;
pub use super::stage::{Arg, File, FileId, Kind, Stage, Tool};
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::{concat, file_name};
use crate::base::words;

/// The start of every intermediate file's name. It is shaped like nvcc's own temporary names, which
/// tools that compare objects already overlook.
pub const CANONICAL_PREFIX: &str = "tmpxft_00000000_00000000-0_";
/// This stands for the name of a cubin, if a program made that up.
pub const MADE_UP_CUBIN: &[u8] = b"output.cubin";

/// nvcc starts the name of each temporary file with this.
const TEMPORARY_PREFIX: &[u8] = b"tmpxft_";

/// nvcc gives this to the host compiler for an object that is made from PTX.
pub const MODULE_ID_DEFINE: &str = "-D__NV_MODULE_ID=";

/// The flags whose value is a file that the tool writes.
const OUTPUT_FLAGS: &[&str] = &["-o", "-olto", "--tile_bc_file_name"];

/// nvcc passes these to cicc, except under `-ptx`. cicc needs them all to write a device source.
const DEVICE_SOURCE_FLAGS: [(&str, &str); 3] = [
    ("--gen_c_file_name", ".cudafe1.c"),
    ("--stub_file_name", ".cudafe1.stub.c"),
    ("--gen_device_file_name", ".cudafe1.gpu"),
];

#[derive(Default, Debug)]
pub struct Plan {
    pub files: Vec<File>,
    /// The stages in nvcc's order, so each comes after those that it reads from.
    pub stages: Vec<Stage>,
    /// The user's PTX files, which no stage writes.
    pub inputs: Vec<FileId>,
    /// The commands that follow the compiles in a call that links or archives. They are never
    /// cached.
    pub link: Vec<Line>,
    /// The flags and files that make cicc write the device code as C, if nvcc does not pass them.
    pub flags_for_device_source: Vec<(&'static str, FileId)>,
}

impl Plan {
    /// `temporary` is the dry run's `TMPDIR`, and `links` says whether the call goes on to a link.
    pub fn new(lines: Vec<Line>, temporary: &[u8], links: bool) -> Result<Self, Bypass> {
        let mut plan = Self::default();
        for line in lines {
            let link_has_begun = !plan.link.is_empty();
            match &line {
                Line::Command(words) => match tool_of(words) {
                    Some(Tool::Nvlink) if links => plan.link.push(line),
                    Some(tool) if !link_has_begun => plan.add_stage(tool, words, temporary)?,
                    // A link runs fatbinary and compiles a stub of its own.
                    None | Some(Tool::Host | Tool::Fatbinary) if links => plan.link.push(line),
                    _ => return Err(Reason::UnknownStage.at(&words[0])),
                },
                Line::Depfile(path) if !link_has_begun => plan.add_depfile_stage(path)?,
                Line::Archive { .. } if links => plan.link.push(line),
                _ => return Err(Reason::UnknownStage.because(format_args!("{line:?}"))),
            }
        }
        if plan.stages.is_empty() {
            return Err(Reason::NotACompile.because("there is no source"));
        }
        let lacks_device_source = |stage: &Stage| {
            stage.tool == Tool::Cicc
                && plan
                    .file_of_kind(&stage.writes, Kind::DeviceSource)
                    .is_none()
        };
        if plan.stages.iter().any(lacks_device_source) {
            for (flag, ending) in DEVICE_SOURCE_FLAGS {
                let name = format!("{CANONICAL_PREFIX}spare{ending}");
                let file = plan.intermediate_file(name.as_bytes());
                plan.flags_for_device_source.push((flag, file));
            }
        }
        Ok(plan)
    }

    /// The index of the stage that writes `file`.
    pub fn producer(&self, file: FileId) -> Option<usize> {
        self.stages
            .iter()
            .position(|stage| stage.writes.contains(&file))
    }

    /// The stage at `index` and every stage that waits for it, directly or not, in order.
    pub fn downstream(&self, index: usize) -> Vec<usize> {
        let mut reached = vec![index];
        for (later, stage) in self.stages.iter().enumerate().skip(index + 1) {
            let mut written = reached
                .iter()
                .flat_map(|&earlier| &self.stages[earlier].writes);
            if written.any(|file| stage.reads.contains(file)) {
                reached.push(later);
            }
        }
        reached
    }

    /// The toolkit's major and minor version, which nvcc tells the host compiler.
    pub fn version(&self) -> Option<(u32, u32)> {
        let number = |define: &str| {
            let mut flags = self.stages.iter().flat_map(|stage| stage.texts());
            let digits = flags.find_map(|flag| flag.strip_prefix(define.as_bytes()))?;
            digits.to_str().ok()?.parse().ok()
        };
        number("-D__CUDACC_VER_MAJOR__=").zip(number("-D__CUDACC_VER_MINOR__="))
    }

    /// The first of `files` that has this kind.
    pub fn file_of_kind(&self, files: &[FileId], kind: Kind) -> Option<FileId> {
        files
            .iter()
            .copied()
            .find(|&file| self.files[file].kind == kind)
    }

    fn add_stage(&mut self, tool: Tool, words: &[BString], temporary: &[u8]) -> Result<(), Bypass> {
        let mut stage = Stage {
            tool,
            program: words[0].clone(),
            args: Vec::new(),
            reads: Vec::new(),
            writes: Vec::new(),
        };
        let temporary_prefix = concat(&[temporary, b"/", TEMPORARY_PREFIX]);
        for word in &words[1..] {
            let arg = self.parse_arg(&mut stage, word, &temporary_prefix)?;
            stage.args.push(arg);
        }
        if tool == Tool::Host {
            self.add_included_files(&mut stage)?;
            self.add_module_lists(&mut stage);
        }
        if tool == Tool::Preprocess && stage.writes.is_empty() {
            let printed = self.add_output(&mut stage, b"")?;
            stage.args.extend([
                Arg::Text("-o".into()),
                Arg::Path(BString::default(), printed),
            ]);
        }
        if !self.has_usual_files(&stage) {
            let detail = format!("{} with unusual files", tool.name());
            return Err(Reason::UnknownStage.because(detail));
        }
        self.stages.push(stage);
        Ok(())
    }

    /// Interprets the next word of `stage`, and notes the file that it reads or writes, if any.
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
            match self.producer(file) {
                // Each run of nvlink gets a list of its own.
                Some(_)
                    if stage.tool == Tool::Nvlink
                        && self.files[file].kind == Kind::LinkedModules =>
                {
                    file = self.add_file(self.files[file].clone());
                    stage.writes.push(file);
                }
                Some(_) => stage.reads.push(file),
                None => stage.writes.push(file),
            }
            return Ok(Arg::Path(prefix.into(), file));
        }
        // The user's own source may have a name that looks temporary.
        if let Some(name_ending) = word.strip_prefix(TEMPORARY_PREFIX)
            && matches!(stage.tool, Tool::Cudafe | Tool::Cicc)
            && !ends_with_flag(stage, &["--orig_src_file_name"])
        {
            let path = concat(&[temporary_prefix, name_ending]);
            return Ok(Arg::Name(self.intermediate_file(&path)));
        }
        if ends_with_flag(stage, OUTPUT_FLAGS) {
            return Ok(Arg::Path(BString::default(), self.add_output(stage, word)?));
        }
        if stage.tool == Tool::Fatbinary
            && let Some(path) = word.strip_prefix(b"--create=")
        {
            return Ok(Arg::Path("--create=".into(), self.add_output(stage, path)?));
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
        let reads_device_code = matches!(
            tool,
            Tool::Ptxas | Tool::Tileiras | Tool::Fatbinary | Tool::Nvlink
        );
        let mut files = self.files.iter();
        files
            .rposition(|file| file.is_output && file.path == word)
            .filter(|_| reads_device_code && !word.is_empty())
    }

    /// The outputs that a later stage reads again.
    pub fn reread_outputs(&self) -> impl Iterator<Item = &File> {
        let read = self.stages.iter().flat_map(|stage| &stage.reads);
        read.map(|&file| &self.files[file])
            .filter(|file| file.is_output)
    }

    fn input_file(&mut self, path: &[u8]) -> FileId {
        if let Some(&known) = self
            .inputs
            .iter()
            .find(|&&file| self.files[file].path == path)
        {
            return known;
        }
        let file = self.add_file(File {
            path: path.into(),
            name: file_name(path).into(),
            kind: Kind::Ptx,
            is_output: false,
        });
        self.inputs.push(file);
        file
    }

    /// The stub of a device link includes one list of modules, which stands for those of all runs.
    fn add_module_lists(&self, stage: &mut Stage) {
        if let Some(first) = self.file_of_kind(&stage.reads, Kind::LinkedModules) {
            let later = first + 1..self.files.len();
            stage
                .reads
                .extend(later.filter(|&file| self.files[file].path == self.files[first].path));
        }
    }

    /// Whether the stage's inputs and outputs are all accounted for.
    fn has_usual_files(&self, stage: &Stage) -> bool {
        let has_one_output = stage.writes.len() == 1;
        let reads_user_source = stage.source().is_some();
        match stage.tool {
            Tool::Preprocess => has_one_output && reads_user_source,
            Tool::Host => {
                let generated_source = self.file_of_kind(&stage.reads, Kind::HostSource);
                has_one_output && (reads_user_source || generated_source.is_some())
            }
            Tool::Nvlink => !stage.writes.is_empty(),
            // Any other input, such as a user's cubin, would be left out of the key.
            _ => !stage.reads.is_empty(),
        }
    }

    /// Adds the files that a host compile reads through `#include` lines, which none of its
    /// arguments names: the host source includes the stub, and the stub includes the fatbin.
    fn add_included_files(&self, stage: &mut Stage) -> Result<(), Bypass> {
        // The list grows during the walk, so that includes of includes are found too.
        let mut next = 0;
        while let Some(&file) = stage.reads.get(next) {
            let Some(producer) = self.producer(file) else {
                return Err(Reason::UnknownStage.at(&self.files[file].name));
            };
            for arg in &self.stages[producer].args {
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
        let Some(source) = self.stages.last().and_then(Stage::source) else {
            return Err(Reason::UnknownStage.at(path));
        };
        let is_pass =
            |stage: &&Stage| stage.tool == Tool::Preprocess && stage.source() == Some(source);
        let pass_count = self.stages.iter().rev().take_while(is_pass).count();
        let passes = &self.stages[self.stages.len() - pass_count..];
        let mut stage = Stage {
            tool: Tool::Depfile,
            program: BString::default(),
            args: vec![Arg::Text(source.clone())],
            reads: passes.iter().flat_map(|pass| pass.writes.clone()).collect(),
            writes: Vec::new(),
        };
        self.add_output(&mut stage, path)?;
        self.stages.push(stage);
        Ok(())
    }

    /// Notes that `stage` writes a file that the user gets at `path`.
    pub(super) fn add_output(&mut self, stage: &mut Stage, path: &[u8]) -> Result<FileId, Bypass> {
        // All objects get one name, so that an object's path is no part of the host compile's key.
        let name: &[u8] = match stage.tool {
            Tool::Host if !path.is_empty() => b"object.o",
            Tool::Preprocess | Tool::Depfile if path.is_empty() => b"printed",
            // A run-time compiler asks for another name each time, and ptxas does not record it.
            Tool::Ptxas if words::looks_made_up(file_name(path)) => MADE_UP_CUBIN,
            _ => file_name(path),
        };
        if path == b"-" || matches!(name, b"" | b"." | b"..") {
            return Err(Reason::SpecialFile.at(path));
        }
        let file = self.add_file(File {
            path: path.into(),
            name: name.into(),
            kind: Kind::Other,
            is_output: true,
        });
        stage.writes.push(file);
        Ok(file)
    }

    /// Finds the intermediate file at `path`, or adds it if this is its first mention.
    fn intermediate_file(&mut self, path: &[u8]) -> FileId {
        if let Some(known) = self.files.iter().position(|file| file.path == path) {
            return known;
        }
        let name = canonical_name(file_name(path));
        self.add_file(File {
            path: path.into(),
            kind: Kind::of(&name),
            name,
            is_output: false,
        })
    }

    fn add_file(&mut self, file: File) -> FileId {
        self.files.push(file);
        self.files.len() - 1
    }
}

/// Tells which tool a command runs. Returns `None` for the host's linker, and for anything unknown.
fn tool_of(words: &[BString]) -> Option<Tool> {
    const TOOLKIT_PROGRAMS: [Tool; 6] = [
        Tool::Cudafe,
        Tool::Cicc,
        Tool::Ptxas,
        Tool::Tileiras,
        Tool::Fatbinary,
        Tool::Nvlink,
    ];
    let has = |flag: &str| words.iter().any(|word| word == flag);
    let program = file_name(&words[0]);
    match TOOLKIT_PROGRAMS
        .into_iter()
        .find(|tool| program == tool.name())
    {
        Some(tool) => Some(tool),
        // The host compiler can have any name, so its flags give it away.
        None if has("-E") && has("-x") => Some(Tool::Preprocess),
        None if has("-c") && has("-x") => Some(Tool::Host),
        None => None,
    }
}

/// Splits a word that names a PTX file of the user's into a prefix and the file's path.
fn users_ptx(tool: Tool, word: &[u8]) -> Option<(&[u8], &[u8])> {
    const BEFORE_IMAGE: &str = ",file=";
    let start = match tool {
        Tool::Ptxas if !word.starts_with(b"-") => 0,
        Tool::Fatbinary => word.find(BEFORE_IMAGE)? + BEFORE_IMAGE.len(),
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
