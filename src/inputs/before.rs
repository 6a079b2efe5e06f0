//! This file keeps the state of the searched directories from before the preprocessor ran. Only
//! that can show that `__has_include` found a file which is gone by the time it is observed.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::clocks::Clocks;
use super::stamp::Stamp;
use crate::base::files;
use crate::base::os::is_too_long;

pub struct Before {
    /// The preprocessor started after this.
    pub moment: SystemTime,
    listings: HashMap<PathBuf, HashSet<OsString>>,
}

impl Before {
    /// Lists the given directories, because builds write to them while they compile. Any other
    /// directory is judged by its timestamps.
    pub fn take(directories: Vec<PathBuf>) -> Self {
        let mut listings = HashMap::new();
        for directory in directories {
            listings.entry(directory).or_insert_with_key(|directory| {
                files::children(directory)
                    .map(|child| child.file_name())
                    .collect()
            });
        }
        Self {
            listings,
            moment: SystemTime::now(),
        }
    }

    /// Whether a path is absent now, but is not known to have been absent then.
    pub(super) fn may_have_gone(&self, path: &Path, clocks: &Clocks) -> bool {
        let steps = path.ancestors().zip(path.ancestors().skip(1));
        for (child, parent) in steps.skip_while(|(_, parent)| is_too_long(parent)) {
            let listing = self.listings.get(parent).zip(child.file_name());
            if listing.is_some_and(|(names, name)| !names.contains(name)) {
                return false;
            }
            if let Some(stamp) = Stamp::of(parent) {
                return !clocks.is_settled(parent, stamp, self.moment) && !path.exists();
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inputs::testing::Tree;

    #[test]
    fn a_very_deep_path_is_judged_by_the_directory_that_exists() {
        let tree = Tree::new(&[("dir/old.h", "")]);
        let deep = tree.path("dir").join("a/".repeat(200_000));
        let before = Before::take(vec![tree.path("other")]);
        assert!(!before.may_have_gone(&deep, &Clocks::default()));
        tree.write("dir/new.h", "");
        assert!(before.may_have_gone(&deep, &Clocks::default()));
    }
}
