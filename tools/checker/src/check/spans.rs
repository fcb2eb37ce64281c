//! Finds what happened during a span without going through the whole run.

use crate::time::{Span, Time};

/// Things that took time, in the order of their starts.
pub(super) struct Spans<T> {
    /// With each, the latest end of any up to it, which never falls and so can be searched.
    items: Vec<(Span, Time, T)>,
}

impl<T> Spans<T> {
    /// `span` must not start before the one that was pushed last.
    pub(super) fn push(&mut self, span: Span, item: T) {
        let latest_end = self.items.last().map_or(span.end, |(_, end, _)| span.end.max(*end));
        self.items.push((span, latest_end, item));
    }

    pub(super) fn overlapping(&self, span: Span) -> impl Iterator<Item = (Span, &T)> {
        let first = self.items.partition_point(|(_, latest_end, _)| *latest_end < span.start);
        let begun = self.items[first..].iter().take_while(move |(it, ..)| it.start <= span.end);
        begun.filter(move |(it, ..)| it.overlaps(span)).map(|(span, _, item)| (*span, item))
    }

    pub(super) fn any_overlaps(&self, span: Span) -> bool {
        self.overlapping(span).next().is_some()
    }
}

impl<T> Default for Spans<T> {
    fn default() -> Self {
        Self { items: Vec::new() }
    }
}

impl<T> FromIterator<(Span, T)> for Spans<T> {
    fn from_iter<I: IntoIterator<Item = (Span, T)>>(items: I) -> Self {
        let mut spans = Self::default();
        items.into_iter().for_each(|(span, item)| spans.push(span, item));
        spans
    }
}
