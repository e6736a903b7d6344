//! How many jobs may run, and how quickly they may start.

use serde::{Deserialize, Serialize};

use super::{key::check_group, scope::Scope, time::Micros};
use crate::durable::error::StoreError;

/// A bound on the jobs of a name or a group, for all replicas together.
///
/// ```
/// use actix_chime::durable::Limit;
///
/// let limit = Limit::none().concurrency(4).rate(50.0, 10);
/// assert_eq!(limit.max_concurrency(), Some(4));
/// assert_eq!((limit.per_second(), limit.burst()), (Some(50.0), Some(10)));
///
/// let json = r#"{"concurrency":4,"rate":{"per_second":50.0,"burst":10}}"#;
/// assert_eq!(serde_json::to_string(&limit).unwrap(), json);
/// ```
// These fields are a file format too.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[must_use]
pub struct Limit {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) concurrency: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) rate: Option<Rate>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rate {
    pub(crate) per_second: f64,
    pub(crate) burst: u32,
}

/// What a name or a group has spent of its rate: the columns `rate_at` and `rate_per_second`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct RateDebt {
    /// When its whole burst is back.
    pub(crate) until: Micros,
    /// The rate by which that was worked out. One that was migrated from format 2 has none.
    pub(crate) per_second: Option<f64>,
}

impl RateDebt {
    pub(crate) fn of_columns(until: Option<Micros>, per_second: Option<f64>) -> Option<Self> {
        until.map(|until| RateDebt { until, per_second })
    }
}

/// Which of a name's jobs count towards a [`Limit`].
///
/// [`Jobs::set_limit`](crate::durable::Jobs::set_limit) has an example.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum LimitFor {
    /// All of them together.
    Name,
    /// Those of each group by themselves. Jobs with no group are not counted.
    EachGroup,
    /// Those of this group. What it leaves out is as in the limit for each group.
    Group(String),
}

impl LimitFor {
    /// The control in which a name's limit for this is stored.
    pub(crate) fn scope(&self, name: &str) -> Scope {
        let scope = Scope::all().name(name);
        if let LimitFor::Group(group) = self { scope.group(group) } else { scope }
    }

    pub(crate) fn check(&self) -> Result<(), StoreError> {
        if let LimitFor::Group(group) = self { check_group(group) } else { Ok(()) }
    }
}

impl Limit {
    /// No bound, to begin from.
    ///
    /// What a limit leaves out is inherited: by one that is set from the one that is declared, and by
    /// a group's from that for each group. Only `Limit::none()` by itself inherits nothing, so it lifts
    /// the limit that it takes the place of.
    pub const fn none() -> Self {
        Limit { concurrency: None, rate: None }
    }

    /// At most this many run at once.
    pub const fn concurrency(self, most: u32) -> Self {
        Limit { concurrency: Some(most), ..self }
    }

    /// In any span of time, at most `burst` attempts start, and `per_second` more for each second of it.
    pub const fn rate(self, per_second: f64, burst: u32) -> Self {
        Limit { rate: Some(Rate { per_second, burst }), ..self }
    }

    /// How many may run at once.
    pub fn max_concurrency(&self) -> Option<u32> {
        self.concurrency
    }

    /// How many may start in a second, in the long run.
    pub fn per_second(&self) -> Option<f64> {
        self.rate.map(|rate| rate.per_second)
    }

    /// How many may start together.
    pub fn burst(&self) -> Option<u32> {
        self.rate.map(|rate| rate.burst)
    }

    /// Takes what it leaves out from a wider limit, unless it is there to lift that.
    pub(crate) fn inheriting(self, wider: Option<Limit>) -> Limit {
        let wider = wider.filter(|_| self != Limit::none()).unwrap_or_default();
        Limit {
            concurrency: self.concurrency.or(wider.concurrency),
            rate: self.rate.or(wider.rate),
        }
    }

    /// The lower of each bound.
    pub(crate) fn strictest(self, other: Limit) -> Limit {
        let lower = |a: Rate, b: Rate| Rate {
            per_second: a.per_second.min(b.per_second),
            burst: a.burst.min(b.burst),
        };
        Limit {
            concurrency: self.concurrency.into_iter().chain(other.concurrency).min(),
            rate: self.rate.into_iter().chain(other.rate).reduce(lower),
        }
    }

    pub(crate) fn check(&self) -> Result<(), StoreError> {
        let cause = match self.rate {
            _ if self.concurrency == Some(0) => {
                "a concurrency of 0 would run nothing: pause the jobs instead"
            }
            Some(Rate { per_second, .. }) if !(per_second.is_finite() && per_second > 0.0) => {
                "a rate must be a positive number of jobs a second"
            }
            Some(Rate { burst: 0, .. }) => "a burst of 0 would run nothing: pause the jobs instead",
            Some(Rate { per_second, burst }) if f64::from(burst) / per_second > 4e7 => {
                "a rate must refill its burst within about a year"
            }
            _ => return Ok(()),
        };
        Err(StoreError::setting(cause))
    }
}
