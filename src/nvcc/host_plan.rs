//! This file makes and adapts the plans in which gcc or clang writes more than an object: that of a
//! call which the build makes to one of them itself, and that of a call of nvcc with side files.

use bstr::BString;

use super::plan::{Arg, Kind, Plan, Stage, Tool};
use crate::base::bypass::{Bypass, Reason};
use crate::host::command_line::Compile;
use crate::host::dependencies::Dialect;
use crate::host::flags;

/// How many arguments end a host compile: `SOURCE -o OUTPUT`.
const SOURCE_AND_OUTPUT: usize = 3;

/// A plan of one stage. It has no depfile yet, since that depends on which compiler this is.
pub fn of_compile(program: &[u8], compile: &Compile) -> Result<Plan, Bypass> {
    let ending = ["-c".into(), compile.source.clone(), "-o".into()];
    let mut stage = Stage {
        tool: Tool::Host,
        program: program.into(),
        args: Vec::from_iter(compile.flags.iter().cloned().chain(ending).map(Arg::Text)),
        reads: Vec::new(),
        writes: Vec::new(),
    };
    let mut plan = Plan::default();
    let object = plan.add_output(&mut stage, &compile.output)?;
    stage.args.push(Arg::Path(BString::default(), object));
    plan.stages.push(stage);
    Ok(plan)
}

/// Has the one stage write the depfile too, if the call asks for one.
pub fn add_depfile(plan: &mut Plan, compile: &Compile, dialect: Dialect) -> Result<(), Bypass> {
    let Some(path) = compile.depfile_path() else {
        return Ok(());
    };
    let mut stage = plan.stages.remove(0);
    let depfile = plan.add_output(&mut stage, &path)?;
    plan.files[depfile].name = "object.d".into();
    plan.files[depfile].kind = Kind::HostDepfile(dialect);

    let flags = compile.flags_for_depfile(dialect == Dialect::Clang);
    let mut args: Vec<Arg> = flags.into_iter().map(Arg::Text).collect();
    args.extend([
        Arg::Text("-MF".into()),
        Arg::Path(BString::default(), depfile),
    ]);
    let before_source = stage.args.len() - SOURCE_AND_OUTPUT;
    stage.args.splice(before_source..before_source, args);
    plan.stages.push(stage);
    Ok(())
}

/// With flags such as `--coverage`, the host compile writes its object and its side files where they
/// belong, and only the stages before it are cached. This refuses the plans in which that would not
/// be exact or would gain nothing.
pub fn prepare_for_side_files(plan: &mut Plan) -> Result<(), Bypass> {
    let host_stages = plan
        .stages
        .iter()
        .filter(|stage| stage.runs_host_compiler());
    let host_flags: Vec<_> = host_stages.flat_map(Stage::texts).cloned().collect();
    let Some(flag) = host_flags.into_iter().find(flags::asks_for_side_file) else {
        return Ok(());
    };
    // A second compile could write its files although nvcc would have stopped before it.
    let mut compiles = plan.stages.iter().filter(|stage| stage.tool == Tool::Host);
    let has_device_code = compiles.next().is_some_and(|only| !only.reads.is_empty());
    if !has_device_code || compiles.next().is_some() || !plan.link.is_empty() {
        return Err(Reason::SideOutput.at(&flag));
    }

    // The compile would overwrite the depfile of each pass, or else it would be a temporary file.
    for stage in &mut plan.stages {
        if stage.tool == Tool::Preprocess {
            let texts = stage.args.iter().map(Arg::text);
            let mut is_for_depfile = flags::depfile_mask(texts).into_iter();
            stage.args.retain(|_| is_for_depfile.next() != Some(true));
        }
    }
    Ok(())
}
