//! This file holds the tracing subscriber, which sends each line to the log of its span.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Once;
use std::time::SystemTime;

use tracing::span::{Attributes, Id};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Span};
use tracing_subscriber::Registry;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::{DefaultFields, FormatFields, Writer};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::file;

/// A longer line is cut, so that no single line can fill a log.
const MAX_LINE_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Log {
    /// The most detailed level that is written.
    pub level: Level,
    /// Without a file, the lines go to standard error.
    pub file: Option<PathBuf>,
}

/// This is attached to a span that has a log, and to each span inside it.
#[derive(Clone)]
struct SpanLog {
    log: Log,
    /// What stands before each message, such as `call 5f0c2a91d3 > stage tool="cicc"`.
    heading: String,
}

/// Returns a span whose lines go to `log`, as do those of the spans inside it.
pub fn root_span(log: Log, heading: String) -> Span {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let _ = tracing::subscriber::set_global_default(Registry::default().with(SpanLogs));
        // tracing remembers for each line whether any subscriber wants it, and another thread may
        // just have found that none does.
        tracing::callsite::rebuild_interest_cache();
    });
    let span = tracing::error_span!(parent: None, "root");
    with_data_of(&span, |data| {
        data.extensions_mut().insert(SpanLog { log, heading });
    });
    span
}

pub fn current_span_has_log() -> bool {
    with_data_of(&Span::current(), log_of).flatten().is_some()
}

/// Runs `action` on what the subscriber stores for `span`. Returns `None` for a disabled span.
fn with_data_of<T>(span: &Span, action: impl FnOnce(SpanRef<Registry>) -> T) -> Option<T> {
    span.with_subscriber(|(id, dispatch)| {
        let data = dispatch.downcast_ref::<Registry>()?.span(id)?;
        Some(action(data))
    })?
}

fn log_of(span: SpanRef<Registry>) -> Option<SpanLog> {
    span.extensions().get::<SpanLog>().cloned()
}

/// Other crates log their requests, credentials included, so only nvcache's own lines are taken.
fn is_ours(metadata: &Metadata) -> bool {
    metadata.target().split("::").next() == Some("nvcache")
}

fn format_fields(fields: impl RecordFields) -> String {
    let mut text = String::new();
    let _ = DefaultFields::new().format_fields(Writer::new(&mut text), fields);
    text
}

struct SpanLogs;

impl Layer<Registry> for SpanLogs {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if is_ours(metadata) {
            Interest::sometimes()
        } else {
            Interest::never()
        }
    }

    fn enabled(&self, metadata: &Metadata, context: Context<Registry>) -> bool {
        if !is_ours(metadata) {
            return false;
        }
        // A span of any level may be what carries the call's log to another thread.
        if metadata.is_span() {
            return true;
        }
        context.lookup_current().is_some_and(|span| {
            let extensions = span.extensions();
            let span_log = extensions.get::<SpanLog>();
            span_log.is_some_and(|span_log| *metadata.level() <= span_log.log.level)
        })
    }

    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<Registry>) {
        let Some(span) = context.span(id) else {
            return;
        };
        let Some(mut span_log) = span.parent().and_then(log_of) else {
            return;
        };
        let title = format!("{} {}", span.name(), format_fields(attributes));
        span_log.heading = format!("{} > {}", span_log.heading, title.trim_end());
        span.extensions_mut().insert(span_log);
    }

    fn on_event(&self, event: &Event, context: Context<Registry>) {
        let Some(span_log) = context.event_span(event).and_then(log_of) else {
            return;
        };
        let time = humantime::format_rfc3339_micros(SystemTime::now());
        let level = event.metadata().level();
        let message = format_fields(event);
        let line = format!("{time} {level:<5} {}: {message}", span_log.heading);
        // The further lines of a message are indented, so that they do not pass for new ones.
        let mut line = line.trim_end().replace('\n', "\n    ");
        line.truncate(line.floor_char_boundary(MAX_LINE_BYTES));
        line.push('\n');
        // A log that cannot be written must not disturb the build, so the line is then lost.
        let _ = match &span_log.log.file {
            Some(path) => file::append(path, line.as_bytes(), file::MAX_BYTES),
            None => io::stderr().write_all(line.as_bytes()),
        };
    }
}
