//! A cache holds source code, so strangers cannot read it, whatever the umask.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::released::fixture::RELEASES;
use crate::support::*;

fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().metadata().unwrap().permissions().mode() & 0o777
}

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn with_open_umask(project: &Project, args: &str) {
    let mut shell = project.command("sh", r#"-c 'umask 0; exec "$@"' sh"#);
    succeed(shell.arg(nvcache()).args(args.split(' ')));
}

fn compile(project: &Project) {
    project.write("a.c", "int secret;");
    with_open_umask(project, "gcc -c a.c");
    assert_eq!(project.last_call()["outcome"], "miss");
}

#[test]
#[ignore = "needs gcc: run integration/test"]
fn a_new_cache_is_for_its_owner_or_for_the_group_of_a_shared_directory() {
    for (parent_mode, of_store, of_files) in [
        (0o755, 0o700, 0o600),
        (0o777, 0o700, 0o600),
        (0o2755, 0o700, 0o600),
        (0o2775, 0o770, 0o660),
    ] {
        let mut project = Project::without_toolkit();
        set_mode(project.home.path(), parent_mode);
        compile(project.set("NVCACHE_LOG", "debug"));
        project.cli("--stop-server");
        assert_eq!(mode(project.cache.join("v1")), of_store, "{parent_mode:o}");
        assert_eq!(mode(project.cache.join("nvcache.log")), of_files);
        for file in files_under(&project.cache) {
            assert_eq!(mode(&file), of_files, "{file:?}");
        }
    }
}

#[test]
#[ignore = "needs gcc: run integration/test"]
fn a_log_is_private_but_the_directory_made_for_it_is_not() {
    let mut project = Project::without_toolkit();
    compile(project.set("NVCACHE_LOG", "build/calls.log"));
    assert_eq!(mode(project.path("build/calls.log")), 0o600);
    assert_eq!(mode(project.path("build")), 0o755);
}

#[test]
#[ignore = "needs gcc: run integration/test"]
fn the_open_cache_of_a_release_is_closed_by_its_next_use() {
    let uses: [fn(&Project); 2] = [compile, |project| drop(project.cli("trim"))];
    for (release, use_cache) in RELEASES.iter().zip(uses) {
        let project = release.project_with("cache");
        let closed = ["v1", "nvcache.log", "nvcache.log.1"].map(|it| project.cache.join(it));
        let users_own = project.cache.join("notes.txt");
        for file in [&closed[1], &closed[2], &users_own] {
            fs::write(file, "").unwrap();
            set_mode(file, 0o644);
        }
        set_mode(&project.cache, 0o755);
        set_mode(&closed[0], 0o775);
        use_cache(&project);
        assert_eq!(closed.map(mode), [0o700, 0o600, 0o600]);
        assert_eq!([&project.cache, &users_own].map(mode), [0o755, 0o644]);
    }
}

#[test]
fn an_import_makes_a_private_cache() {
    let project = Project::without_toolkit();
    fs::copy(RELEASES[0].fixture("bundle"), project.path("bundle")).unwrap();
    with_open_umask(&project, "import bundle");
    assert_eq!(mode(project.cache.join("v1")), 0o700);
}

#[test]
#[ignore = "needs gcc: run integration/test"]
fn a_remote_in_a_shared_directory_is_for_its_group() {
    for umask in ["0", "022", "077"] {
        let mut project = Project::without_toolkit();
        let remote = project.path("remote");
        fs::create_dir(&remote).unwrap();
        set_mode(&remote, 0o2775);
        project.set("NVCACHE_REMOTE", format!("file://{}", remote.display()));
        project.write("a.c", "int secret;");
        let script = format!(r#"-c 'umask {umask}; "$0" gcc -c a.c && "$0" --stop-server'"#);
        succeed(project.command("sh", script).arg(nvcache()));

        let files = files_under(&remote);
        assert!(!files.is_empty());
        for file in files {
            assert_eq!(mode(&file), 0o660, "{file:?}");
            for directory in file.ancestors().skip(1).take_while(|it| *it != remote) {
                assert_eq!(mode(directory) & 0o070, 0o070, "{directory:?}");
            }
        }
        project.cli("clear");
        succeed(&mut project.command(nvcache(), "gcc -c a.c"));
        assert_eq!(project.stats()["calls"]["remote"], 1);
    }
}
