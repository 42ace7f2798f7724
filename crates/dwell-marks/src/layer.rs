use dwell_wire::marks::{BEGIN, END};
use tracing::{Subscriber, span};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::connection::{is_recorded, send};

/// Makes a phase of each span, from when a thread enters it until that thread exits it.
///
/// An async task's span is entered for each poll, so each poll is one occurrence of the phase.
///
/// ```
/// use tracing_subscriber::prelude::*;
///
/// tracing::subscriber::with_default(tracing_subscriber::registry().with(dwell_marks::PhaseLayer::new()), || {
///     let _entered = tracing::info_span!("request").entered();
/// });
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PhaseLayer;

impl PhaseLayer {
    /// A layer for all spans. `Layer::with_filter` narrows it.
    pub fn new() -> Self {
        Self
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for PhaseLayer {
    fn on_enter(&self, id: &span::Id, context: Context<'_, S>) {
        if is_recorded() {
            send(BEGIN, None, context.metadata(id).map_or("[span]", |span| span.name()));
        }
    }

    fn on_exit(&self, _: &span::Id, _: Context<'_, S>) {
        send(END, None, "");
    }
}
