//! These tests check that `export`, `import`, `verify` and `clear` lose nothing that is sound. They
//! fill the cache through the library, which needs no compiler.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Output;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nvcache::{Artifacts, Cache, Compilation};

use crate::support::*;

const ENTRIES: u64 = 40;

fn compilation(number: u64) -> Compilation {
    Compilation::new(&number.to_string(), "compiler", "1")
}

fn store(project: &Project, number: u64, artifacts: Artifacts) {
    let compile = || Ok::<_, Infallible>(artifacts);
    let Ok(_) = Cache::open_in(&project.cache).get_or_compile(&compilation(number), compile);
}

/// Each entry has two blobs of its own, which do not compress, and one that all entries share.
fn filled_project() -> Project {
    let project = Project::without_toolkit();
    for number in 0..ENTRIES {
        let mut code = vec![0; 25_000];
        fastrand::Rng::with_seed(number).fill(&mut code);
        let (ptx, cubin) = code.split_at(5000);
        let artifacts = Artifacts::new().with("ptx", ptx).with("cubin", cubin);
        store(&project, number, artifacts.with("log", ""));
    }
    project
}

fn is_hit(project: &Project, number: u64) -> bool {
    let found = Cache::open_in(&project.cache).get_or_compile(&compilation(number), || Err(()));
    found.is_ok()
}

fn hits(project: &Project) -> u64 {
    (0..ENTRIES).filter(|&it| is_hit(project, it)).count() as u64
}

/// Makes a machine with an empty cache, and with the whole cache of `previous` in the file `bundle`.
fn next_job(previous: &Project) -> Project {
    let next = Project::without_toolkit();
    previous.cli(&format!("export {}", next.path("bundle").display()));
    next
}

fn attempt(project: &Project, args: &str) -> Output {
    project.command(nvcache(), args).output().unwrap()
}

fn contents(directory: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let files = files_under(directory).into_iter();
    files.map(|it| (it.clone(), fs::read(it).ok())).collect()
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn an_import_over_the_limit_keeps_as_many_whole_entries_as_fit() {
    let full = filled_project();
    let size = full.stats()["cache_size"].as_u64().unwrap();
    for percent in [95, 50, 15] {
        let mut job = next_job(&full);
        let limit = size * percent / 100;
        job.set("NVCACHE_MAX_SIZE", format!("{limit}B"));
        let report = job.cli("import bundle");
        let hits = hits(&job);
        assert_eq!(report, format!("Imported {hits} entries.\n"));
        assert!(hits + 1 >= ENTRIES * percent / 100, "{hits} at {percent}%");
        assert!(job.stats()["cache_size"].as_u64() <= Some(limit));
    }
}

#[test]
fn eviction_among_files_of_one_age_costs_few_entries() {
    let mut project = filled_project();
    project.age_stored_files(1);
    let limit = project.stats()["cache_size"].as_u64().unwrap() * 95 / 100;
    project.set("NVCACHE_MAX_SIZE", format!("{limit}B"));
    project.cli("trim");
    assert!((ENTRIES * 3 / 4..ENTRIES).contains(&hits(&project)));
}

#[test]
fn a_lack_of_memory_is_no_damage() {
    let project = Project::without_toolkit();
    // The program needs less than the limit, and the content more.
    let content = vec![1; 200 << 20];
    store(&project, 0, Artifacts::new().with("cubin", content));
    let with_little_memory = |args: &str| {
        let mut shell = project.command("sh", r#"-c 'ulimit -d 100000; exec "$@"' sh"#);
        text(&succeed(shell.arg(nvcache()).args(args.split(' '))).stdout)
    };
    assert!(with_little_memory("verify").contains("2 files: 0 damaged"));
    assert!(with_little_memory("export bundle").contains("1 entry"));
    project.cli("clear");
    assert!(with_little_memory("import bundle").contains("1 entry"));
}

/// A link to itself cannot be opened, even by root, and a link to a directory cannot be read.
#[test]
fn what_cannot_be_read_is_kept_and_costs_nothing_else() {
    let project = filled_project();
    project.cli("export bundle");
    let bundle = project.read("bundle");
    let files = project.stored_files();
    let (list, blob) = (&files[0], files.last().unwrap());
    let shard = list.parent().unwrap();
    for (path, target) in [
        (&**list, &**list),
        (list, &project.dir),
        (blob, blob),
        (blob, &project.dir),
        (shard, shard),
    ] {
        fs::rename(path, project.path("aside")).unwrap();
        symlink(target, path).unwrap();
        let stored = || ["v1/records", "v1/blobs"].map(|it| contents(&project.cache.join(it)));
        let before = stored();
        for args in ["export bundle", "verify"] {
            let output = attempt(&project, args);
            let message = text(&output.stderr);
            assert!(!output.status.success(), "{args} with {path:?}");
            assert!(message.contains(path.to_str().unwrap()), "{message}");
        }
        for args in ["clear --source elsewhere", "clear --older-than 9d"] {
            attempt(&project, args);
        }
        assert!(hits(&project) < ENTRIES);
        assert!(stored() == before, "{path:?}");
        assert!(project.read("bundle") == bundle);
        fs::remove_file(path).unwrap();
        fs::rename(project.path("aside"), path).unwrap();
    }
    assert_eq!(hits(&project), ENTRIES);
}

#[test]
fn a_job_that_stops_early_keeps_what_it_imported() {
    let full = filled_project();
    let exported_after = |build: &dyn Fn(&Project)| {
        let job = next_job(&full);
        job.cli("import bundle");
        build(&job);
        job.cli("export --since-import bundle");
        job.cli("clear");
        job.cli("import bundle");
        hits(&job)
    };
    assert_eq!(exported_after(&|job| assert!(is_hit(job, 0))), 1);
    assert_eq!(exported_after(&|_job| ()), ENTRIES);
    let failed_compile = |job: &Project| assert!(is_hit(job, 0) && !is_hit(job, ENTRIES));
    assert_eq!(exported_after(&failed_compile), ENTRIES);
    let failed_step = |job: &Project| {
        assert!(is_hit(job, 0));
        assert_eq!(attempt(job, "run -- sh -c 'exit 3'").status.code(), Some(3));
    };
    assert_eq!(exported_after(&failed_step), ENTRIES);
    let failure_of_an_earlier_job = |job: &Project| {
        failed_step(job);
        job.cli("import bundle");
        assert!(is_hit(job, 1));
    };
    assert_eq!(exported_after(&failure_of_an_earlier_job), 1);
}

#[test]
fn an_empty_selection_replaces_no_bundle() {
    let job = next_job(&filled_project());
    let bundle = job.read("bundle");
    for selection in ["--since-import", "--last-build"] {
        job.cli(&format!("export {selection} bundle"));
        assert!(job.read("bundle") == bundle, "{selection}");
    }
    for args in ["import bundle", "clear", "export --since-import bundle"] {
        job.cli(args);
    }
    assert!(job.read("bundle") == bundle);
}

#[test]
fn an_export_changes_only_the_content_of_its_file() {
    let project = filled_project();
    let export = |umask: &str, name: &str| {
        let mut shell = project.command("sh", r#"-c 'umask $1; exec $0 export $2'"#);
        succeed(shell.arg(nvcache()).args([umask, name]));
    };
    fs::create_dir(project.path("kept")).unwrap();
    symlink("bundle", project.path("kept/link")).unwrap();
    symlink("kept/link", project.path("link")).unwrap();
    let bundle = project.path("kept/bundle");
    export("027", "link");
    assert_eq!(mode(&bundle), 0o640);
    for (old_mode, umask, name) in [(0o600, "022", "link"), (0o664, "077", "kept/bundle")] {
        fs::write(&bundle, "old").unwrap();
        fs::set_permissions(&bundle, Permissions::from_mode(old_mode)).unwrap();
        export(umask, name);
        assert_eq!(mode(&bundle), old_mode);
        assert!(project.read("kept/bundle").starts_with(b"nvcache bundle"));
    }
    assert!(project.path("link").is_symlink() && project.path("kept/link").is_symlink());
    assert_eq!(files_under(&project.dir).len(), 3);
}

#[test]
fn an_export_that_is_killed_leaves_nothing_behind() {
    let project = filled_project();
    project.cli("export bundle");
    let before = contents(&project.dir);
    // A pipe in the place of the last blob holds the export while it is writing.
    let pipe = project.stored_files().pop().unwrap();
    fs::remove_file(&pipe).unwrap();
    nix::unistd::mkfifo(&pipe, Mode::S_IRWXU).unwrap();
    for ending in [Signal::SIGTERM, Signal::SIGKILL] {
        let mut export = project.command(nvcache(), "export bundle").spawn().unwrap();
        let open_files = PathBuf::from(format!("/proc/{}/fd", export.id()));
        wait_until("the export has a new file", || {
            let mut targets = files_under(&open_files).into_iter().flat_map(fs::read_link);
            targets.any(|target| target.starts_with(&project.dir))
        });
        signal(export.id(), ending);
        assert!(!export.wait().unwrap().success());
        assert!(contents(&project.dir) == before, "{ending}");
    }
}

#[test]
fn a_blob_larger_than_the_memory_is_exported_imported_and_verified() {
    const MEMORY_BYTES: usize = 24 << 20;
    let with_little_memory = |project: &Project, args: &str| {
        let mut command = project.command("prlimit", format!("--data={MEMORY_BYTES}"));
        text(&succeed(command.arg(nvcache()).args(args.split(' '))).stdout)
    };
    let mut noise = vec![0; MEMORY_BYTES + 1];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let artifacts = Artifacts::new().with("cubin", noise);
    let compilation = Compilation::new("k", "compiler", "1");

    let [first, second] = [(); 2].map(|()| Project::without_toolkit());
    let compile = || Ok::<_, ()>(artifacts.clone());
    let stored = Cache::open_in(&first.cache).get_or_compile(&compilation, compile);
    with_little_memory(&first, "export bundle");
    fs::rename(first.path("bundle"), second.path("bundle")).unwrap();
    with_little_memory(&second, "import bundle");
    let verified = with_little_memory(&second, "verify");
    assert_eq!(verified, "Checked 2 files: 0 damaged and removed.\n");
    let found = Cache::open_in(&second.cache).get_or_compile(&compilation, || Err(()));
    assert!(found == stored);
}
