//! What a change to a limit would do.

use std::fmt;

use super::jobs::Jobs;
use crate::durable::{
    claim::Budgets,
    error::StoreError,
    format::{Limit, LimitFor, Micros},
    model::{ControlChange, ControlRead},
};

/// The limit that is in force before and after a change, with what each inherits. It prints as a sentence.
///
/// [`Jobs::preview_limit`] has an example.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct LimitPreview {
    /// The limit now. It is [`Limit::none`] if there is none.
    pub before: Limit,
    /// The limit after the change.
    pub after: Limit,
}

impl fmt::Display for LimitPreview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (before, after) = (in_words(self.before), in_words(self.after));
        if self.before == self.after {
            write!(f, "It stays as it is: {before}.")
        } else {
            write!(f, "Now: {before}. Afterwards: {after}.")
        }
    }
}

fn in_words(limit: Limit) -> String {
    let at_once = limit.concurrency.map(|most| format!("{most} at once"));
    let rate =
        limit.rate.map(|it| format!("{} a second with a burst of {}", it.per_second, it.burst));
    at_once
        .into_iter()
        .chain(rate)
        .reduce(|a, b| format!("{a}, and {b}"))
        .unwrap_or("no limit".into())
}

impl Jobs {
    /// Says what [`set_limit`](Jobs::set_limit) would do with these arguments, and changes nothing.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{durable::*, *};
    /// # let jobs = Jobs::builder(&TimerActor::builder().start()?, Store::memory()).start().await?;
    /// jobs.set_limit("mail", LimitFor::EachGroup, Some(Limit::none().concurrency(2))).await?;
    ///
    /// let slower = Some(Limit::none().rate(0.5, 1));
    /// let preview = jobs.preview_limit("mail", LimitFor::Group("acme".into()), slower).await?;
    /// assert_eq!(preview.before, Limit::none().concurrency(2));
    /// assert_eq!(preview.after, Limit::none().concurrency(2).rate(0.5, 1));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for `set_limit`.
    pub async fn preview_limit(
        &self,
        name: impl AsRef<str>,
        applies_to: LimitFor,
        limit: Option<Limit>,
    ) -> Result<LimitPreview, StoreError> {
        let scope = applies_to.scope(name.as_ref());
        let change = ControlChange::set_limit(name.as_ref().into(), applies_to.clone(), limit)?;
        let read = ControlRead::Some {
            scopes: vec![scope.clone(), scope.whole_name()],
            declaring: Vec::new(),
        };
        let found = self.ask(|database| database.controls(read)).await?;
        let in_force = |budgets: &Budgets| match applies_to {
            LimitFor::EachGroup => budgets.each_group(&scope).unwrap_or_default(),
            _ => budgets.limit(&scope),
        };
        let mut budgets =
            Budgets { controls: found.iter().cloned().collect(), ..Budgets::default() };
        let before = in_force(&budgets);
        for write in change.apply(found, Micros(0)) {
            budgets.controls.insert(write.scope, write.control.unwrap_or_default());
        }
        Ok(LimitPreview { before, after: in_force(&budgets) })
    }
}
