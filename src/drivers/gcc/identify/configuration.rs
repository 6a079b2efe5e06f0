//! This file reads gcc's spec files and clang's configuration files, as far as it must to tell whether they
//! give the same flags each time. If they do, a hit need not ask the compiler.

use std::path::Path;

use bstr::{BString, ByteSlice};

use super::self_report::SelfReport;
use crate::drivers::gcc::flags;
use crate::inputs::read_regular_file;

/// With these, a spec depends on a variable or on a file that the self-report does not name.
const VARYING_SPECS: &[&str] = &["%:getenv", "%:if-exists", "%:find-file"];

#[derive(Default, PartialEq, Debug)]
pub struct Configured {
    pub may_vary: bool,
    /// The names of the further spec files that gcc looks for. It need not find them.
    pub included: Vec<BString>,
}

pub fn read(cwd: &Path, report: &SelfReport) -> Configured {
    let mut configured = Configured::default();
    for path in &report.configuration_files {
        match read_regular_file(cwd, path) {
            Ok(text) => configured.add(&text, report.is_clang),
            Err(_) => configured.may_vary = true,
        }
    }
    configured
}

impl Configured {
    fn add(&mut self, text: &[u8], is_clang: bool) {
        let mut words = text.split(|byte| byte.is_ascii_whitespace() || b":{}\"'".contains(byte));
        self.may_vary |= words.any(|word| flags::targets_this_cpu(&word.into()));
        if is_clang {
            // clang does not report a file that another one includes.
            self.may_vary |= text.contains(&b'@') || text.contains_str("--config");
            return;
        }
        self.may_vary |= VARYING_SPECS.iter().any(|spec| text.contains_str(spec));
        for line in text
            .lines()
            .filter(|line| line.trim_ascii_start().starts_with(b"%include"))
        {
            match line
                .split_once_str("<")
                .and_then(|(_, rest)| rest.split_once_str(">"))
            {
                Some((name, _)) if !name.contains(&b'/') => self.included.push(name.into()),
                _ => self.may_vary = true,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(text: &str, is_clang: bool) -> Configured {
        let mut configured = Configured::default();
        configured.add(text.as_bytes(), is_clang);
        configured
    }

    #[test]
    fn only_fixed_flags_are_steady() {
        let specs = of(
            "*cc1_cpu:\n%{march=native:%>march=native}\n\n%include_noerr <conda.specs>\n",
            false,
        );
        assert!(!specs.may_vary && specs.included == ["conda.specs"]);
        assert!(!of("--sysroot=<CFGDIR>/../sysroot\n", true).may_vary);
        for text in [
            "%{!march=*:-march=native}",
            "%:getenv(TOP /x)",
            "%include </etc/x>",
        ] {
            assert!(of(text, false).may_vary, "{text}");
        }
        assert!(of("@more.cfg", true).may_vary && of("-mcpu=native", true).may_vary);
    }
}
