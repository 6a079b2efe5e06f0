//! The host compiler's preprocessor. It always runs, because every later key is made from its text.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::context::Context;
use crate::base::bypass::{Bypass, Reason};
use crate::engine::action::Action;
use crate::engine::artifact::is_intermediate;
use crate::engine::outcome::{Evidence, Pass};
use crate::host::{markers, text};
use crate::inputs::bases::prefix_maps::Target;

pub fn action(context: Context) -> Action {
    Action {
        leading_args: context.call.bases.prefix_maps(Target::Macro),
        ..context.action(Vec::new())
    }
}

/// Refuses a text whose first line marker does not name the source. Some flag or variable has then
/// changed what the preprocessor prints, and the text does not say which files were read.
pub fn check_shows_source(context: Context, text: &[u8]) -> Result<(), Bypass> {
    let first = markers::all(text).next().map(|marker| marker.name);
    let is_source = |name: &[u8]| match context.stage().source() {
        Some(source) => markers::unescape(&context.call.bases.local(name)) == *source,
        None => is_intermediate(name),
    };
    if !first.is_some_and(is_source) {
        let detail = "the preprocessed text has no line marker for its source";
        return Err(Reason::UnsupportedOption.because(detail));
    }
    Ok(())
}

/// What a preprocessed text shows of the things that it depends on.
///
/// The preprocessor ran at some time within `seconds`, which count from 1970.
pub fn evidence(context: Context, text: &[u8], seconds: RangeInclusive<u64>) -> Evidence {
    let bases = &context.call.bases;
    let entered = markers::entered(text).map(|marker| marker.name);
    let names: BTreeSet<&[u8]> = entered.filter(|name| !is_intermediate(name)).collect();
    let local_path = |name: &&[u8]| markers::unescape(&bases.local(name));
    let pass = Pass {
        stage: context.index,
        read: names.iter().map(local_path).collect(),
        included_names: BTreeSet::new(),
    };
    // A name with an escape in it would not be recognised as lying under a base.
    let may_hide_base = !bases.is_empty() && names.iter().any(|name| name.contains(&b'\\'));
    let reads_clock = text::has_clock_reading(text, seconds);
    Evidence {
        passes: vec![pass],
        names_checkout: may_hide_base || bases.is_named_in(text),
        why_no_record: reads_clock
            .then(|| "the source uses __DATE__, __TIME__ or __TIMESTAMP__".into()),
        ..Evidence::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::testing::Example;
    use crate::nvcc::plan::Tool;

    #[test]
    fn the_evidence_names_local_files_and_no_intermediates() {
        let example = Example::new(&[("NVCACHE_BASEDIRS", "/src")]);
        let text = b"# 0 \"<nvcache-scratch>/a.cpp\"\n# 1 \"<nvcache-base-0>/a.h\" 1\nint x;\n";
        let evidence = evidence(example.call().at(Tool::Preprocess), text, 0..=1);
        assert_eq!(evidence.passes[0].read, ["/src/a.h".into()].into());
        assert!(!evidence.names_checkout && evidence.why_no_record.is_none());
    }

    #[test]
    fn a_date_or_a_path_in_the_code_limits_the_record() {
        let example = Example::new(&[("NVCACHE_BASEDIRS", "/src")]);
        let call = example.call();
        let of = |text: &str| evidence(call.at(Tool::Preprocess), text.as_bytes(), 0..=1);
        assert!(of("s = \"Jan  5 2027\";").why_no_record.is_some());
        assert!(of("s = \"/src/data\";").names_checkout);
    }
}
