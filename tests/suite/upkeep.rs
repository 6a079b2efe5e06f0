//! These tests check that the cache keeps its data and its bounds: under mistaken settings, held
//! locks, and several users. They call ptxas directly, which is the quickest way to store an entry.

use std::convert::Infallible;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::process::{Command, Output};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nvcache::{Artifacts, Cache, Compilation};

use crate::support::services::{Kind, Service};
use crate::support::*;

const GROUP: u32 = 61_000;

fn project() -> Project {
    let mut project = Project::new("");
    project.nvcc = nvcc().with_file_name("ptxas");
    project
}

/// Writes the PTX of a kernel with this number, and returns the arguments that assemble it.
fn kernel(project: &Project, number: u32) -> String {
    let header = ".version 8.0\n.target sm_80\n.address_size 64";
    let ptx = format!("{header}\n.visible .entry k{number}() {{ ret; }}\n");
    project.write(format!("{number}.ptx"), ptx);
    format!("-arch=sm_80 {number}.ptx -o {number}.cubin")
}

fn assemble(project: &Project, number: u32) -> Output {
    project.build(&kernel(project, number))
}

fn stored_bytes(project: &Project) -> u64 {
    let files = project.stored_files().into_iter();
    files.flat_map(fs::metadata).map(|file| file.len()).sum()
}

/// Plants sparse files of a gigabyte each, before the cache has a ledger.
fn plant(project: &Project, gigabytes: u32) {
    let shard = project.cache.join("v1/blobs/00");
    fs::create_dir_all(&shard).unwrap();
    for number in 0..gigabytes {
        let file = File::create(shard.join(format!("{number:064x}"))).unwrap();
        file.set_len(1_000_000_000).unwrap();
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn a_limit_in_doubt_evicts_nothing_and_says_why() {
    let project = project();
    plant(&project, 50);
    let configure = |text: &str| project.write("../config/nvcache/config.toml", text);
    for (number, file, cause) in [
        (1, "max_size = '60G'\nidle_timeout = 30m", "line 2"),
        (2, "max_size = 60", "not a size"),
        (3, "max_size = 60000", "has no unit"),
        (4, "", "is not set"),
    ] {
        configure(file);
        let warning = the_warning(&assemble(&project, number));
        assert!(warning.contains(cause), "{warning}");
        assert!(warning.contains("nothing is evicted"), "{warning}");
        project.cli("export ../bundle");
        let import = project.command(nvcache(), "import ../bundle").output();
        let has_mistake = warning.contains("until this is fixed");
        assert_eq!(import.unwrap().status.success(), !has_mistake, "{file}");
        project.cli("--stop-server");
        assert!(stored_bytes(&project) >= 50_000_000_000, "{file}");
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn eviction_follows_the_call_with_and_without_a_server() {
    for no_daemon in ["0", "1"] {
        let mut project = project();
        plant(&project, 5);
        project.age_stored_files(1);
        project.set("NVCACHE_NO_DAEMON", no_daemon);
        project.set("NVCACHE_MAX_SIZE", "3G");
        assemble(&project, 1);
        wait_until("the eviction", || {
            project.stats()["cache_size"].as_u64() < Some(2_700_000_000)
        });
        assert_eq!(stored_bytes(&project) / 1_000_000_000, 2);
        assemble(&project, 1);
        project.assert_direct_hit();
        assert_eq!(project.last_call()["causes"], serde_json::json!([]));
    }
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn held_locks_lose_no_entry_and_no_count() {
    let project = project();
    assemble(&project, 1);
    let locks = ["size", "stats.json"].map(|name| {
        let file = File::open(project.cache.join("v1").join(name)).unwrap();
        file.lock().unwrap();
        file
    });
    let assert_counted = |hits: u64, misses: u64| {
        let stats = project.stats();
        assert_eq!(stats["calls"]["hit"], hits);
        assert_eq!(stats["calls"]["miss"], misses);
        assert_eq!(stats["cache_size"], stored_bytes(&project));
    };
    for _ in 0..2 {
        assert_eq!(text(&assemble(&project, 2).stderr), "");
    }
    assert_counted(1, 2);
    drop(locks);
    assemble(&project, 3);
    assert_counted(1, 3);
}

#[test]
fn the_library_does_not_wait_for_a_holder_that_shows_no_life() {
    let project = Project::without_toolkit();
    fs::create_dir_all(project.cache.join("v1")).unwrap();
    let holder = File::create(project.cache.join("v1/compiling")).unwrap();
    let every_key = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    fcntl(&holder, FcntlArg::F_OFD_SETLK(&every_key)).unwrap();

    let cache = Cache::open_in(&project.cache);
    let caller = std::thread::spawn(move || {
        let compile = || Ok::<_, Infallible>(Artifacts::new().with("cubin", "code"));
        cache.get_or_compile(&Compilation::new("k", "compiler", "1"), compile)
    });
    wait_until("the call ends", || caller.is_finished());
    assert_eq!(project.stored_files().len(), 2);
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn notes_keep_to_their_share_and_are_cleared() {
    let mut project = project();
    let notes = project.cache.join("v1/history");
    fs::create_dir_all(notes.join("00")).unwrap();
    for number in 0..40 {
        fs::write(notes.join(format!("00/{number}")), [0; 100_000]).unwrap();
    }
    project.set("NVCACHE_MAX_SIZE", "1M");
    for number in 0..5 {
        assemble(&project, number);
    }
    project.cli("--stop-server");
    assert!(files_under(&notes.join("00")).len() <= 2);

    project.cli("clear");
    let root = project.cache.join("v1");
    for file in files_under(&root) {
        assert_eq!(file.parent(), Some(root.as_path()), "{file:?}");
    }
    assert!(project.calls().is_empty());
}

#[test]
#[ignore = "needs root and a CUDA toolkit: run integration/test"]
fn a_group_shares_a_setgid_directory_whatever_the_umask() {
    let mut project = project();
    let home = project.home.path().to_owned();
    for directory in [&home, &project.dir, &home.join("tmp")] {
        fs::set_permissions(directory, Permissions::from_mode(0o777)).unwrap();
    }
    fs::create_dir(&project.cache).unwrap();
    chown(&project.cache, None, Some(GROUP)).unwrap();
    fs::set_permissions(&project.cache, Permissions::from_mode(0o2770)).unwrap();
    let program = home.join("nvcache");
    succeed(Command::new("install").arg(nvcache()).arg(&program));
    project.set("NVCACHE_NO_DAEMON", "1");
    project.set("NVCACHE_LOG", project.cache.join("nvcache.log"));

    let assemble_as = |user: u32, umask: &str, number: u32| {
        let args = kernel(&project, number);
        let _ = fs::remove_file(project.path(format!("{number}.cubin")));
        let identity = format!("--reuid {user} --regid {user} --groups {GROUP}");
        let mut command = project.command("setpriv", identity);
        command.args(["sh", "-c", "umask $0; exec \"$@\"", umask]);
        command.arg(&program).arg(&project.nvcc);
        assert_eq!(text(&succeed(command.args(args.split(' '))).stderr), "");
    };
    assemble_as(61_001, "022", 1);
    project.age_stored_files(10);
    assemble_as(61_002, "077", 1);
    project.assert_direct_hit();
    assemble_as(61_002, "077", 2);
    for file in files_under(&project.cache) {
        for path in [&file, file.parent().unwrap()] {
            let mode = path.metadata().unwrap().permissions().mode();
            assert_eq!(mode & 0o062, 0o060, "{path:?}");
        }
    }
    let cleared = project.cli("clear --older-than 7d");
    assert!(cleared.starts_with("Removed 0 entries"), "{cleared}");
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_ca_file_that_arrives_late_is_used_at_once() {
    let service = Service::start(Kind::Grpcs);
    // The first call's upload waits in the queue, but its stage has run here.
    for (role, counter, count) in [("REMOTE", "uploads", 2), ("EXECUTOR", "stages", 1)] {
        let mut project = project();
        service.configure(&mut project, role, service.port, services::SECRET);
        project.set("NVCACHE_EXECUTOR_POLICY", "always");
        let real_ca = succeed(&mut project.command("sh", "-c 'cat $NVCACHE_TLS_CA'")).stdout;
        project.set("NVCACHE_TLS_CA", "ca.pem");
        assert!(the_warning(&assemble(&project, 1)).contains("ca.pem"));

        project.write("ca.pem", real_ca);
        assert_eq!(text(&assemble(&project, 2).stderr), "");
        project.cli("--stop-server");
        assert_eq!(
            project.stats()[role.to_lowercase()][counter],
            count,
            "{role}"
        );
    }
}

#[test]
fn a_build_that_changes_its_directory_keeps_a_relative_cache() {
    let mut project = Project::without_toolkit();
    project.script("nvcc", "");
    project.put_first_on_path(&project.home.path().join("bin"));
    project.set("NVCACHE_DIR", "../cache");
    let seen = project.cli("run -- printenv NVCACHE_DIR");
    assert_eq!(seen.trim_end(), project.cache.to_str().unwrap());
}
