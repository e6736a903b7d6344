//! The questions that users and timers ask about a schedule's runs.

use std::iter;

use jiff::{Timestamp, ZonedDateTime};

use super::{
    civil::{ALL_INSTANTS, ceiling, floor, timestamp},
    set::{TimeSet, Way, members},
    zone::Zone,
};

/// The occurrences in a span of time: the newest listed, and the rest counted.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct CatchUp {
    /// How many came before those in `latest`.
    pub(crate) earlier: u64,
    /// Oldest first, and never empty.
    pub(crate) latest: Vec<Timestamp>,
    /// The one after the span.
    pub(crate) next: Option<Timestamp>,
}

pub(crate) trait Runs: Sized {
    fn time_zone(&self) -> &Zone;

    /// Lends the runs as a set of instants. Only a rate needs `origin`, which it counts from.
    fn with_set<T>(&self, origin: i64, ask: impl FnOnce(&dyn TimeSet) -> T) -> T;

    /// The first run strictly after `time`, or the last strictly before it.
    fn nearest(&self, time: Timestamp, way: Way) -> Option<Timestamp> {
        let origin = if way == Way::Forward { floor(time) } else { ceiling(time) };
        let span = way.beyond(&ALL_INSTANTS, &(origin..origin + 1));
        self.with_set(origin, |runs| runs.find(span, way)).map(timestamp)
    }

    fn list(self, from: Timestamp, way: Way) -> impl Iterator<Item = ZonedDateTime> + use<Self> {
        let zone = self.time_zone().rules.clone();
        iter::successors(self.nearest(from, way), move |&run| self.nearest(run, way))
            .map(move |run| run.to_zoned_datetime(zone.clone()))
    }

    /// The first run at or after `time`.
    fn first_from(&self, time: Timestamp) -> Option<Timestamp> {
        let origin = ceiling(time);
        self.with_set(origin, |runs| runs.find(origin..ALL_INSTANTS.end, Way::Forward))
            .map(timestamp)
    }

    /// Lists the last `keep` occurrences (at least one) from `first` to `last`, and counts the rest.
    ///
    /// `first` is an occurrence whether or not it matches, because a timer can be moved. The cost
    /// grows with `keep` and with the months or days spanned, not with the number of occurrences.
    fn catch_up(&self, first: Timestamp, last: Timestamp, keep: usize) -> CatchUp {
        let (keep, span) = (keep.max(1), floor(first) + 1..floor(last.max(first)) + 1);
        self.with_set(floor(first), |runs| {
            let newest = members(runs, span.clone(), Way::Backward).map(timestamp);
            let mut latest = Vec::from_iter(newest.chain([first]).take(keep));
            latest.reverse();
            let earlier = match latest[0] == first {
                true => 0,
                false => runs.count(span.start..floor(latest[0])) + 1,
            };
            let next = runs.find(span.end..ALL_INSTANTS.end, Way::Forward).map(timestamp);
            CatchUp { earlier, latest, next }
        })
    }
}
