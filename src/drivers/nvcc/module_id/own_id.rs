//! This file gives each output a module id that differs from other outputs' whenever nvcc's would.
//!
//! The stages run under a *working id*, which repeats so that their results can be reused. Two
//! objects that are linked together can then have the same one, in two cases:
//!
//! - The id stands for one that ends in a process id. Each call then draws new digits.
//! - Bases have taken the source's place out of it.
//!
//! The own id is as long as the working one, and goes in as late as it can:
//!
//! | the id can clash in | it is replaced |
//! | --- | --- |
//! | a host object's names, or an output of PTX or a cubin | in each delivery, so a record will do |
//! | relocatable device code in a fatbin, which is compressed | before fatbinary, and in the object |
//! | an object that nvcache cannot change, as under `-flto` | before fatbinary and the host compile |
//! | IR | never: the call does without bases, or without the cache |
//!
//! An object with a strong definition needs new digits too. Two copies of it can meet in one process,
//! each in a shared library, and one library's registration of its kernels would then serve both.

use std::io;
use std::sync::Arc;

use bstr::{BString, ByteSlice};

use super::spelling::ends_in_process_id;
use super::working_id::{self, IdRole};
use super::{in_object, in_source};
use crate::base::bypass::Reason;
use crate::base::content::Content;
use crate::drivers::gcc::compiler::{HostCompiler, compiler_of};
use crate::drivers::gcc::tools::HOST_COMPILE;
use crate::drivers::nvcc::probe;
use crate::drivers::nvcc::tools::{self, CICC, FATBINARY, HOST_SOURCE, TILEIRAS};
use crate::engine::Task;
use crate::plan::{
    Action, Artifact, Caching, Call, Context, Evidence, FileId, Files, Form, Outcome, Stop,
};

pub const NEW_EACH_TIME: &str = "nvcc gives this source a new module id each time";
const IN_IR: &str = "nvcc gives this source a new module id each time, which cannot be changed in IR; \
                     an external definition at the top of the source avoids that";

/// The working id of the source that a stage works for.
struct WorkingId<'a> {
    generator: Context<'a>,
    text: BString,
}

impl<'a> WorkingId<'a> {
    /// `None` if the stage has none, or if it is the id that nvcc would have made.
    fn of(task: &Task<'a>, outcome: Option<&Outcome>) -> Option<Self> {
        let (generator, id_file) = generator_for(task.context)?;
        let own_output = || outcome?.file(id_file);
        let text = BString::from(task.board.file(id_file).or_else(own_output)?.bytes());
        let has_bases = !generator.call.bases.is_empty();
        let can_clash = ends_in_process_id(&text) || (has_bases && !text.is_empty());
        can_clash.then_some(Self { generator, text })
    }

    fn stands_for_process_id(&self) -> bool {
        ends_in_process_id(&self.text)
    }

    fn is_linked_on_device(&self) -> bool {
        working_id::is_linked_on_device(self.generator)
    }

    fn later_stages(&self) -> impl Iterator<Item = Context<'a>> {
        let generator = self.generator;
        let indices = generator.plan.downstream(generator.index).into_iter();
        indices.map(move |index| generator.at(index))
    }

    fn has_host_that_hides_names(&self) -> bool {
        let mut stages = self.later_stages();
        stages.any(|stage| compiler_of(stage.tool()).is_some_and(hides_names))
    }

    /// Whether the device code must have the own id too, if it holds the id at all.
    fn must_change_on_device(&self) -> bool {
        self.stands_for_process_id()
            && (self.is_linked_on_device() || self.has_host_that_hides_names())
    }

    /// Whether fatbinary has been given another id. It must have its inputs by now.
    fn has_changed_on_device(&self, task: &Task) -> bool {
        let packers = self
            .later_stages()
            .filter(|stage| stage.stage().tool == FATBINARY);
        let images = packers.flat_map(|packer| &packer.stage().reads);
        let mut contents = images.filter_map(|&file| task.board.file(file));
        self.must_change_on_device() && contents.any(|image| image.contains(&self.text))
    }

    /// cudafe++ always defines a macro with the id. Only a further mention gives names that hold it.
    fn is_used_in<'s>(&self, sources: impl Iterator<Item = &'s Arc<Artifact>>) -> bool {
        let mut mentions = sources.flat_map(|source| source.bytes().find_iter(&self.text));
        self.is_linked_on_device() || mentions.nth(1).is_some()
    }

    fn replace_everywhere(&self, artifact: &Artifact) -> io::Result<Arc<Artifact>> {
        let directory = self.generator.call.temporary_directory();
        let offsets = artifact.offsets_of(&self.text);
        Ok(artifact
            .overwritten(&offsets, &self.own(), &directory)?
            .into())
    }

    fn own(&self) -> BString {
        working_id::own(self.generator.call, &self.text)
    }
}

/// The front end that makes the id for a stage, and the file that holds the id.
fn generator_for(context: Context<'_>) -> Option<(Context<'_>, FileId)> {
    (0..=context.index).find_map(|index| {
        let generator = context.at(index);
        let IdRole::Generates(id_file) = working_id::role(generator) else {
            return None;
        };
        let later_stages = context.plan.downstream(index);
        later_stages
            .contains(&context.index)
            .then_some((generator, id_file))
    })
}

/// Whether the compiler keeps names where nvcache cannot change them, or writes the object itself.
pub fn hides_names(host: &HostCompiler) -> bool {
    host.traits.hides_paths || host.traits.writes_side_files
}

/// Puts the own id into the images that fatbinary packs, where the device code needs it.
pub fn in_device_code(task: &Task, mut fatbinary: Action) -> io::Result<Action> {
    let id = WorkingId::of(task, None);
    if let Some(id) = id.filter(|id| id.has_changed_on_device(task)) {
        for (_, image) in &mut fatbinary.inputs {
            *image = id.replace_everywhere(image)?;
        }
        fatbinary.caching = Caching::Never;
    }
    Ok(fatbinary)
}

/// The inputs of a host compile that [`hides_names`], with the own id. `None` if they need none.
pub fn in_host_sources(task: &Task) -> Result<Option<Files>, Stop> {
    let mut inputs = task.wait_for_inputs()?;
    let id = WorkingId::of(task, None).filter(WorkingId::stands_for_process_id);
    let Some(id) = id.filter(|id| id.is_used_in(inputs.iter().map(|(_, input)| input))) else {
        return Ok(None);
    };
    let own = id.own();
    for (_, input) in &mut inputs {
        let unknown = || Reason::UnknownStage.because("the module id stands in an unknown place");
        let bytes =
            in_source::with_same_length(input.bytes(), &id.text, &own).ok_or_else(unknown)?;
        *input = Artifact::with_fit(bytes, input.fit);
    }
    Ok(Some(inputs))
}

/// Checks that a finished stage's id can be replaced, and replaces it or marks it for the delivery.
pub fn settle(task: &mut Task, mut outcome: Outcome) -> Result<Outcome, Stop> {
    let context = task.context;
    check_hidden_id(task)?;
    let Some(id) = WorkingId::of(task, Some(&outcome)) else {
        return Ok(outcome);
    };
    let tool = context.stage().tool;
    if tools::is_front_end(context.stage()) {
        check_replaceable(&id, context, &outcome)?;
    }
    let has_changed_on_device =
        [FATBINARY, HOST_COMPILE].contains(&tool) && id.has_changed_on_device(task);
    if has_changed_on_device {
        outcome
            .evidence
            .merge(Evidence::against_record(NEW_EACH_TIME));
    }
    let is_delivered = |file: FileId| tool == HOST_COMPILE || context.plan.files[file].is_output;
    let Some((_, output)) = outcome
        .files
        .iter_mut()
        .find(|(file, _)| is_delivered(*file))
    else {
        return Ok(outcome);
    };
    let needs_own_id = if tool != HOST_COMPILE {
        id.must_change_on_device() && output.contains(&id.text)
    } else if has_changed_on_device {
        *output = id.replace_everywhere(output)?;
        false
    } else {
        in_object::exports_id(output.bytes(), &id.text)
    };
    outcome.placeholder = needs_own_id.then_some(id.text);
    Ok(outcome)
}

/// Puts an id of the output's own in place of the working one. `None` if the output is not understood.
pub fn in_output(call: &Call, form: Form, working: &[u8], stored: Content) -> Option<Content> {
    let directory = call.temporary_directory();
    let output = Artifact::of_content(stored, &directory).ok()?;
    let offsets = match form {
        Form::Object => in_object::places_of_id(&output, working)?,
        Form::Plain | Form::Depfile => output.offsets_of(working),
    };
    let own = working_id::own(call, working);
    let renamed = output.overwritten(&offsets, &own, &directory).ok()?;
    Some(renamed.content().clone())
}

/// Stops a call whose working id could clash in a place where it cannot be replaced.
fn check_replaceable(id: &WorkingId, front_end: Context, outcome: &Outcome) -> Result<(), Stop> {
    if id.stands_for_process_id() {
        let is_opaque = |later: Context| {
            let stage = later.stage();
            stage.tool == TILEIRAS || (stage.tool == CICC && working_id::writes_ir(stage))
        };
        if id.must_change_on_device() && id.later_stages().any(is_opaque) {
            return Err(Reason::UnsupportedOption.because(IN_IR).into());
        }
        return Ok(());
    }
    // With a seed, the id needs no external definition to tell two objects apart.
    let is_seeded = front_end
        .stage()
        .texts()
        .any(|flag| flag.contains_str("random-seed"));
    let is_source = |file: FileId| front_end.format_of(file) == HOST_SOURCE;
    let sources = outcome.files.iter().filter(|(file, _)| is_source(*file));
    let is_hidden = id.has_host_that_hides_names() && id.is_used_in(sources.map(|(_, it)| it));
    if is_hidden || (is_seeded && id.is_linked_on_device()) {
        return Err(Stop::NeedsTruePaths(
            "the module id must come from the source's true path".into(),
        ));
    }
    Ok(())
}

/// cicc does not say which id it has put into an output of IR, but the probe does.
fn check_hidden_id(task: &mut Task) -> Result<(), Stop> {
    let context = task.context;
    let IdRole::Generates(id_file) = working_id::role(context) else {
        return Ok(());
    };
    if !working_id::is_hidden(context) || !working_id::is_linked_on_device(context) {
        return Ok(());
    }
    let cicc = context.action(task.wait_for_inputs()?);
    let probed = task.try_unless(&probe::action(context, &cicc), &|| false)?;
    let id = probed.as_ref().map(|it| working_id::generated(it, id_file));
    if id.is_none_or(|id| id.is_empty() || ends_in_process_id(id)) {
        return Err(Reason::UnsupportedOption.because(IN_IR).into());
    }
    Ok(())
}
