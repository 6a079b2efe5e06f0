//! This file is the crate's public API. It offers nvcache's store to programs that run a compiler,
//! such as NVRTC or OpenCL, in their own process.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::content::Content;
use crate::base::digest::{Blob, Digest};
use crate::base::fields::{Fields, Label};
use crate::base::os::Env;
use crate::config::Config;
use crate::report::causes::AsGiven;
use crate::report::history::{History, Snapshot};
use crate::report::{CallOutcome, Event};
use crate::store::{Claim, Disk, Entry, EntryId, Store, Upkeep};

/// The name of the library's entries in keys, in the store and in the statistics.
const KIND: &str = "library";
/// Another caller that compiles the same thing for longer than this is assumed to be stuck.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// The user's cache: the same directory, size limit and switches as the `nvcache` program has.
///
/// No method fails or panics because of the cache. An entry that is missing, empty, damaged or
/// cannot be written is a miss, and the fault is logged through [`tracing`].
///
/// Eviction runs on a thread of its own. Dropping the cache waits for that thread only if the store
/// is more than a tenth over its limit, as happens when programs end before it is done.
pub struct Cache {
    config: Config,
    env: Env,
    upkeep: Upkeep,
}

impl Drop for Cache {
    fn drop(&mut self) {
        let disk = Disk::read_only(&self.config);
        if let Some(limit) = disk.exceeded_limit()
            && disk.size().saturating_sub(limit) > limit / 10
        {
            self.upkeep.finish();
        }
    }
}

/// Everything that decides a compiler's output, as labelled parts.
///
/// Two compilations share an entry when they have the same name and the same parts in the same
/// order. So add everything that matters: a change to something left out does not cause a miss.
#[derive(Clone, Debug)]
pub struct Compilation {
    name: String,
    fields: Fields,
}

/// The named results of one compilation, such as `ptx`, `cubin`, `log` or a lowered kernel name.
#[derive(Clone, Default, PartialEq, Eq, Debug)]
pub struct Artifacts(BTreeMap<String, Arc<Vec<u8>>>);

impl Cache {
    /// Opens the cache that the `NVCACHE_*` variables and the configuration file describe.
    pub fn open() -> Self {
        let config = Config::of_this_process();
        for problem in &config.sources.problems {
            tracing::warn!("{problem}");
        }
        Self {
            config,
            env: Env::of_this_process(),
            upkeep: Upkeep::default(),
        }
    }

    /// Like [`Cache::open`], but keeps the entries in `dir`.
    pub fn open_in(dir: impl Into<PathBuf>) -> Self {
        let mut cache = Self::open();
        cache.config.dir = dir.into();
        cache
    }

    /// Returns the stored artifacts, or runs `compile` and stores what it returns.
    ///
    /// Callers with the same compilation, in any thread or process, wait for the first and share
    /// its result. A result whose artifacts are all empty is not stored.
    ///
    /// # Errors
    ///
    /// The only errors are those that `compile` returns. They are not stored.
    pub fn get_or_compile<E>(
        &self,
        compilation: &Compilation,
        compile: impl FnOnce() -> Result<Artifacts, E>,
    ) -> Result<Artifacts, E> {
        if self.config.disable {
            return compile();
        }
        let store = Store::new(&self.config, None);
        let id = compilation.id();
        let mut event = Event {
            source: compilation.name.clone(),
            output: compilation.name.clone(),
            entries: vec![id.to_text()],
            ..Event::begin(KIND, &self.env)
        };
        let history = History::of(&store.disk, &event);

        let mut claim = None;
        let mut stored = self.find(&store, id.key);
        if stored.is_none() {
            claim = Claim::take(&store.disk, "compiling", id.key, LONGEST_WAIT);
            // Another caller may have compiled the same thing while this one waited.
            stored = self.find(&store, id.key);
        }

        let result = match stored {
            Some((artifacts, compile_millis)) if !self.config.verify => {
                event.outcome = CallOutcome::Hit;
                event.direct = true;
                event.saved_millis = compile_millis;
                history.save_hit(id, || compilation.snapshot());
                Ok(artifacts)
            }
            _ => {
                let started = Instant::now();
                let result = compile();
                if let Ok(artifacts) = &result {
                    event.verify_mismatch = stored.is_some_and(|(old, _)| old != *artifacts);
                    let new_entry = put(&store, compilation, artifacts, started.elapsed());
                    let new_entries = Vec::from_iter(new_entry);
                    let snapshot = compilation.snapshot();
                    history.explain(&mut event, snapshot, new_entries, &AsGiven, None);
                } else {
                    event.outcome = CallOutcome::Failed;
                }
                result
            }
        };
        drop(claim);
        event.publish(&self.config, &store.usage());
        if store.needs_upkeep() {
            self.upkeep.start(&store.disk);
        }
        result
    }

    /// Removes the entry of `compilation`, for example because the driver refused to load it.
    pub fn discard(&self, compilation: &Compilation) {
        if !self.config.disable {
            Store::new(&self.config, None).discard(compilation.id());
        }
    }

    /// Returns the stored artifacts, and the milliseconds that their compile took.
    fn find(&self, store: &Store, key: Digest) -> Option<(Artifacts, u64)> {
        if self.config.recache {
            return None;
        }
        // The library's entries have no condition, so any entry under the key applies.
        let found = store.find(key, |_entry, _condition| Some(()))?;
        let mut artifacts = Artifacts::new();
        for ((name, _blob), content) in found.entry.parts.into_iter().zip(found.parts) {
            let bytes = match content {
                Content::Held(bytes) => bytes,
                in_file => Arc::new(in_file.bytes().ok()?.into_owned()),
            };
            artifacts.0.insert(name, bytes);
        }
        Some((artifacts, found.entry.millis))
    }
}

fn put(
    store: &Store,
    compilation: &Compilation,
    artifacts: &Artifacts,
    compile_time: Duration,
) -> Option<EntryId> {
    let contents: Vec<Content> = artifacts.0.values().cloned().map(Content::Held).collect();
    if contents.iter().all(|content| content.size() == 0) {
        let name = &compilation.name;
        tracing::warn!("{name} compiled to nothing, which is not stored");
        return None;
    }
    let parts = artifacts
        .iter()
        .map(|(name, bytes)| (name.to_owned(), Blob::of(bytes)))
        .collect();
    let entry = Entry {
        kind: KIND.into(),
        source: compilation.name.as_str().into(),
        millis: compile_time.as_millis() as u64,
        parts,
        ..Entry::default()
    };
    store.put(compilation.id().key, &entry, &[], &contents)
}

impl Compilation {
    /// Starts to describe a compilation. `nvcache explain` finds it by `name`, so give each kernel
    /// a name of its own.
    ///
    /// `compiler` and `version` identify the compiler. They are required because a key that forgets
    /// them gives stale code after an upgrade.
    pub fn new(name: &str, compiler: &str, version: &str) -> Self {
        let mut fields = Fields::default();
        fields.text(Label::Input, "the name", name);
        fields.text(Label::Tool, compiler, version);
        Self {
            name: name.into(),
            fields,
        }
    }

    /// Adds the source text.
    #[must_use]
    pub fn source(self, text: impl AsRef<[u8]>) -> Self {
        self.part("the source", text)
    }

    /// Adds a header, by the name that it is included as and its text.
    #[must_use]
    pub fn header(mut self, name: &str, text: impl AsRef<[u8]>) -> Self {
        self.fields
            .content(Label::File, name, Digest::of(text.as_ref()));
        self
    }

    /// Adds the compiler's options.
    #[must_use]
    pub fn options(mut self, options: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        for option in options {
            self.fields.flag(option);
        }
        self
    }

    /// Adds the architecture or device that the code is for.
    #[must_use]
    pub fn target(mut self, target: &str) -> Self {
        self.fields.text(Label::Input, "the target", target);
        self
    }

    /// Adds the driver's version, for code that the driver compiles or that only one driver loads.
    #[must_use]
    pub fn driver(mut self, version: &str) -> Self {
        self.fields.text(Label::Input, "the driver", version);
        self
    }

    /// Adds anything else that the output depends on, such as name expressions.
    #[must_use]
    pub fn part(mut self, label: &str, content: impl AsRef<[u8]>) -> Self {
        self.fields
            .content(Label::Input, label, Digest::of(content.as_ref()));
        self
    }

    fn snapshot(&self) -> Snapshot {
        Snapshot {
            call: self.fields.clone(),
            stages: Vec::new(),
        }
    }

    fn id(&self) -> EntryId {
        EntryId {
            key: self.fields.key(KIND),
            variant: Digest::default(),
        }
    }
}

impl Artifacts {
    /// Returns an empty set of artifacts.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an artifact, replacing any of that name.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        self.0.insert(name.into(), Arc::new(bytes.into()));
        self
    }

    /// Returns the artifact of that name.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(|bytes| bytes.as_slice())
    }

    /// Returns every artifact, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0
            .iter()
            .map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
    }
}
