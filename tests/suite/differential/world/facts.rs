//! These types describe a change of the world as plain data.
//!
//! Paths are relative to the checkout, which is the working directory. Any text may hold the
//! placeholders that `Scene::new` lists, such as `{root}` for the checkout's path.

use super::kinds::Kind;

type Text = &'static str;

pub struct Change {
    pub name: Text,
    /// A run makes this change only if it may use all of these.
    pub kinds: &'static [Kind],
    /// The jobs that the change can matter to.
    pub jobs: &'static [Job],
    /// The family that the host compiler must be of, if there is one.
    pub family: Option<Family>,
    /// The facts that hold in every state.
    pub always: &'static [Fact],
    /// The states, in the order that is most likely to show a stale result.
    pub states: &'static [&'static [Fact]],
}

/// A change gives its own name, kinds and facts, and may take the rest from here.
pub const ANY_CALL: Change = Change {
    name: "",
    kinds: &[],
    jobs: &[Job::C, Job::Cpp, Job::Ptx, Job::CudaObject],
    family: None,
    always: &[],
    states: &[],
};

pub const HOST_JOBS: &[Job] = &[Job::C, Job::Cpp];
pub const OBJECT_JOBS: &[Job] = &[Job::C, Job::Cpp, Job::CudaObject];

/// What a call compiles, and to what.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Job {
    C,
    Cpp,
    Ptx,
    Fatbin,
    CudaObject,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Family {
    Gcc,
    Clang,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Fact {
    /// A path and its content.
    File(Text, Text),
    /// A path and the body of a shell script.
    Script(Text, Text),
    /// A path and where it leads.
    Link(Text, Text),
    Directory(Text),
    /// A path and the command that makes it, once the other files are there.
    Made(Text, Text),
    Flags(Text),
    Variable(Text, Text),
    /// Lines at the top of the source.
    Code(Text),
    /// The source has so many numbers that cicc needs more room than any other tool.
    LongTable,
    /// An expression whose value the source puts into the output.
    Value(Text),
    /// The call names this source, in place of the usual one.
    Source(Text),
    HostCompiler(Text),
    Nvcc(Text),
    /// The name of the checkout that the call is made in.
    Checkout(Text),
    Allows(Treatment),
    /// Plain nvcc may fail. In every other state it must succeed, or the test would show nothing.
    MayFail,
    /// Something runs short during the first call in this state.
    Short(Shortage),
}

/// How little nvcache may do for a call, from the most to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Treatment {
    /// The same call again hits its record.
    Record,
    /// The same call again reuses its device stages.
    NoRecord,
    Bypass,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Shortage {
    /// The scratch disk is about as large as nvcc's temporary files with these endings.
    ScratchAround(&'static [Text]),
    /// The scratch disk has any size up to that of all temporary files.
    Scratch,
    CacheDisk,
    /// An option of `prlimit`, and the least and the greatest value to give it.
    Limit(Text, u64, u64),
    /// Files are limited to at most this size, and a longer write fails instead of killing.
    FailingWrites(u64),
}

impl Change {
    fn facts(&self) -> impl Iterator<Item = &Fact> {
        let of_states = self.states.iter().copied().flatten();
        self.always.iter().chain(of_states)
    }

    /// Whether the change can go with another without hiding that one's stale results, as it would
    /// if it kept calls from getting a record.
    pub fn is_good_company(&self) -> bool {
        let hides = |fact: &Fact| matches!(fact, Fact::Allows(_) | Fact::MayFail | Fact::Short(_));
        !self.facts().any(hides)
    }

    /// Whether both changes set something of which a call has only one.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let taken = Vec::from_iter(other.facts().filter_map(Fact::claim));
        let mut claims = self.facts().filter_map(Fact::claim);
        self.name == other.name || claims.any(|claim| taken.contains(&claim))
    }
}

impl Fact {
    fn claim(&self) -> Option<Text> {
        match self {
            Self::Variable(name, _) => Some(name),
            Self::Source(_) => Some("source"),
            // A compiler that is named by a path would hide what `PATH` gives, and so on.
            Self::HostCompiler(_) | Self::Nvcc(_) => Some("compiler"),
            Self::Checkout(_) => Some("checkout"),
            _ => None,
        }
    }
}
