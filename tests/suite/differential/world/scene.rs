//! A scene is one step of an episode made concrete: its files, its call, and what to expect.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::super::attempt::Attempt;
use super::episode::Episode;
use super::facts::{Fact, Family, Job, Shortage, Treatment};
use super::layout::{Node, Tree};
use crate::support::{Project, which};

const USUAL_SOURCE: &str = "main.{extension}";

#[derive(Debug)]
pub struct Scene {
    pub job: Job,
    pub root: PathBuf,
    pub tree: Tree,
    nvcc: String,
    pub args: String,
    variables: Vec<(&'static str, String)>,
    pub treatment: Treatment,
    pub may_fail: bool,
    pub shortage: Option<Shortage>,
}

impl Scene {
    /// `serial` is a number that no other scene of the sequence has.
    pub fn new(project: &Project, episode: &Episode, step: &[usize], serial: u64) -> Self {
        let facts = episode.facts(step);
        let checkout = facts.iter().find_map(|fact| match fact {
            Fact::Checkout(name) => Some(*name),
            _ => None,
        });
        let root = project.path(checkout.unwrap_or("one"));
        let driver = match episode.family {
            Family::Gcc => "g++",
            Family::Clang => "clang++",
        };
        let (extension, language, mode) = match episode.job {
            Job::C => ("c", "c", "-c"),
            Job::Cpp => ("cpp", "c++", "-c"),
            Job::Ptx => ("cu", "c++", "-ptx"),
            Job::Fatbin => ("cu", "c++", "-fatbin"),
            Job::CudaObject => ("cu", "c++", "-c"),
        };
        let shown = |path: &Path| path.to_str().unwrap().to_owned();
        let real_nvcc = project.nvcc.canonicalize().unwrap();
        let placeholders = [
            ("{source}", source_text(&facts, episode.job)),
            ("{root}", shown(&root)),
            ("{extension}", extension.into()),
            ("{language}", language.into()),
            ("{driver}", driver.into()),
            ("{compiler}", shown(&which(driver))),
            ("{gcc}", shown(&which("g++"))),
            ("{nvcc}", shown(&project.nvcc)),
            ("{toolkit}", shown(real_nvcc.ancestors().nth(2).unwrap())),
            ("{path}", std::env::var("PATH").unwrap()),
            ("{machine}", std::env::consts::ARCH.into()),
            // Its length is fixed, so that the sizes of temporary files stay the same.
            ("{serial}", (1_000_000 + serial).to_string()),
        ];
        let expand = |text: &str| {
            let mut text = text.to_owned();
            for (name, value) in &placeholders {
                text = text.replace(name, value);
            }
            text
        };

        let mut this = Self {
            job: episode.job,
            root,
            tree: Tree::new(),
            nvcc: expand("{nvcc}"),
            args: String::new(),
            variables: Vec::new(),
            treatment: Treatment::Record,
            may_fail: false,
            shortage: None,
        };
        let mut source = USUAL_SOURCE;
        let mut host_compiler = (episode.family == Family::Clang).then_some(driver);
        let mut flags = episode.flags.clone();
        let mut nodes = vec![(USUAL_SOURCE, Node::File(expand("{source}")))];
        for fact in facts {
            match fact {
                Fact::File(path, content) => nodes.push((path, Node::File(expand(content)))),
                Fact::Script(path, body) => nodes.push((path, Node::Script(expand(body)))),
                Fact::Link(path, target) => nodes.push((path, Node::Link(expand(target)))),
                Fact::Directory(path) => nodes.push((path, Node::Directory)),
                Fact::Made(path, command) => nodes.push((path, Node::Made(expand(command)))),
                Fact::Flags(more) => flags.push(more),
                Fact::Variable(name, value) => this.variables.push((name, expand(value))),
                Fact::Source(path) => source = path,
                Fact::HostCompiler(path) => host_compiler = Some(path),
                Fact::Nvcc(path) => this.nvcc = expand(path),
                Fact::Allows(treatment) => this.treatment = this.treatment.max(treatment),
                Fact::MayFail => this.may_fail = true,
                Fact::Short(shortage) => this.shortage = Some(shortage),
                Fact::Code(_) | Fact::LongTable | Fact::Value(_) | Fact::Checkout(_) => {}
            }
        }
        for (path, node) in nodes {
            this.tree.insert(expand(path).into(), node);
        }
        if let Some(host_compiler) = host_compiler {
            flags.extend(["-ccbin", host_compiler]);
        }
        flags.retain(|flag| !flag.is_empty());
        let flags = flags.join(" ");
        // clang writes such a name with backslashes, which nvcc garbles in a depfile.
        let is_odd_root = !this.root.to_str().unwrap().is_ascii();
        if episode.family == Family::Clang && is_odd_root && flags.contains("-MF") {
            this.treatment = Treatment::Bypass;
        }
        let prefix = episode.source_prefix;
        this.args = expand(&format!(
            "-arch=sm_80 {mode} {flags} {prefix}{source} -o a.out"
        ));
        this
    }

    /// Prepares the call, with the words of `launchers` before the compiler's name.
    pub fn command(&self, project: &Project, launchers: &[String]) -> Command {
        let mut words = launchers.to_vec();
        words.push(self.nvcc.clone());
        words.extend(shlex::split(&self.args).unwrap());
        let mut command = project.command(&words[0], "");
        command.args(&words[1..]).current_dir(&self.root);
        command.envs(self.variables.iter().cloned());
        command
    }

    pub fn run(&self, command: &mut Command) -> Attempt {
        Attempt::collect(command.output().unwrap(), &self.root, &["a.out", "a.d"])
    }

    pub fn has_bases(&self) -> bool {
        let mut names = self.variables.iter().map(|(name, _)| *name);
        names.any(|name| name == "NVCACHE_BASEDIRS")
    }

    /// Bases change the module id and the paths in debug information on purpose.
    pub fn differs_from_nvcc_on_purpose(&self) -> bool {
        let has_debug_information = self.args.split(' ').any(|word| word == "-g");
        self.has_bases() && (self.job == Job::CudaObject || has_debug_information)
    }
}

fn source_text(facts: &[Fact], job: Job) -> String {
    let mut code = String::new();
    let mut values = String::new();
    for fact in facts {
        match fact {
            Fact::Code(lines) => writeln!(code, "{lines}").unwrap(),
            Fact::LongTable => {
                writeln!(code, "__device__ int table[] = {{{}}};", table_text()).unwrap()
            }
            Fact::Value(expression) => write!(values, "{expression}, ").unwrap(),
            _ => {}
        }
    }
    // An external definition gives the source a module id that nvcc repeats.
    writeln!(code, "int first(void) {{ return 1; }}").unwrap();
    writeln!(code, "int on_host[] = {{{values}1}};").unwrap();
    if !matches!(job, Job::C | Job::Cpp) {
        writeln!(code, "__device__ int on_device[] = {{{values}1}};").unwrap();
        code += "__global__ void pick(int* v) { *v = on_device[*v]; }\n";
    }
    code
}

fn table_text() -> String {
    let numbers = (0..100_000).map(|index: u32| (index * 7919 % 100_003).to_string());
    Vec::from_iter(numbers).join(",")
}
