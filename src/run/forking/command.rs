//! This file puts stand-ins in place of the names that differ between the runs which are to share a
//! process: the paths of the action's files, and the name of its source.

use bstr::{BString, ByteSlice};

use crate::base::os::{concat, file_name};
use crate::plan::{Action, Arg, Decision, FileId, Plan};
use crate::run::kept::protocol::{
    OWN_DIRECTORY, STAND_IN_LETTERS, STAND_IN_SIGN, STAND_IN_SLASHES,
};
use crate::run::layout::Layout;

const LONGEST_EXTENSION: usize = 12;

/// An action's command line with stand-ins.
pub struct Command {
    pub argv: Vec<BString>,
    /// The stand-in of each input's path, with the text's first.
    pub inputs: Vec<BString>,
    /// The argument that each stand-in takes the place of.
    replaced: Vec<Arg>,
}

impl Command {
    /// `source_names` are the plain arguments that get a stand-in too.
    pub fn new(
        plan: &Plan,
        action: &Action,
        text: FileId,
        source_names: &[BString],
    ) -> Decision<Self> {
        let mut command = Self {
            argv: [
                std::slice::from_ref(&action.command.program),
                &action.leading_args[..],
            ]
            .concat(),
            inputs: Vec::new(),
            replaced: Vec::new(),
        };
        let others = action.command.reads.iter().filter(|&&file| file != text);
        for &file in [&text].into_iter().chain(others) {
            let stand_in = command.stand_in_for(plan, &Arg::Path(BString::default(), file))?;
            command.inputs.push(stand_in);
        }
        for arg in &action.command.args {
            let word = match arg {
                Arg::Text(text) if !source_names.contains(text) => text.clone(),
                _ => command.stand_in_for(plan, arg)?,
            };
            command.argv.push(word);
        }
        Ok(command)
    }

    /// Equal arguments get the same stand-in, so the tool finds them equal too.
    pub fn stand_in_for(&mut self, plan: &Plan, arg: &Arg) -> Decision<BString> {
        let name = match arg {
            Arg::Path(prefix, _) if !prefix.is_empty() => {
                return Err(format!("a path is joined to the flag {prefix}"));
            }
            Arg::Path(_, file) | Arg::Name(file) => &plan.files[*file].name,
            Arg::Text(name) | Arg::Source(name) => name,
        };
        let known = self.replaced.iter().position(|known| known == arg);
        let index = known.unwrap_or_else(|| {
            self.replaced.push(arg.clone());
            self.replaced.len() - 1
        });
        let letter = STAND_IN_LETTERS.get(index);
        Ok(concat(&[
            OWN_DIRECTORY.as_bytes(),
            &[b'/'; STAND_IN_SLASHES],
            STAND_IN_SIGN.as_bytes(),
            &[*letter.ok_or("the command names too many files")?],
            extension(name),
        ]))
    }

    /// The name that each stand-in has in the workspace of one run.
    pub fn true_names(&self, layout: &Layout) -> Decision<Vec<Vec<u8>>> {
        let names = Vec::from_iter(self.replaced.iter().map(|arg| layout.word(arg).into()));
        if names
            .iter()
            .any(|name: &Vec<u8>| name.len() >= STAND_IN_SLASHES)
        {
            return Err("a path is too long".into());
        }
        Ok(names)
    }
}

/// A tool may tell a file's kind from this before it reads its text.
fn extension(path: &[u8]) -> &[u8] {
    let name = file_name(path).as_bytes();
    let extension = name.rfind_byte(b'.').map_or(&[][..], |dot| &name[dot..]);
    let is_plain = extension.iter().skip(1).all(u8::is_ascii_alphanumeric);
    if is_plain && extension.len() <= LONGEST_EXTENSION {
        extension
    } else {
        &[]
    }
}
