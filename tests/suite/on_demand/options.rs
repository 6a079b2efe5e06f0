//! This test tries every option in `nvcc --help`, on a miss and on a hit.

use crate::support::*;

/// A value for each kind that the help names.
const VALUES: &[(&str, &str)] = &[
    ("<number>", "2"),
    ("<limit>", "500"),
    ("<amount>", "32"),
    ("<level>", "0"),
    ("<error-number>", "177"),
    ("<def>", "GAIN"),
    ("<directory>", "sub"),
    ("<path>", "sub"),
    ("<file>", "sub/empty"),
    ("<file name>", "sub/new"),
    ("<options>", "-O1"),
    ("<kind>", "all-warnings"),
    ("<code>", "sm_80"),
    ("entry", "_Z7amplifyPf"),
];

fn options() -> Vec<String> {
    let help = text(&succeed(std::process::Command::new(nvcc()).arg("--help")).stdout);
    let spellings = |line: &str| -> Vec<String> {
        let (name, rest) = line.split_once(' ').unwrap_or((line, ""));
        let values: Vec<&str> = match rest.trim_start().chars().next() {
            Some('{' | '[') => rest[1..]
                .split(['}', ']'])
                .next()
                .unwrap()
                .split(['|', ','])
                .collect(),
            Some('(' | '-') | None => return vec![name.into()],
            _ => vec![
                VALUES
                    .iter()
                    .find(|(kind, _)| rest.starts_with(kind))
                    .map_or("1", |(_, value)| value),
            ],
        };
        values
            .into_iter()
            .map(|value| format!("{name}={value}"))
            .collect()
    };
    help.lines()
        .filter(|line| line.starts_with("--"))
        .flat_map(spellings)
        .collect()
}

fn check(option: &str) {
    let project = Project::new(&format!("{KERNEL}{WARNING}"));
    project.write("sub/empty", "");
    // An option that is a mode of its own conflicts with `-c`.
    let args = [
        format!("{option} -arch=compute_80 -c a.cu"),
        format!("{option} -arch=sm_80 a.cu"),
    ];
    let succeeds = |args: &&String| {
        project
            .command(nvcc(), format!("--dryrun {args}"))
            .output()
            .unwrap()
            .status
            .success()
    };
    let args = args.iter().find(succeeds).unwrap_or(&args[0]);
    let [first, second] = [(); 2].map(|()| project.plain(args));
    // What nvcc itself does not repeat cannot be compared.
    let steady = |mut facts: oracle::Observation| {
        facts.retain(|name, _| first.get(name) == second.get(name));
        facts
    };
    for _ in 0..2 {
        oracle::assert_same(
            &steady(first.clone()),
            &steady(project.observe(&mut project.launcher(args))),
            args,
        );
    }
    let call = project.last_call();
    println!(
        "{option}: {} {}",
        call["outcome"],
        call["bypass_reason"].as_str().unwrap_or_default()
    );
}

#[test]
#[ignore = "compiles some 700 times: run integration/test options"]
fn every_option_gives_nvccs_result() {
    let options = options();
    let cpus = std::thread::available_parallelism().unwrap().get();
    assert!(options.len() > 100);
    let fails = |option: &&String| std::panic::catch_unwind(|| check(option)).is_err();
    let failed: Vec<&String> = std::thread::scope(|scope| {
        let chunks = options.chunks(options.len().div_ceil(cpus));
        let workers: Vec<_> = chunks
            .map(|chunk| scope.spawn(|| chunk.iter().filter(fails).collect::<Vec<_>>()))
            .collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    });
    assert!(failed.is_empty(), "{failed:?}");
}
