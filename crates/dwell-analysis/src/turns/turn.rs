//! One turn, and how sure its length is.

use dwell_format::{Nanos, Span};

/// A reading that is within this share of a turn's length needs no mark.
const NEARLY: f64 = 0.95;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    pub(crate) span: Span,
    /// Otherwise it may be several turns.
    pub(crate) is_single: bool,
    /// Whether it began before what is known of the thread, or went on after.
    pub(crate) is_cut: bool,
    /// Its length if the unseen sleeps in it or beside it are read the other way, or zero. A server has millions of
    /// turns, and this fits in their padding.
    other_micros: u32,
}

#[derive(Default)]
pub(crate) struct Turns {
    /// In order.
    pub(crate) all: Vec<Turn>,
    /// Busy stretches of many turns, which cannot be told apart.
    pub(crate) blurred: Vec<Span>,
}

impl Turn {
    pub(super) fn new(span: Span, is_single: bool, is_cut: bool) -> Self {
        Self { span, is_single, is_cut, other_micros: 0 }
    }

    /// The `parts` as one turn. There is at least one.
    pub(super) fn joined(parts: &[Self]) -> Self {
        let span = parts[0].span.around(parts[parts.len() - 1].span);
        let sure = parts.iter().map(Self::sure_length).max().unwrap_or_default();
        let is_single = sure.share_of(span.length()) >= NEARLY;
        let mut turn = Self::new(span, is_single, parts.iter().any(|part| part.is_cut));
        turn.set_other_length(sure);
        turn
    }

    pub(super) fn set_other_length(&mut self, length: Nanos) {
        self.other_micros = u32::try_from(length.0 / 1000).unwrap_or(u32::MAX);
    }

    fn other_length(&self) -> Option<Nanos> {
        (self.other_micros > 0).then(|| Nanos::from_micros(self.other_micros.into()))
    }

    /// How far the other reading lies from its length.
    pub(crate) fn doubt(&self) -> Nanos {
        Nanos(self.other_length().map_or(0, |other| other.0.abs_diff(self.span.length().0)))
    }

    /// Its longest part, if it was joined across unseen sleeps that may have been visits.
    pub(crate) fn at_least(&self) -> Option<Nanos> {
        self.other_length().filter(|&other| other < self.span.length() && !self.is_single)
    }

    /// The whole that it is a part of, if the unseen sleeps beside it were no visits.
    pub(crate) fn at_most(&self) -> Option<Nanos> {
        self.other_length().filter(|&other| self.span.length().share_of(other) < NEARLY)
    }

    /// How long one turn in it surely was.
    pub(crate) fn sure_length(&self) -> Nanos {
        if self.is_single { self.span.length() } else { self.at_least().unwrap_or_default() }
    }
}
