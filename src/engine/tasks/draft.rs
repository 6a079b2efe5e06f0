//! A front end's action, which gets its key once it has the module id.

use std::collections::BTreeSet;

use bstr::BString;

use crate::base::digest::Digest;
use crate::engine::action::{Action, Key, LineNumbers};
use crate::engine::artifact::Artifact;
use crate::engine::shortcuts::line_numbers;
use crate::engine::stages::{Context, front_end};
use crate::nvcc::plan::{FileId, Kind};

pub struct Draft<'a> {
    pub context: Context<'a>,
    pub action: Action,
    pub line_numbers: LineNumbers,
    /// The files whose lines are in the key in any case, because their code can ask for them.
    pub asking_files: BTreeSet<BString>,
}

impl Draft<'_> {
    pub fn key(&self, action: &Action) -> Key {
        let mut key = front_end::key(self.context, action, self.line_numbers);
        if !self.asking_files.is_empty() {
            line_numbers::add_asking_files(&mut key, &self.asking_files);
            // Earlier releases stored the results for such a text with all its line numbers.
            let action = &front_end::with_paths(self.context, action.clone(), LineNumbers::InKey);
            let whole = front_end::key(self.context, action, LineNumbers::InKey);
            key.alternatives.push(whole.fields.key(action.name));
            key.alternatives.extend(whole.alternatives);
        }
        key
    }

    pub fn keyed(&self, action: Action) -> Action {
        let key = self.key(&action);
        action.with_key(key)
    }

    pub fn with_id(&self, id_file: FileId, id: &[u8]) -> Action {
        let mut action = self.action.clone();
        action.inputs.push((id_file, Artifact::new(id)));
        self.keyed(action)
    }

    /// A key of all that the action's own key holds, but for the text and the module id. Every
    /// version of a source has the same.
    pub fn key_of_all_versions(&self, action: &Action) -> Digest {
        let mut action = action.clone();
        let is_text = |file: FileId| self.context.plan.files[file].kind == Kind::Preprocessed;
        action.inputs.retain(|(file, _)| is_text(*file));
        for (_, text) in &mut action.inputs {
            *text = Artifact::new("");
        }
        let key = front_end::key(self.context, &action, self.line_numbers);
        key.fields.key("baseline")
    }
}
