//! Counters and lateness histograms.

use std::{collections::BTreeMap, time::Duration};

use hdrhistogram::Histogram;

use crate::schedule::time::saturating_nanos;

/// A struct of counters, each with its accessor, and any other fields.
macro_rules! counts {
    ($(#[$about:meta])* $stats:ident { $($other:tt)* } $($(#[$doc:meta])* $name:ident,)*) => {
        $(#[$about])*
        #[derive(Debug, Clone, Default)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        pub struct $stats {
            $(pub(crate) $name: u64,)*
            $($other)*
        }

        impl $stats {
            $($(#[$doc])* pub fn $name(&self) -> u64 {
                self.$name
            })*

            #[allow(dead_code, reason = "the figures of pools are never added up")]
            fn add_counts(&mut self, other: &$stats) {
                $(self.$name = self.$name.saturating_add(other.$name);)*
            }
        }
    };
}
pub(super) use counts;

counts! {
    /// The figures of one topic, or of several together.
    TopicStats { pub(crate) lateness: Option<Lateness> }
    /// Timers that were accepted. Always `pending + completed + cancelled + undeliverable`.
    accepted,
    /// Timers that are waiting, are paused, or have a fire that is not dealt with yet.
    pending,
    /// Timers whose last fire was dealt with.
    completed,
    /// Timers that were cancelled or replaced.
    cancelled,
    /// Timers that ended without reaching a receiver.
    undeliverable,
    /// Requests that were refused, for any reason but that their timer was gone.
    refused,
    /// Fires sent, one for each receiver.
    fired,
    /// Occurrences that were folded or skipped, as reported to each receiver.
    missed,
    /// Fires that are due and wait for a receiver to have room.
    ready,
    /// Fires that are in a mailbox or a pool, or are being handled.
    outstanding,
    /// Subscribers, pools, and actors with direct timers.
    receivers,
}

impl TopicStats {
    /// How late fires were sent. `None` unless
    /// [`record_lateness`](crate::TimerBuilder::record_lateness) is on.
    pub fn lateness(&self) -> Option<&Lateness> {
        self.lateness.as_ref()
    }

    pub(crate) fn merge(&mut self, other: &TopicStats) {
        self.add_counts(other);
        if let Some(lateness) = &other.lateness {
            *self.lateness.get_or_insert_with(Lateness::new).0 += &*lateness.0;
        }
    }
}

/// What a `TimerActor` holds and has done. It answers [`GetStats`](crate::GetStats) and
/// [`Shutdown`](crate::Shutdown).
#[derive(Debug, Clone, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Stats {
    pub(crate) total: TopicStats,
    pub(crate) direct: TopicStats,
    pub(crate) topics: BTreeMap<String, TopicStats>,
    pub(crate) wake_ups: u64,
}

impl Stats {
    /// Everything, including topics that have since been freed.
    pub fn total(&self) -> &TopicStats {
        &self.total
    }

    /// Timers that have no topic: direct timers, waits, streams, one for each actor with timers of
    /// its own, and those behind pools' retries and timeouts.
    pub fn direct(&self) -> &TopicStats {
        &self.direct
    }

    /// One topic. A topic with nothing in it is freed, and is then only part of the total.
    pub fn topic(&self, name: &str) -> Option<&TopicStats> {
        self.topics.get(name)
    }

    /// Every topic, by name.
    pub fn topics(&self) -> impl Iterator<Item = (&str, &TopicStats)> {
        self.topics.iter().map(|(name, stats)| (name.as_str(), stats))
    }

    /// How often the alarm woke the actor.
    pub fn wake_ups(&self) -> u64 {
        self.wake_ups
    }

    /// Adds another actor's figures, matching topics by name.
    pub fn merge(&mut self, other: &Stats) {
        self.total.merge(&other.total);
        self.direct.merge(&other.direct);
        self.wake_ups += other.wake_ups;
        for (name, stats) in &other.topics {
            self.topics.entry(name.clone()).or_default().merge(stats);
        }
    }
}

/// A histogram of the time from a fire's deadline until it was sent, accurate to 1%.
///
/// It serializes as `count`, and `p50_ns`, `p99_ns`, `p999_ns` and `max_ns`.
#[derive(Clone)]
pub struct Lateness(Box<Histogram<u64>>);

impl Lateness {
    pub(crate) fn new() -> Self {
        Lateness(Box::new(Histogram::new(2).expect("two significant digits are supported")))
    }

    pub(crate) fn record(&mut self, lateness: Duration) {
        // The histogram grows to fit any value up to half of u64.
        *self.0 += saturating_nanos(lateness).min(u64::MAX / 4);
    }

    /// How many fires were recorded.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The lateness that this percentage of fires, from 0 to 100, did not exceed.
    pub fn percentile(&self, percent: f64) -> Duration {
        Duration::from_nanos(self.0.value_at_percentile(percent))
    }

    /// The fires that were recorded after `earlier` was taken from the same actor. If it is not a
    /// part of this one, as after a restart, that is all of them.
    ///
    /// ```
    /// # use actix_chime::*;
    /// # actix::System::new().block_on(async {
    /// let (clock, second) = (ManualClock::new(), std::time::Duration::from_secs(1));
    /// let timers = TimerActor::builder().clock(&clock).record_lateness(true).start()?;
    /// let mut readings = Vec::new();
    /// for _ in 0..3 {
    ///     futures::join!(timers.sleep(second), clock.advance(second));
    ///     readings.extend(timers.send(GetStats).await?.total().lateness().cloned());
    /// }
    /// assert_eq!((readings[2].count(), readings[2].since(&readings[0]).count()), (3, 2));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    pub fn since(&self, earlier: &Lateness) -> Lateness {
        let mut later = self.clone();
        // It fails only if `earlier` is not a part of this one.
        later.0.subtract(&*earlier.0).map_or_else(|_| self.clone(), |()| later)
    }

    /// Each lateness with its count. The counts are scaled down to `most` in all, if there are more.
    #[cfg(feature = "metrics")]
    pub(crate) fn sample(&self, most: u64) -> impl Iterator<Item = (Duration, u64)> {
        let (all, mut seen) = (u128::from(self.count()), 0);
        // Scaling the running total keeps every percentile, and the worst.
        let scaled = move |count: u128| (count * all.min(most.into()) / all) as u64;
        self.0.iter_recorded().map(move |step| {
            let before = seen;
            seen += u128::from(step.count_at_value());
            (Duration::from_nanos(step.value_iterated_to()), scaled(seen) - scaled(before))
        })
    }

    /// The worst lateness.
    pub fn max(&self) -> Duration {
        Duration::from_nanos(self.0.max())
    }
}

impl std::fmt::Debug for Lateness {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut out = f.debug_struct("Lateness");
        out.field("count", &self.count()).field("p50", &self.percentile(50.0));
        out.field("p99", &self.percentile(99.0)).field("max", &self.max()).finish()
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Lateness {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let at = |percent| self.0.value_at_percentile(percent);
        serializer.collect_map([
            ("count", self.count()),
            ("p50_ns", at(50.0)),
            ("p99_ns", at(99.0)),
            ("p999_ns", at(99.9)),
            ("max_ns", self.0.max()),
        ])
    }
}
