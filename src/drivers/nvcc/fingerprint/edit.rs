//! This file guesses, from two preprocessed texts, what kind of edit lies between them. The guess
//! only says whether a probe is likely to pay, so it may be wrong.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bstr::{BString, ByteSlice};

use super::device_source::DeviceSource;
use crate::cpp::lexer::{self, Line};
use crate::cpp::markers;

/// What `__global__` and `__device__` become in preprocessed text.
pub const KERNEL_ATTRIBUTE: &str = "((global))";
pub const DEVICE_ATTRIBUTE: &str = "((device))";

/// No function is longer than this.
const MAX_LOOK_BACK_LINES: usize = 4000;

/// The lines of each file that the device code was made from.
pub type UsedLines = BTreeMap<BString, BTreeSet<u64>>;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Edit {
    /// A kernel or a device function has changed that the source uses.
    UsedDeviceCode,
    /// All changes are in the source itself, and outside its device code.
    HostCodeInSource,
    /// As a rule a header has changed. Most sources use little of what a header holds.
    Other,
}

pub fn used_lines(device_source: &DeviceSource) -> UsedLines {
    let mut used: BTreeMap<&[u8], BTreeSet<u64>> = BTreeMap::new();
    for line in &device_source.bodies {
        used.entry(line.position.file)
            .or_default()
            .insert(line.position.line);
    }
    used.into_iter()
        .map(|(file, lines)| (file.into(), lines))
        .collect()
}

/// `used` is what the old text's device code was made from. If it is empty, because that is not
/// known, all device code of the source itself counts as used.
pub fn between(old: &[u8], new: &[u8], used: &UsedLines) -> Edit {
    let source = markers::source_name(new);
    let is_used = |line: &Line| match used.get(line.position.file.as_bstr()) {
        Some(numbers) => numbers.contains(&line.position.line),
        None => used.is_empty() && line.position.file == source,
    };
    let [old, new] = [old, new].map(by_file);
    let mut is_host_code_in_source = old.len() == new.len();
    for (file, old) in &old {
        let new = new.get(file).map_or(&[][..], |lines| lines);
        let is_same = |(old, new): &(&Line, &Line)| old.text == new.text;
        let start = old.iter().zip(new).take_while(is_same).count();
        if start == old.len() && start == new.len() {
            continue;
        }
        let from_the_end = old[start..].iter().rev().zip(new[start..].iter().rev());
        let same_at_end = from_the_end.take_while(is_same).count();
        let first_changed = old.get(start).map_or(&b""[..], |line| line.text);
        let only_adds = start + same_at_end == old.len();
        let adds_before_function = only_adds && has_device_attribute(first_changed);
        // A line of the same function shows whether that is used, even if the edit only adds lines.
        if let Some(function) = old.get(..=start).and_then(device_function_at_end)
            && function.iter().any(is_used)
            && !adds_before_function
        {
            return Edit::UsedDeviceCode;
        }
        let mut changed = [&old[..], new]
            .into_iter()
            .flat_map(|lines| &lines[start..lines.len() - same_at_end]);
        is_host_code_in_source &=
            *file == source && !changed.any(|line| has_device_attribute(line.text));
    }
    if is_host_code_in_source {
        Edit::HostCodeInSource
    } else {
        Edit::Other
    }
}

fn by_file(text: &[u8]) -> HashMap<&[u8], Vec<Line<'_>>> {
    let mut files: HashMap<_, Vec<_>> = HashMap::new();
    for line in lexer::code_lines(text) {
        files.entry(line.position.file).or_default().push(line);
    }
    files
}

fn has_device_attribute(line: &[u8]) -> bool {
    line.contains_str(KERNEL_ATTRIBUTE) || line.contains_str(DEVICE_ATTRIBUTE)
}

/// The lines of the device function that the last line belongs to, as far as they go.
fn device_function_at_end<'a>(lines: &'a [Line<'a>]) -> Option<&'a [Line<'a>]> {
    let lines = &lines[lines.len().saturating_sub(MAX_LOOK_BACK_LINES)..];
    let heading = lines
        .iter()
        .rposition(|line| has_device_attribute(line.text))?;
    let function = &lines[heading..];
    let mut open_braces = 0;
    for &byte in function[..function.len() - 1]
        .iter()
        .flat_map(|line| line.text)
    {
        match byte {
            b'{' => open_braces += 1,
            b'}' if open_braces > 1 => open_braces -= 1,
            b'}' => return None,
            b';' if open_braces == 0 => return None,
            _ => {}
        }
    }
    Some(function)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const TEXT: &str = "# 1 \"a.cu\"\n# 1 \"a.h\" 1
int header = 0;
__attribute__((device)) int called() { return 3; }
__attribute__((device)) int uncalled() { return 4; }
# 2 \"a.cu\" 2
__attribute__((global)) void k(int* p) {
  if (p) { f(); }
  *p = 1;
}
int host() { return 2; }
";

    #[test]
    fn edits_are_told_apart_by_where_they_start() {
        let used = UsedLines::from([
            ("a.h".into(), [2].into()),
            ("a.cu".into(), [2, 3, 4].into()),
        ]);
        for (old, new, expected) in [
            ("= 0", "= 7", Edit::Other),
            ("= 0;", "= 0;\nint added;", Edit::Other),
            ("return 3", "return 7", Edit::UsedDeviceCode),
            ("return 4", "return 7", Edit::Other),
            ("= 1", "= 7", Edit::UsedDeviceCode),
            ("= 1;", "= 1;\ng();", Edit::UsedDeviceCode),
            ("return 2", "return 7", Edit::HostCodeInSource),
            ("int host", "__attribute__((device)) int host", Edit::Other),
        ] {
            let edited = TEXT.replace(old, new);
            assert_eq!(
                between(TEXT.as_bytes(), edited.as_bytes(), &used),
                expected,
                "{new}"
            );
        }
    }

    #[test]
    fn without_a_list_only_the_sources_own_device_code_counts_as_used() {
        let after = |old| {
            let edited = TEXT.replace(old, "");
            between(TEXT.as_bytes(), edited.as_bytes(), &UsedLines::new())
        };
        assert_eq!(after("= 1"), Edit::UsedDeviceCode);
        assert_eq!(after("return 3"), Edit::Other);
    }

    proptest! {
        #[test]
        fn only_a_change_is_an_edit_of_device_code(
            texts in prop::array::uniform2(
                prop::collection::vec(r#"# 1 "[ab]"|\(\(device\)\) f\(\) \{?|\}|x;"#, 0..8),
            ),
        ) {
            let [old, new] = texts.map(|lines| lines.join("\n") + "\n");
            let edit = between(old.as_bytes(), new.as_bytes(), &UsedLines::new());
            prop_assert!(edit != Edit::UsedDeviceCode || old != new);
        }
    }
}
