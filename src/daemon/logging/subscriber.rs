//! This file holds the tracing subscriber, which sends each line to the log of its span.

use std::sync::Once;
use std::time::SystemTime;

use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Metadata, Span};
use tracing_subscriber::Registry;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::format::{DefaultFields, FormatFields, Writer};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

use super::destination::Log;

/// A longer line is cut, so that no single line can fill a log.
const MAX_LINE_BYTES: usize = 256 << 10;

/// This is attached to a span that has a log, and to each span inside it.
#[derive(Clone)]
struct Route {
    log: Log,
    /// What stands before each message, such as `call 5f0c2a91d3 > stage tool="cicc"`.
    heading: String,
}

/// Returns a span whose lines go to `log`, as do those of the spans inside it.
pub fn root_span(log: Log, heading: String) -> Span {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let _ = tracing::subscriber::set_global_default(Registry::default().with(Router));
        // Another thread may just have noted, for good, that nobody listens to one of its lines.
        tracing::callsite::rebuild_interest_cache();
    });
    let span = tracing::error_span!(parent: None, "root");
    with_data_of(&span, |data| {
        data.extensions_mut().insert(Route { log, heading });
    });
    span
}

pub fn current_span_has_log() -> bool {
    with_data_of(&Span::current(), route_of).flatten().is_some()
}

/// Runs `action` on what the subscriber stores for `span`. Returns `None` for a disabled span.
fn with_data_of<T>(span: &Span, action: impl FnOnce(SpanRef<Registry>) -> T) -> Option<T> {
    span.with_subscriber(|(id, dispatch)| {
        let data = dispatch.downcast_ref::<Registry>()?.span(id)?;
        Some(action(data))
    })?
}

fn route_of(span: SpanRef<Registry>) -> Option<Route> {
    span.extensions().get::<Route>().cloned()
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

struct Router;

impl Layer<Registry> for Router {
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
            let route = extensions.get::<Route>();
            route.is_some_and(|route| *metadata.level() <= route.log.level)
        })
    }

    fn on_new_span(&self, attributes: &Attributes, id: &Id, context: Context<Registry>) {
        let Some(span) = context.span(id) else {
            return;
        };
        let Some(mut route) = span.parent().and_then(route_of) else {
            return;
        };
        let title = format!("{} {}", span.name(), format_fields(attributes));
        route.heading = format!("{} > {}", route.heading, title.trim_end());
        span.extensions_mut().insert(route);
    }

    fn on_record(&self, id: &Id, values: &Record, context: Context<Registry>) {
        if let Some(span) = context.span(id)
            && let Some(mut route) = context.span(id).and_then(route_of)
        {
            route.heading = format!("{} {}", route.heading, format_fields(values));
            span.extensions_mut().replace(route);
        }
    }

    fn on_event(&self, event: &Event, context: Context<Registry>) {
        let Some(route) = context.event_span(event).and_then(route_of) else {
            return;
        };
        let time = humantime::format_rfc3339_micros(SystemTime::now());
        let level = event.metadata().level();
        let message = format_fields(event);
        let line = format!("{time} {level:<5} {}: {message}", route.heading);
        // The further lines of a message are indented, so that they do not pass for new ones.
        let mut line = line.trim_end().replace('\n', "\n    ");
        line.truncate(line.floor_char_boundary(MAX_LINE_BYTES));
        line.push('\n');
        route.log.destination.write(&line);
    }
}
