//! These tests check what mistakes in the settings cost, and what the paths in them mean.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::base::os::as_bytes;

/// Loads the settings in `/work/build`. Returns them with the directory of the file.
fn load(file: &[u8], variables: &[(&str, &str)]) -> (Config, PathBuf) {
    let configs = tempfile::tempdir().unwrap();
    let directory = configs.path().join("nvcache");
    fs::create_dir(&directory).unwrap();
    fs::write(directory.join("config.toml"), file).unwrap();
    let mut env = Env::default();
    env.set("HOME", "/home/me");
    env.set("USER", "me");
    env.set("XDG_CONFIG_HOME", as_bytes(configs.path()));
    for (name, value) in variables {
        env.set(name, value);
    }
    (Config::load(&env, Path::new("/work/build")), directory)
}

fn of_file(file: &str) -> Config {
    load(file.as_bytes(), &[]).0
}

fn of_variable(name: &str, value: &str) -> Config {
    load(b"", &[(name, value)]).0
}

#[track_caller]
fn assert_changes_and_trusts_nothing(config: &Config, cause: &str) {
    let problem = &config.sources.problems[0];
    assert!(problem.contains(cause), "{problem}");
    assert!(
        problem.contains("nothing is evicted or stored"),
        "{problem}"
    );
    assert_eq!(config.max_size, Limit::Unknown);
    assert_eq!(config.trusted_keys, Some(Vec::new()));
    assert!(config.readonly && !config.uploads());
}

#[test]
fn after_a_wrong_key_or_value_entries_are_only_reused() {
    for (file, cause) in [
        ("max_size = 50", "not a size"),
        ("max_size = 1.5", "wrong type"),
        ("readonly = 'ture'", "true or false"),
        ("read_only = true", "`readonly`"),
        ("jbos = 3", "`jobs`"),
        ("quota = 200000000000", "`quota`"),
        ("[cache]\nmax_size = '200G'", "`cache`"),
        ("signing_key = 'private-0'", "keygen"),
    ] {
        let config = of_file(file);
        assert_changes_and_trusts_nothing(&config, cause);
        assert!(!config.recache, "{file}");
    }
}

#[test]
fn after_a_file_that_cannot_be_read_entries_are_not_even_reused() {
    for (file, cause) in [
        (&b"extra_env = 'A'\nidle_timeout = 30m"[..], "line 2"),
        (b"readonly: true", "line 1"),
        (b"max_size = '1G'\nmax_size = '200G'", "line 2"),
        (b"\n# caf\xe9", "line 2: it is not UTF-8"),
        (b"\xff\xfem\0a\0x\0", "not UTF-8"),
    ] {
        let (config, _) = load(file, &[("NVCACHE_MAX_SIZE", "1G")]);
        assert_changes_and_trusts_nothing(&config, cause);
        assert!(config.recache);
    }
}

#[test]
fn a_file_from_windows_is_no_mistake() {
    let config = of_file("\u{feff}max_size = '5G'\r\nextra_env = [\r\n  'A',\r\n  'B',\r\n]\r\n");
    assert_eq!(config.max_size, Limit::WithUnit(5_000_000_000));
    assert_eq!(config.extra_env, ["A", "B"]);
}

#[test]
fn a_wrong_variable_is_a_mistake() {
    let public_key = format!("public-{}", "00".repeat(32));
    for (name, value, cause) in [
        ("NVCACHE_MAX_SIZE", "50", "not a size"),
        ("NVCACHE_DIR", "$UNSET/cache", "$UNSET"),
        ("NVCACHE_REMOTE_READONLY", "ture", "true or false"),
        ("NVCACHE_MAXSIZE", "200G", "NVCACHE_MAX_SIZE"),
        ("NVCACHE_CACHE_SIZE", "200000000000", "NVCACHE_MAX_SIZE"),
        ("NVCACHE_QUOTA", "200G", "NVCACHE_MAX_SIZE"),
        ("NVCAHCE_MAX_SIZE", "200G", "NVCACHE_MAX_SIZE"),
        ("nvcache_max_size", "200G", "NVCACHE_MAX_SIZE"),
        ("NVCACHE_CACHE_DIR", "/c", "NVCACHE_DIR"),
        ("NVCACHE_READ_ONLY", "1", "NVCACHE_READONLY"),
        ("NVCACHE_SINGING_KEY", "private-0", "NVCACHE_SIGNING_KEY"),
        ("NVCACHE_PUBLIC_KEY", &public_key, "NVCACHE_TRUSTED_KEYS"),
    ] {
        assert_changes_and_trusts_nothing(&of_variable(name, value), cause);
    }
}

#[test]
fn the_variables_of_scripts_and_other_programs_are_no_mistakes() {
    for name in [
        "NVCACHE_BIN",
        "NVCACHE_RUN_ID",
        "NVCACHE_TRIED",
        "NVCC_LOG",
        "CCACHE_DIR",
    ] {
        assert_eq!(of_variable(name, "1").sources.problems, [""; 0]);
    }
    let (copied, _) = load(b"", &[("NVCACHE_QUOTA", "5G"), ("NVCACHE_MAX_SIZE", "5G")]);
    assert_eq!(copied.sources.problems, [""; 0]);
}

#[test]
fn a_store_far_above_an_unstated_limit_puts_it_in_doubt() {
    const GB: u64 = 1_000_000_000;
    assert_eq!(of_file("").max_size.to_enforce(21 * GB), Some(20 * GB));
    assert_eq!(of_file("").max_size.to_enforce(150 * GB), None);
    assert_eq!(Limit::BareNumber(5000).to_enforce(20_000), Some(5000));
    assert_eq!(Limit::BareNumber(5000).to_enforce(GB), None);
    assert_eq!(Limit::WithUnit(5000).to_enforce(GB), Some(5000));
}

#[test]
fn a_list_of_trusted_keys_that_is_set_but_empty_trusts_nobody() {
    let nobody = Some(Vec::new());
    for value in ["", ",", " ", " ,\n", "\t"] {
        let config = of_variable("NVCACHE_TRUSTED_KEYS", value);
        assert_eq!(config.trusted_keys, nobody, "{value:?}");
    }
    for value in ["[]", "''", "['']", "[' ', ',']", "[[]]", "{}", "false"] {
        let config = of_file(&format!("trusted_keys = {value}"));
        assert_eq!(config.trusted_keys, nobody, "{value}");
    }
    let listed = format!("trusted_keys = 'public-{}'", "00".repeat(32));
    assert_eq!(of_file(&listed).trusted_keys, Some(vec![[0; 32]]));
    let (overridden, _) = load(listed.as_bytes(), &[("NVCACHE_TRUSTED_KEYS", "")]);
    assert_eq!(overridden.trusted_keys, nobody);
    assert_eq!(of_file("").trusted_keys, None);
}

#[test]
fn paths_mean_what_they_do_in_a_shell() {
    for (typed, meant) in [
        ("~", "/home/me"),
        ("~/c", "/home/me/c"),
        ("$HOME/c", "/home/me/c"),
        ("${HOME}/c-$USER/$$", "/home/me/c-me/$"),
    ] {
        assert_eq!(of_variable("NVCACHE_DIR", typed).dir, Path::new(meant));
        let keys = ["dir", "log", "delegate", "basedirs", "tls_ca"];
        let config = of_file(&keys.map(|key| format!("{key} = '{typed}'\n")).concat());
        for key in keys {
            assert_eq!(config.sources.get(key).0, meant, "{key}");
        }
    }
    assert_eq!(of_file("dir = '/s/$USER'").dir, Path::new("/s/me"));
    assert_eq!(of_variable("NVCACHE_DIR", "/a$b").dir, Path::new("/a$b"));
    let bases = of_variable("NVCACHE_BASEDIRS", "..:auto:.").basedirs;
    assert_eq!(bases, ["/work", "auto", "/work/build"]);
    let (config, directory) = load(b"dir = 'c'\ndelegate = 'sccache'", &[]);
    assert_eq!(config.dir, directory.join("c"));
    assert_eq!(config.delegate.unwrap(), "sccache");
}

#[test]
fn a_path_that_cannot_be_read_gives_its_cause() {
    for (file, cause) in [
        ("log = '$NOWHERE/log'", "$NOWHERE is not set"),
        ("dir = '~no-such-user/c'", "~no-such-user"),
        ("remote = 'file://~/c'", "file:///mnt/cache"),
        ("remote = 'file://shared/c'", "file:///mnt/cache"),
    ] {
        assert!(of_file(file).sources.problems[0].contains(cause), "{file}");
    }
}

#[test]
fn an_unknown_option_in_a_url_gives_a_warning_that_hides_it() {
    for (url, hint) in [
        ("s3://b?region=x&endpiont=secret", "only endpoint, region"),
        ("rediss://host?secret", "only expire, cluster"),
        ("https://host/cache?token=secret", "takes none"),
    ] {
        let config = of_variable("NVCACHE_REMOTE", url);
        let problem = &config.sources.problems[0];
        assert!(problem.contains(hint), "{problem}");
        assert!(!problem.contains("secret"), "{problem}");
        assert!(config.remote.is_none());
    }
    for url in ["S3://b?endpoint=http://h:1&anonymous&", "http://host?"] {
        assert_eq!(of_variable("NVCACHE_REMOTE", url).sources.problems, [""; 0]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn one_slip_in_the_key_or_syntax_never_brings_back_the_default(at in 0..16usize, byte: u8) {
        let mut file = b"max_size='200GB'".to_vec();
        prop_assume!(byte != b'#');
        file[at] = byte;
        prop_assert!(!matches!(load(&file, &[]).0.max_size, Limit::Default(_)));
    }
}
