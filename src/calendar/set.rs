//! Sets of times that can be searched from either end, and counted without being listed.
//!
//! Each part of a calendar is one: a pattern or a rule is a set of local times, a timeline turns
//! that into a set of instants, and exclusions turn that into a smaller one.

use std::{
    iter,
    ops::Range,
    panic::{RefUnwindSafe, UnwindSafe},
};

use super::civil::ALL_INSTANTS;

/// The direction of a search.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    Forward,
    Backward,
}

impl Way {
    /// The item that a search meets first, of some in ascending order.
    pub(super) fn pick<T>(self, mut items: impl DoubleEndedIterator<Item = T>) -> Option<T> {
        match self {
            Way::Forward => items.next(),
            Way::Backward => items.next_back(),
        }
    }

    /// The time that a search meets first, of some in any order.
    pub(super) fn nearest(self, times: impl IntoIterator<Item = i64>) -> Option<i64> {
        match self {
            Way::Forward => times.into_iter().min(),
            Way::Backward => times.into_iter().max(),
        }
    }

    /// What is left of `span` once a search has crossed `passed`.
    pub(super) fn beyond(self, span: &Range<i64>, passed: &Range<i64>) -> Range<i64> {
        match self {
            Way::Forward => passed.end.max(span.start)..span.end,
            Way::Backward => span.start..passed.start.min(span.end),
        }
    }

    /// The part of `span` that a search crosses before it meets `found`.
    pub(super) fn short_of(self, span: &Range<i64>, found: Option<i64>) -> Range<i64> {
        found.map_or(span.clone(), |time| self.reverse().beyond(span, &(time..time + 1)))
    }

    pub(super) fn reverse(self) -> Way {
        match self {
            Way::Forward => Way::Backward,
            Way::Backward => Way::Forward,
        }
    }
}

/// A span that does not end after its start is empty. The bounds are those that the public types,
/// which hold sets, promise.
pub(crate) trait TimeSet: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// The first or the last member in `span`.
    fn find(&self, span: Range<i64>, way: Way) -> Option<i64>;

    /// How many members `span` has.
    fn count(&self, span: Range<i64>) -> u64;

    fn has(&self, time: i64) -> bool {
        self.find(time..time + 1, Way::Forward).is_some()
    }
}

/// The members in `span`, one search at a time.
pub(super) fn members(
    set: &dyn TimeSet,
    mut span: Range<i64>,
    way: Way,
) -> impl Iterator<Item = i64> {
    iter::from_fn(move || {
        let member = set.find(span.clone(), way)?;
        span = way.beyond(&span, &(member..member + 1));
        Some(member)
    })
}

pub(super) fn overlap(a: &Range<i64>, b: &Range<i64>) -> Range<i64> {
    a.start.max(b.start)..a.end.min(b.end)
}

pub(super) fn shift(span: &Range<i64>, by: i64) -> Range<i64> {
    span.start + by..span.end + by
}

/// Spans in ascending order, none of which touch.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Spans(Vec<Range<i64>>);

impl Spans {
    pub(super) fn all(&self) -> &[Range<i64>] {
        &self.0
    }

    pub(super) fn touching(&self, span: &Range<i64>) -> &[Range<i64>] {
        let rest = &self.0[self.0.partition_point(|it| it.end <= span.start)..];
        &rest[..rest.partition_point(|it| it.start < span.end)]
    }

    pub(super) fn holding(&self, point: i64) -> Option<&Range<i64>> {
        self.touching(&(point..point + 1)).first()
    }

    /// The part of `bounds` around `point` that is in no span, for a point that is in none.
    pub(super) fn gap_around(&self, point: i64, bounds: Range<i64>) -> Range<i64> {
        let (before, after) = self.0.split_at(self.0.partition_point(|it| it.end <= point));
        before.last().map_or(bounds.start, |it| it.end)
            ..after.first().map_or(bounds.end, |it| it.start)
    }
}

impl FromIterator<Range<i64>> for Spans {
    fn from_iter<I: IntoIterator<Item = Range<i64>>>(spans: I) -> Spans {
        let mut spans = Vec::from_iter(spans.into_iter().filter(|span| !span.is_empty()));
        spans.sort_unstable_by_key(|span| span.start);
        spans.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        Spans(spans)
    }
}

/// The instants that are a whole number of periods from an origin.
pub(crate) struct Multiples {
    pub(super) origin: i64,
    pub(super) period: i64,
}

impl Multiples {
    fn steps(&self, span: Range<i64>) -> Range<i64> {
        let span = overlap(&span, &ALL_INSTANTS);
        let first_from = |time: i64| (time - self.origin + self.period - 1).div_euclid(self.period);
        first_from(span.start)..first_from(span.end)
    }
}

impl TimeSet for Multiples {
    fn find(&self, span: Range<i64>, way: Way) -> Option<i64> {
        way.pick(self.steps(span)).map(|step| self.origin + step * self.period)
    }

    fn count(&self, span: Range<i64>) -> u64 {
        let steps = self.steps(span);
        (steps.end - steps.start).max(0) as u64
    }
}
