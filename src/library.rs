//! The public API: nvcache's store for compilers that run inside a program.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::config::Config;
use crate::digest::Digest;
use crate::fields::{Fields, Label};
use crate::files;
use crate::os::Env;
use crate::report::history::{History, Snapshot};
use crate::report::{Event, Outcome};
use crate::store::{Blob, Entry, EntryId, Store};

const KIND: &str = "library";
/// After this long, whoever is compiling the same thing is taken to be stuck.
const PATIENCE: Duration = Duration::from_secs(600);

/// The user's cache: the same directory, size limit and switches as the `nvcache` program has.
///
/// No method fails or panics because of the cache. A missing, empty, damaged or unwritable entry is a miss,
/// logged through [`tracing`].
pub struct Cache {
    config: Config,
    env: Env,
}

/// Everything that decides a compiler's output, as labelled parts.
///
/// Two compilations share an entry when they have the same name and the same parts in the same order. Whatever
/// is left out can change without a miss.
#[derive(Clone, Debug)]
pub struct Compilation {
    name: String,
    fields: Fields,
}

/// The named results of one compilation, such as `ptx`, `cubin`, `log` or a lowered kernel name.
#[derive(Clone, Default, PartialEq, Eq, Debug)]
pub struct Artifacts(BTreeMap<String, Vec<u8>>);

impl Cache {
    /// Opens the cache that the `NVCACHE_*` variables and the configuration file describe.
    pub fn open() -> Self {
        let config = Config::of_this_process();
        config
            .sources
            .problems
            .iter()
            .for_each(|problem| tracing::warn!("{problem}"));
        Self {
            config,
            env: Env::of_this_process(),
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
    /// Callers with the same compilation, in any thread or process, wait for the first and share its result.
    /// A result without a single byte is not stored.
    ///
    /// # Errors
    ///
    /// Only those of `compile`. They are not stored.
    pub fn get_or_compile<E>(
        &self,
        compilation: &Compilation,
        compile: impl FnOnce() -> Result<Artifacts, E>,
    ) -> Result<Artifacts, E> {
        if self.config.disable {
            return compile();
        }
        let (store, id) = (Store::new(&self.config, None), compilation.id());
        let mut event = Event::begin(KIND, &self.env);
        (event.source, event.output) = (compilation.name.clone(), compilation.name.clone());
        event.entries.push(id.to_text());
        let history = History::of(&self.config.dir, &event);
        let snapshot = || Snapshot {
            call: compilation.fields.clone(),
            stages: Vec::new(),
        };

        let find = || {
            if self.config.recache {
                None
            } else {
                find(&store, id.key)
            }
        };
        let mut turn = None;
        let found = find().or_else(|| {
            turn = self.wait_for_turn(id.key);
            find()
        });
        let result = match found {
            Some((artifacts, millis)) if !self.config.verify => {
                (event.outcome, event.direct, event.saved_millis) = (Outcome::Hit, true, millis);
                history.note_hit(id, snapshot);
                Ok(artifacts)
            }
            stale => {
                let started = Instant::now();
                let result = compile();
                if let Ok(artifacts) = &result {
                    event.verify_mismatch = stale.is_some_and(|(stored, _)| stored != *artifacts);
                    let stored = put(&store, compilation, artifacts, started.elapsed());
                    history.explain(
                        &mut event,
                        snapshot(),
                        stored.into_iter().collect(),
                        &store.disk,
                    );
                } else {
                    event.outcome = Outcome::Failed;
                }
                result
            }
        };
        drop(turn);
        event.publish(&self.config, &store.usage());
        result
    }

    /// Removes the entry of `compilation`, for example because the driver refused to load it.
    pub fn discard(&self, compilation: &Compilation) {
        if self.config.disable || self.config.readonly {
            return;
        }
        if let Err(error) = Store::new(&self.config, None)
            .disk
            .update(compilation.id().key, |record| record.0.clear())
        {
            tracing::warn!("cannot discard {}: {error}", compilation.name);
        }
    }

    /// Locks one byte of a shared file, chosen by the key. The kernel frees it when the holder ends, however it ends.
    fn wait_for_turn(&self, key: Digest) -> Option<File> {
        let path = self.config.dir.join("v1/compiling");
        let file = files::creating_parent(&path, || {
            OpenOptions::new().create(true).append(true).open(&path)
        })
        .ok()?;
        let offset = key.0[..7]
            .iter()
            .fold(0, |offset, &byte| offset << 8 | libc::off_t::from(byte));
        let byte = libc::flock {
            l_type: libc::F_WRLCK as _,
            l_whence: libc::SEEK_SET as _,
            l_start: offset,
            l_len: 1,
            l_pid: 0,
        };
        let started = Instant::now();
        while matches!(
            fcntl(&file, FcntlArg::F_OFD_SETLK(&byte)),
            Err(Errno::EAGAIN | Errno::EACCES)
        ) && started.elapsed() < PATIENCE
        {
            std::thread::sleep(Duration::from_millis(5));
        }
        Some(file)
    }
}

fn find(store: &Store, key: Digest) -> Option<(Artifacts, u64)> {
    let found = store.find(key, |_, _| Some(()))?;
    let names = found.entry.parts.into_iter().map(|(name, _)| name);
    Some((
        Artifacts(names.zip(found.parts).collect()),
        found.entry.millis,
    ))
}

fn put(
    store: &Store,
    compilation: &Compilation,
    artifacts: &Artifacts,
    took: Duration,
) -> Option<EntryId> {
    if artifacts.0.values().all(Vec::is_empty) {
        tracing::warn!(
            "{} compiled to nothing, which is not stored",
            compilation.name
        );
        return None;
    }
    let entry = Entry {
        kind: KIND.into(),
        source: compilation.name.as_str().into(),
        millis: took.as_millis() as u64,
        parts: artifacts
            .0
            .iter()
            .map(|(name, bytes)| (name.clone(), Blob::of(bytes)))
            .collect(),
        ..Entry::default()
    };
    store.put(
        compilation.id().key,
        &entry,
        &[],
        &artifacts.0.values().collect::<Vec<_>>(),
    )
}

impl Compilation {
    /// Starts a description. `name` is what `nvcache explain` calls it, so give each kernel its own.
    ///
    /// `compiler` and `version` identify the compiler, and are required because they are so often forgotten.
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
        options
            .into_iter()
            .for_each(|option| self.fields.flag(option));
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

    fn id(&self) -> EntryId {
        EntryId {
            key: self.fields.key(KIND),
            variant: Digest::default(),
        }
    }
}

impl Artifacts {
    /// No artifacts yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an artifact, replacing any of that name.
    #[must_use]
    pub fn with(mut self, name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        self.0.insert(name.into(), bytes.into());
        self
    }

    /// The artifact of that name.
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// Every artifact, in the order of the names.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0
            .iter()
            .map(|(name, bytes)| (name.as_str(), bytes.as_slice()))
    }
}
