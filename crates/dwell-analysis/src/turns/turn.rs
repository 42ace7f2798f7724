//! One turn, and how sure its length is.

use dwell_format::{Nanos, Span};

use super::cores::SHORTEST;

/// A reading that is within this share of a turn's length needs no mark.
const NEARLY: f64 = 0.95;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Turn {
    pub(crate) span: Span,
    /// Otherwise it may be several turns.
    pub(crate) is_single: bool,
    /// Whether its sure length was seen to be one turn. Otherwise several of one kind in a row would look the same.
    pub(crate) is_observed: bool,
    /// Whether it began before what is known of the thread, or went on after.
    pub(crate) is_cut: bool,
    /// Its length if what was not seen of it is read the other way, or zero. A server has millions of
    /// turns, and this fits in their padding.
    other_micros: u32,
}

/// How sure a turn's length is.
#[derive(Clone, Copy, Debug)]
pub struct Certainty {
    /// Otherwise it may be several turns.
    pub is_single: bool,
    /// Otherwise it, or its longest sure part, is only inferred to be one turn.
    pub is_observed: bool,
    /// Whether it began before what is known of the thread, or went on after.
    pub is_cut: bool,
    /// The whole that it may be a part of, across unseen sleeps.
    pub at_most: Option<Nanos>,
}

#[derive(Default)]
pub(crate) struct Turns {
    /// In order.
    pub(crate) all: Vec<Turn>,
    /// Busy stretches of many turns, which cannot be told apart.
    pub(crate) blurred: Vec<Span>,
    /// What it did before its exit, unless that is a turn.
    pub(crate) shutdown: Option<Span>,
}

impl Turn {
    pub(super) fn unsure(span: Span) -> Self {
        Self { span, is_single: false, is_observed: false, is_cut: false, other_micros: 0 }
    }

    pub(super) fn inferred(span: Span) -> Self {
        Self { is_single: true, ..Self::unsure(span) }
    }

    pub(super) fn observed(span: Span) -> Self {
        Self { is_observed: true, ..Self::inferred(span) }
    }

    pub(super) fn partly_observed(span: Span, part: Nanos) -> Self {
        let turn = Self { is_observed: true, ..Self::unsure(span) }.with_other_length(part);
        if part >= SHORTEST { turn } else { Self::unsure(span) }
    }

    /// The `parts` as one turn. There is at least one.
    pub(super) fn joined(parts: &[Self]) -> Self {
        let span = parts[0].span.around(parts[parts.len() - 1].span);
        let longest = parts.iter().fold(&parts[0], |one, other| {
            std::cmp::max_by_key(one, other, |part| part.sure_length())
        });
        let is_single = longest.sure_length().share_of(span.length()) >= NEARLY;
        let is_cut = parts.iter().any(|part| part.is_cut);
        Self { span, is_single, is_cut, ..*longest }.with_other_length(longest.sure_length())
    }

    pub(super) fn with_other_length(self, length: Nanos) -> Self {
        Self { other_micros: u32::try_from(length.0 / 1000).unwrap_or(u32::MAX), ..self }
    }

    fn other_length(&self) -> Option<Nanos> {
        (self.other_micros > 0).then(|| Nanos::from_micros(self.other_micros.into()))
    }

    /// How far the other reading lies from its length.
    pub(crate) fn doubt(&self) -> Nanos {
        Nanos(self.other_length().map_or(0, |other| other.0.abs_diff(self.span.length().0)))
    }

    /// Its longest sure part, if it may be several turns.
    pub(crate) fn at_least(&self) -> Option<Nanos> {
        self.other_length().filter(|&other| other < self.span.length() && !self.is_single)
    }

    /// The whole that it is a part of, if the unseen sleeps beside it were no visits.
    pub(crate) fn at_most(&self) -> Option<Nanos> {
        self.other_length().filter(|&other| self.span.length().share_of(other) < NEARLY)
    }

    pub(crate) fn certainty(&self) -> Certainty {
        let Self { is_single, is_observed, is_cut, .. } = *self;
        Certainty { is_single, is_observed, is_cut, at_most: self.at_most() }
    }

    /// A brief one is not looked into.
    pub(crate) fn is_judged(&self) -> bool {
        self.span.length() >= SHORTEST
    }

    pub(crate) fn longest_reading(&self) -> Nanos {
        self.at_most().unwrap_or(self.span.length())
    }

    /// How long one turn in it surely was.
    pub(crate) fn sure_length(&self) -> Nanos {
        if self.is_single { self.span.length() } else { self.at_least().unwrap_or_default() }
    }
}
