//! Identifies each stage's program by its content, and by that of everything that it runs, loads or is told to read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use bstr::{BString, ByteSlice};

use super::call::{Stop, read_regular_file};
use super::planned::Planned;
use crate::bypass::{Bypass, Reason};
use crate::digest::Digest;
use crate::exec::libraries;
use crate::exec::process::Process;
use crate::fields::{Fields, Label};
use crate::host::flags::{self as host_flags, PREPROCESSOR_FLAGS, Traits};
use crate::host::probe::{Probe, SearchPath};
use crate::inputs::includes;
use crate::inputs::observer::Observer;
use crate::nvcc::plan::{Arg, Stage, Tool};
use crate::os::{as_bytes, as_path, concat, file_name, is_executable, is_script};
use crate::words;

/// The C runtime and the compressors do not shape a compiler's output, and differ between a team's machines.
const RUNTIME_LIBRARIES: &[&str] = &[
    "libc.",
    "libm.",
    "libdl.",
    "librt.",
    "libpthread.",
    "libgcc_s.",
    "libstdc++.",
    "libz.",
    "libzstd.",
    "libtinfo.",
];

/// Flags whose values look like files, but are not read.
const NAMES_ONLY: &[&str] = &[
    "--orig_src_file_name",
    "--orig_src_path_name",
    "--ident=",
    "-frandom-seed",
    "--frandom-seed",
];

#[derive(Clone)]
pub struct Identity<'a> {
    pub program: PathBuf,
    /// For the stage's key.
    pub fields: Fields,
    pub observed: Observer<'a>,
    /// Data that the program finds by itself.
    pub data_files: Vec<PathBuf>,
    /// Some flag names a file, perhaps relative to the caller's directory.
    pub names_files: bool,
    pub host: Option<Host>,
}

#[derive(Clone)]
pub struct Host {
    pub is_clang: bool,
    /// What is called is a script or another cache, not the compiler's driver.
    pub is_wrapped: bool,
    pub traits: Traits,
    pub search: SearchPath,
    pub forced_includes: Vec<BString>,
    /// All that the driver passes on.
    pub signature: Digest,
}

pub fn identify<'a>(planned: &Planned<'a>) -> Result<Vec<Identity<'a>>, Stop> {
    let mut probed = HashMap::new();
    let identify_one = |stage: &Stage| {
        let mut identity = Identity::new(planned);
        if stage.tool == Tool::Depfile {
            return Ok(identity);
        }
        let flags = passed_flags(stage);
        if matches!(stage.tool, Tool::Preprocess | Tool::Host) {
            // The passes differ in their macros alone, so one probe serves them all.
            let probe = (
                stage.program.clone(),
                host_flags::without(&flags, &["-D", "-U", "-include"]),
            );
            if !probed.contains_key(&probe) {
                identity.add_host_compiler(planned, &probe.0, &probe.1)?;
                probed.insert(probe.clone(), identity);
            }
            identity = probed[&probe].clone();
            identity.add_forced_includes(&flags)?;
        } else {
            identity.add_toolkit_program(planned, stage)?;
            host_flags::check_toolkit(&identity.add_named_files(planned, &flags)?)?;
        }
        if let Some(source) = stage
            .source()
            .filter(|source| !identity.observed.resolve(source).is_file())
        {
            return Err(Reason::SpecialFile
                .because(format_args!("{source} is no regular file"))
                .into());
        }
        Ok(identity)
    };
    planned.plan.stages.iter().map(identify_one).collect()
}

/// The stage's arguments without its mode, source and output.
fn passed_flags(stage: &Stage) -> Vec<BString> {
    let source_at = stage.source().map(|_| stage.args.len() - 3);
    let is_mode = |text: &BString| {
        matches!(stage.tool, Tool::Preprocess | Tool::Host) && (text == "-E" || text == "-c")
    };
    let flag = |(index, arg): (usize, &Arg)| match (arg, stage.args.get(index + 1)) {
        (Arg::Text(text), Some(Arg::Path(..))) if text == "-o" => None,
        (Arg::Text(text), _) if Some(index) != source_at && !is_mode(text) => Some(text.clone()),
        _ => None,
    };
    stage.args.iter().enumerate().filter_map(flag).collect()
}

impl<'a> Identity<'a> {
    fn new(planned: &Planned<'a>) -> Self {
        let observed = Observer::new(planned.call.view());
        Self {
            program: PathBuf::new(),
            fields: Fields::default(),
            observed,
            data_files: Vec::new(),
            names_files: false,
            host: None,
        }
    }

    fn add_tool(&mut self, label: &[u8], path: &[u8]) -> Result<(), Bypass> {
        let digest = self.observed.tool(path).ok_or_else(|| {
            Reason::UnknownCompiler.because(format_args!("cannot read {}", path.as_bstr()))
        })?;
        self.fields.content(Label::Tool, label, digest);
        Ok(())
    }

    /// Finds a program as nvcc's shell would: in the toolkit's directories, then on the caller's `PATH`.
    fn add_program(&mut self, planned: &Planned, name: &[u8]) -> Result<PathBuf, Bypass> {
        let (own, all) = (
            planned.call.request.env.get("PATH").unwrap_or_default(),
            planned.env.get("PATH").unwrap_or_default(),
        );
        let mut path = Some(BString::from(name)).filter(|name| name.contains(&b'/'));
        for directory in all
            .strip_suffix(own.as_bytes())
            .unwrap_or(all)
            .split_str(":")
            .filter(|directory| !directory.is_empty())
        {
            let candidate = concat(&[directory, b"/", name]);
            if path.is_none()
                && self.observed.file(&candidate).is_some()
                && is_executable(&self.observed.resolve(&candidate))
            {
                path = Some(candidate);
            }
        }
        let path = path.or_else(|| {
            self.observed.search("PATH", name);
            planned
                .call
                .request
                .env
                .which(name, planned.call.cwd())
                .map(|path| as_bytes(&path).into())
        });
        let path = path.ok_or_else(|| {
            Reason::Rejected.because(format_args!("{} is not found", name.as_bstr()))
        })?;
        self.add_tool(file_name(name), &path)?;
        Ok(self.observed.resolve(&path))
    }

    fn add_toolkit_program(&mut self, planned: &Planned, stage: &Stage) -> Result<(), Bypass> {
        self.program = self.add_program(planned, &stage.program)?;
        if matches!(stage.tool, Tool::Cicc | Tool::Tileiras) {
            // cicc reads the libdevice beside it, unless the variable names another.
            let beside = [
                stage
                    .program
                    .rsplit_once_str("/")
                    .map(|(directory, _)| directory),
                planned.env.get("CICC_PATH").map(|path| path.as_bytes()),
            ];
            let beside = beside
                .into_iter()
                .flatten()
                .next()
                .map(|directory| concat(&[directory, b"/../libdevice"]));
            let mut data: Vec<BString> = beside
                .into_iter()
                .chain(planned.env.get("NVVMIR_LIBRARY_DIR").map(Into::into))
                .collect();
            if stage.tool == Tool::Tileiras {
                self.add_program(planned, b"ptxas")?;
                data.extend(["/nvvm/lib64", "/lib"].map(|path| {
                    concat(&[planned.env.get("TOP").unwrap_or_default(), path.as_bytes()])
                }));
            }
            for directory in data {
                let mut names: Vec<_> = crate::files::children(&self.observed.resolve(&directory))
                    .map(|file| file.file_name())
                    .collect();
                names.retain(|name| {
                    ["libdevice", "libnvvm.so"]
                        .iter()
                        .any(|prefix| as_bytes(name).starts_with_str(prefix))
                });
                names.sort();
                for name in names {
                    let path = concat(&[&directory, b"/", as_bytes(&name)]);
                    self.add_tool(as_bytes(&name), &path)?;
                    self.data_files.push(self.observed.resolve(&path));
                }
            }
        }
        Ok(())
    }

    /// Hashes the files that flags name, and returns the flags with those of option files added.
    fn add_named_files(
        &mut self,
        planned: &Planned,
        flags: &[BString],
    ) -> Result<Vec<BString>, Bypass> {
        let (mut all, mut next) = (
            flags.to_vec(),
            host_flags::without(flags, &[NAMES_ONLY, PREPROCESSOR_FLAGS].concat()),
        );
        for _depth in 0..16 {
            let mut nested = Vec::new();
            for (index, flag) in next.iter().enumerate() {
                let is_option = |flag: &BString| {
                    flag.starts_with(b"--options-file") || flag.starts_with(b"-optf")
                };
                let holds_options = flag.starts_with(b"@")
                    || is_option(flag)
                    || (index > 0 && is_option(&next[index - 1]));
                for name in host_flags::possible_file_names(flag)
                    .filter(|name| planned.call.cwd().join(as_path(name)).is_file())
                {
                    self.names_files = true;
                    self.fields.content(
                        Label::File,
                        planned.call.bases.portable(name),
                        self.observed.file(name).unwrap_or_default(),
                    );
                    if holds_options {
                        nested.extend(words::of_option_file(
                            &read_regular_file(planned.call.cwd(), name)?,
                            b"\"'",
                        ));
                    }
                }
            }
            if nested.is_empty() {
                return Ok(all);
            }
            next = host_flags::without(&nested, &[NAMES_ONLY, PREPROCESSOR_FLAGS].concat());
            all.extend(nested);
        }
        Err(Reason::Rejected.because("option files that name each other"))
    }

    fn add_host_compiler(
        &mut self,
        planned: &Planned,
        name: &BString,
        flags: &[BString],
    ) -> Result<(), Stop> {
        let (cwd, bases) = (planned.call.cwd(), &planned.call.bases);
        self.program = self.add_program(planned, name)?;
        let mut all_flags = self.add_named_files(planned, flags)?;
        host_flags::check_host(&all_flags)?;
        let probe = probe(planned, &self.program, name, flags)?;

        let driver = probe.driver.as_ref().unwrap_or(&probe.commands[0][0]);
        let is_driver =
            |driver: PathBuf| driver.canonicalize().ok() == self.program.canonicalize().ok();
        let is_wrapped =
            is_script(&self.program) || !planned.env.which(driver, cwd).is_some_and(is_driver);
        let mut programs: Vec<&BString> = [driver]
            .into_iter()
            .chain(probe.commands.iter().map(|command| &command[0]))
            .collect();
        programs.dedup();
        for program in programs {
            let path = self.add_program(planned, program)?;
            for (library, path) in libraries::of(&path, cwd, &planned.env)?.needed {
                if !RUNTIME_LIBRARIES
                    .iter()
                    .any(|runtime| library.starts_with_str(runtime))
                {
                    self.observed.search("LD_LIBRARY_PATH", &library);
                    self.add_tool(&library, &path)?;
                }
            }
        }
        for file in &probe.configuration_files {
            self.add_tool(file_name(file), file)?;
        }

        // What the driver made of the flags: `-march=native` resolved, and a wrapper's additions.
        let is_temporary = |word: &BString| {
            word.ends_with(b".s") || word.contains_str(as_bytes(planned.scratch.path()))
        };
        let passed_on = probe
            .commands
            .iter()
            .flat_map(|command| &command[1..])
            .filter(|word| !is_temporary(word) && *word != "-v");
        let passed_on: Vec<BString> = passed_on.cloned().collect();
        if is_wrapped {
            host_flags::check_host(&passed_on)?;
        }
        // Paths that the driver adds by itself lead to headers, which keys hold by content.
        let mut shaping = host_flags::without(&passed_on, PREPROCESSOR_FLAGS);
        shaping.retain(|word| is_wrapped || !word.contains(&b'/'));
        let digest =
            |words: &[BString]| Digest::of_parts(words.iter().map(|word| bases.portable(word)));
        self.fields.content(
            Label::Input,
            "what the host compiler's driver passes on",
            digest(&shaping),
        );
        let signature =
            digest(&[&passed_on[..], &probe.search.quoted, &probe.search.angled].concat());
        all_flags.extend(passed_on);
        let (traits, forced_includes) = (
            Traits::of(&all_flags),
            host_flags::forced_includes(&all_flags),
        );
        self.host = Some(Host {
            is_clang: probe.is_clang,
            is_wrapped,
            traits,
            search: probe.search,
            forced_includes,
            signature,
        });
        Ok(())
    }

    fn add_forced_includes(&mut self, flags: &[BString]) -> Result<(), Bypass> {
        let Some(host) = &mut self.host else {
            return Ok(());
        };
        host.forced_includes
            .extend(host_flags::forced_includes(flags));
        if let Some(flag) = flags.iter().find(|flag| flag.contains_str("__has_include")) {
            self.observed
                .doubt(format!("a flag uses __has_include: {flag}"));
        }
        match includes::precompiled_header(&mut self.observed, &host.search, &host.forced_includes)
        {
            Some(header) => {
                Err(Reason::UntrackedInput.because(format_args!("the precompiled header {header}")))
            }
            None => Ok(()),
        }
    }
}

fn probe(
    planned: &Planned,
    program: &Path,
    name: &BString,
    flags: &[BString],
) -> Result<Probe, Stop> {
    let object = as_bytes(&planned.scratch.path().join("probe.o")).into();
    let argv = [
        std::slice::from_ref(name),
        flags,
        &[
            "-v".into(),
            "-w".into(),
            "-c".into(),
            "/dev/null".into(),
            "-o".into(),
            object,
        ],
    ]
    .concat();
    let (mut env, mut caller) = (planned.env.clone(), planned.caller);
    env.set("LC_ALL", "C");
    // A cache around the compiler would replay an old answer.
    env.set("CCACHE_DISABLE", "1");
    env.set("SCCACHE_RECACHE", "1");
    caller.terminal = None;
    let process = Process {
        program,
        argv: &argv,
        cwd: planned.call.cwd(),
        env: &env,
    };
    let finished = process
        .run(&caller, planned.call.cancelled)?
        .ok_or(Stop::Cancelled)?;
    let unknown = || {
        Reason::UnknownCompiler
            .because(format_args!(
                "{name} is not gcc or clang, or refuses its flags"
            ))
            .into()
    };
    Probe::parse(&finished.stderr)
        .filter(|_| finished.status.success())
        .ok_or_else(unknown)
}
