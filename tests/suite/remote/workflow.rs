//! The scripts of the GitHub action run here as a runner would run them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::build_systems;
use crate::support::services::{Kind, SECRET, Service};
use crate::support::*;

struct Job(Project);

impl Job {
    fn new(release: &Path) -> Self {
        let mut project = build_systems::project("make");
        let home = project.home.path().to_owned();
        project
            .set("HOME", &home)
            .set("RUNNER_TEMP", home.join("runner"));
        project.set("RELEASE", format!("file://{}", release.display()));
        for name in [
            "GITHUB_ENV",
            "GITHUB_OUTPUT",
            "GITHUB_PATH",
            "GITHUB_STEP_SUMMARY",
        ] {
            project.set(name, home.join(name));
        }
        Self(project)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.home.path().join(name)
    }

    fn outputs(&self) -> String {
        fs::read_to_string(self.file("GITHUB_OUTPUT")).unwrap_or_default()
    }

    fn script(&self, step: &str) -> Command {
        self.0
            .command(concat!(env!("CARGO_MANIFEST_DIR"), "/action.sh"), step)
    }

    /// Runs a step, and gives later steps what it has exported.
    fn step(&mut self, step: &str) -> String {
        let [variables, directories] = ["GITHUB_ENV", "GITHUB_PATH"].map(|name| self.file(name));
        fs::write(&variables, "").unwrap();
        fs::write(&directories, "").unwrap();
        let output = succeed(&mut self.script(step));
        for line in fs::read_to_string(variables).unwrap().lines() {
            let (name, value) = line.split_once('=').unwrap();
            assert_ne!(name, "PATH");
            self.0.set(name, value);
        }
        for directory in fs::read_to_string(directories).unwrap().lines() {
            self.0.put_first_on_path(Path::new(directory));
        }
        text(&output.stdout)
    }

    fn run(&mut self, bundle: Option<Vec<u8>>) -> String {
        self.step("install");
        if let Some(bundle) = bundle {
            fs::write(self.file("nvcache.bundle"), bundle).unwrap();
        }
        let messages = self.step("restore");
        succeed(&mut self.0.command("make", ""));
        messages + &self.step("save")
    }
}

/// Packs the program under test as a release does.
fn release() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    let name = format!(
        "nvcache-{}-{}-linux",
        env!("CARGO_PKG_VERSION"),
        std::env::consts::ARCH
    );
    let pack = r#"install -Ds "$0" "$1/bin/nvcache"; tar -czf "$1.tar.gz" "$1"; sha256sum *.gz >SHA256SUMS"#;
    let mut shell = Command::new("sh");
    shell.args(["-ec", pack]).arg(nvcache()).arg(name);
    succeed(shell.current_dir(directory.path()));
    directory
}

#[test]
#[ignore = "needs a CUDA toolkit: run integration/test"]
fn the_second_job_hits_what_the_first_has_saved() {
    let release = release();
    let mut first = Job::new(release.path());
    assert!(first.run(Some(b"damaged".into())).contains("::warning::"));
    let compiles = first.0.stats()["calls"]["miss"].clone();
    assert_ne!(compiles, 0);

    let mut second = Job::new(release.path());
    let bundle = fs::read(first.file("nvcache.bundle")).unwrap();
    assert!(!second.run(Some(bundle)).contains("::warning::"));
    assert_eq!(second.0.stats()["calls"]["hit"], compiles);
    let summary = fs::read_to_string(second.file("GITHUB_STEP_SUMMARY")).unwrap();
    assert!(summary.contains("100%"), "{summary}");

    assert_eq!(
        (&*first.outputs(), &*second.outputs()),
        ("has-bundle=true\n", "")
    );

    let mut cancelled = Job::new(release.path());
    fs::copy(
        first.file("nvcache.bundle"),
        cancelled.file("nvcache.bundle"),
    )
    .unwrap();
    cancelled.step("install");
    let imported = cancelled.step("restore");
    cancelled.0.write("new.c", "int number;\n");
    succeed(&mut cancelled.0.command("gcc", "-c new.c"));
    cancelled.0.set("JOB_STATUS", "cancelled");
    let count = |report: &str| report.split(' ').nth(1).unwrap().parse::<u32>().unwrap();
    assert!(count(&cancelled.step("save")) > count(&imported));
    cancelled.step("clean");
    assert!(!cancelled.file("nvcache.bundle").exists());

    let sums = release.path().join("SHA256SUMS");
    fs::write(
        &sums,
        "0".repeat(64) + &fs::read_to_string(&sums).unwrap()[64..],
    )
    .unwrap();
    let third = Job::new(release.path());
    assert!(!third.script("install").output().unwrap().status.success());
    assert!(!third.file("GITHUB_PATH").exists());
}

#[test]
#[ignore = "needs a CUDA toolkit and servers: run integration/test"]
fn a_private_release_of_the_workflow_s_own_repository_is_installed_with_a_token() {
    let (release, api) = (release(), Service::start(Kind::FilesForToken));
    let url = format!("http://127.0.0.1:{}", api.port);
    let releases = api.data().join("repos/team/nvcache/releases");
    for directory in ["assets", "tags"] {
        fs::create_dir_all(releases.join(directory)).unwrap();
    }
    let mut assets = Vec::new();
    let files = fs::read_dir(release.path())
        .unwrap()
        .map(|it| it.unwrap().path());
    for (id, file) in files.filter(|it| it.is_file()).enumerate() {
        fs::copy(&file, releases.join(format!("assets/{id}"))).unwrap();
        let name = file.file_name().unwrap().display();
        let address = format!("{url}/repos/team/nvcache/releases/assets/{id}");
        assets.push(format!(
            r#"{{"url":"{address}","id":{id},"name":"{name}","size":1}}"#
        ));
    }
    let listing = format!(r#"{{"name":"latest","assets":[{}]}}"#, assets.join(","));
    fs::write(
        releases.join(concat!("tags/v", env!("CARGO_PKG_VERSION"))),
        listing,
    )
    .unwrap();

    let mut job = Job::new(release.path());
    job.0
        .set("RELEASE", "")
        .set("ACTION_REPOSITORY", "")
        .set("TOKEN", SECRET);
    job.0
        .set("GITHUB_REPOSITORY", "team/nvcache")
        .set("GITHUB_API_URL", url);
    job.step("install");
    succeed(&mut job.0.command("sh", "-c 'nvcache --version'"));

    job.0.set("RUNNER_ARCH", "X64").set("KEY", "sm_80,sm_90");
    job.step("name");
    assert_eq!(job.outputs(), "prefix=nvcache/X64/sm_80+sm_90/\n");
}
