//! When a durable wait ends.

use std::time::Instant;

use crate::{
    calendar::{Calendar, Cron},
    durable::format::{Micros, Moment},
    schedule::Deadline,
};

/// The end of a [sleep](crate::durable::Run::sleep), or of a [wait](crate::durable::WaitFuture::timeout): a
/// `Duration`, a time such as a `Timestamp`, or the next run of a [`Calendar`] or a [`Cron`].
///
/// It is worked out on the store's clock when the workflow first comes to the step, and is then recorded.
///
/// [`Run::sleep`](crate::durable::Run::sleep) has an example.
#[derive(Debug, Clone)]
pub struct Until(UntilKind);

#[derive(Debug, Clone)]
enum UntilKind {
    Deadline(Deadline),
    Next(Calendar),
}

impl<D: Into<Deadline>> From<D> for Until {
    fn from(deadline: D) -> Self {
        Until(UntilKind::Deadline(deadline.into()))
    }
}

impl From<Calendar> for Until {
    fn from(calendar: Calendar) -> Self {
        Until(UntilKind::Next(calendar))
    }
}

impl From<&Calendar> for Until {
    fn from(calendar: &Calendar) -> Self {
        calendar.clone().into()
    }
}

impl From<Cron> for Until {
    fn from(cron: Cron) -> Self {
        Calendar::from(cron).into()
    }
}

impl Until {
    /// `None` for a time that never comes. An error is for a calendar that has no run left.
    pub(super) fn moment(
        &self,
        now: Micros,
        instant: Instant,
    ) -> Result<Option<Moment>, &'static str> {
        let deadline = match &self.0 {
            UntilKind::Deadline(deadline) => *deadline,
            UntilKind::Next(calendar) => {
                calendar.next_after(now.timestamp()).ok_or("its calendar has no run left")?.into()
            }
        };
        Ok(Moment::new(deadline, instant).ok())
    }
}
