//! This file adds to a compiler's identity the files that it reads although no `#include` names them:
//! profiles, the module mapper, and clang's precompiled headers. The key and the record then hold them.

use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::command_line::Compile;
use super::modules;
use crate::base::bypass::{Bypass, Reason};
use crate::base::fields::Label;
use crate::base::os::{concat, file_name, without_extension};
use crate::drivers::common::inquiry::Inquiry;
use crate::drivers::gcc::compiler::HostCompiler;
use crate::drivers::gcc::flags;
use crate::engine::Site;
use crate::inputs::includes;
use crate::plan::Identity;

/// The values of flags that start like this name a profile, or a directory of them.
const PROFILE_FLAGS: &[&str] = &["-fprofile-", "-fauto-profile"];
/// What clang and gcc's AutoFDO read if no flag names a file.
const DEFAULT_PROFILES: &[&str] = &["default.profdata", "fbdata.afdo"];

pub fn add(
    site: Site,
    compile: &Compile,
    identity: Identity,
    mut host: HostCompiler,
) -> Result<(Identity, HostCompiler), Bypass> {
    let extras = &compile.extras;
    let mut inquiry = Inquiry::resume(site, identity);
    let mut files = Vec::new();
    if host.is_clang {
        // clang's front program looks beside a header that it is told to include.
        let forced = flags::forced_includes(&extras.other_flags);
        files = includes::precompiled_headers(&mut inquiry.observer, &forced);
        for path in &extras.precompiled {
            files.extend(inquiry.observer.file_or_children(path));
        }
        host.precompiled = files.clone();
    }
    if extras.reads_profile {
        files.extend(possible_profiles(&mut inquiry, compile));
    }
    for path in files {
        if let Some(digest) = inquiry.observer.file(&path) {
            let name = site.view.bases.portable(&path);
            inquiry.identity.fields.content(Label::File, name, digest);
        }
    }
    if extras.allows_modules && host.is_clang {
        return Err(Reason::UntrackedInput.because("clang's modules"));
    } else if extras.allows_modules {
        modules::add_inputs(&mut inquiry, compile)?;
    }

    let mut identity = inquiry.finish();
    if let Some(headers) = &mut identity.headers {
        headers
            .forced
            .extend(flags::forced_includes(&compile.flags));
    }
    identity.details = Some(Arc::new(host.clone()));
    Ok((identity, host))
}

/// Every path at which some version of gcc or clang could look for the compile's profile.
fn possible_profiles(inquiry: &mut Inquiry, compile: &Compile) -> Vec<BString> {
    let is_about_profiles =
        |flag: &&BString| PROFILE_FLAGS.iter().any(|it| flag.starts_with_str(it));
    let flags = compile.flags.iter().filter(is_about_profiles);
    let places =
        Vec::from_iter(flags.filter_map(|flag| Some(BString::from(flag.split_once_str("=")?.1))));

    // gcc names the profile after the output, unless a flag names one.
    let stem = without_extension(compile.output.as_ref().unwrap_or(&compile.source));
    let mut names = vec![concat(&[stem, b".gcda"])];
    names.extend(places.iter().filter(|it| it.ends_with(b".gcda")).cloned());
    names.extend(DEFAULT_PROFILES.iter().map(|&name| name.into()));

    let mut paths = [&names[..], &places].concat();
    for place in &places {
        for name in &names {
            paths.push(concat(&[place, b"/", name]));
            paths.push(concat(&[place, inquiry.site.call.cwd_name(), b"/", name]));
        }
        // gcc may fold a whole path into one name.
        let ends_with_a_name =
            |path: &BString| names.iter().any(|name| path.ends_with(file_name(name)));
        paths.extend(
            inquiry
                .observer
                .children(place)
                .into_iter()
                .filter(ends_with_a_name),
        );
    }
    paths
}
