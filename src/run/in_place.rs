//! This file brings the outputs of a tool that writes in place into its workspace, where they are collected
//! like any others.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::layout::Layout;
use crate::base::bypass::{Bypass, Reason};
use crate::base::os::as_path;
use crate::inputs::clocks::Clocks;
use crate::inputs::stamp::Stamp;

/// The places of the outputs, as they were before the tool ran.
pub struct Destinations {
    places: Vec<Destination>,
    moment: SystemTime,
}

struct Destination {
    path: PathBuf,
    before: Option<Stamp>,
    in_workspace: PathBuf,
}

impl Destinations {
    pub fn look_at(layout: &Layout, cwd: &Path) -> Self {
        let moment = SystemTime::now();
        let places = layout.action.command.writes.iter().map(|&file| {
            let path = cwd.join(as_path(&layout.plan.files[file].path));
            Destination {
                before: Stamp::of(&path),
                in_workspace: as_path(&layout.path(file)).into(),
                path,
            }
        });
        let places = places.collect();
        Self { places, moment }
    }

    pub fn copy_written(&self, clocks: &Clocks) -> Result<(), Bypass> {
        for Destination {
            path,
            before,
            in_workspace,
        } in &self.places
        {
            let after = Stamp::of(path);
            let is_clear = match after {
                // A write within the same tick of the clock can leave the stamp as it was.
                Some(stamp) if after == *before => clocks.is_settled(path, stamp, self.moment),
                Some(stamp) if stamp.is_file() => {
                    std::io::copy(
                        &mut fs::File::open(path)?,
                        &mut fs::File::create(in_workspace)?,
                    )?;
                    Stamp::of(path) == after
                }
                _ => after == *before,
            };
            if !is_clear {
                let detail = format!(
                    "nvcache cannot tell what the tool did to {}",
                    path.display()
                );
                return Err(Reason::SideOutput.because(detail));
            }
        }
        Ok(())
    }
}
