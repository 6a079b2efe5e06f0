//! `line-numbers`: a front end or a host compile is reused although its code has moved to other
//! lines, as it does when a comment is added.
//!
//! This is sound because a line number has only three ways into a result.
//!
//! 1. A flag asks for positions, or the code asks for its own. Both can be seen before the run, and
//!    the line numbers then stay in the key: all of them, or those of the files whose code can ask.
//! 2. A message gives a position. That is seen after the run, and the entry is marked. A message
//!    about a file that has not changed, and whose code stands on the same lines of the preprocessed
//!    text as before, cannot move. So the entry depends on that file and that layout instead.
//! 3. A front end copies line markers into the source that it writes for the host compiler. A reused
//!    one has stale markers, so the host compile must then not depend on those lines, and no message
//!    may name one. Where it is known to need them, as under `-g`, cicc's stub is kept only if the
//!    code up to the lines that it marks has not changed. Otherwise a probe makes a new one. Where
//!    that turns out only later, the stages run again in the same way.

pub mod choice;
pub mod host_compile;
mod rule;
pub mod stub;
mod temporary;

pub use rule::{LineNumbers, Rule, SHORTCUT};
