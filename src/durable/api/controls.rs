//! The calls that pause and limit whole names and groups.

use std::sync::Arc;

use futures::FutureExt;

use super::jobs::Jobs;
use crate::{
    durable::{
        claim::Budgets,
        error::StoreError,
        format::{Control, Limit, LimitFor, Scope, StoredLimits, check_name},
        model::{ControlChange, ControlRead},
        runner::Input,
        service::StoreTaskKind,
    },
    id::Name,
    job::Action,
    observe::{Event, EventKind},
};

/// A limit that is in force.
///
/// [`Jobs::limits`] has an example.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct LimitInfo {
    name: String,
    applies_to: LimitFor,
    limit: Limit,
    is_declared: bool,
}

impl LimitInfo {
    /// The name whose jobs it limits.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Which of them count towards it.
    pub fn applies_to(&self) -> &LimitFor {
        &self.applies_to
    }

    /// The limit, with what it [inherits](Limit::none).
    pub fn limit(&self) -> Limit {
        self.limit
    }

    /// Whether a replica has [declared](crate::durable::JobsBuilder::limit) it. If not, it comes from
    /// [`Jobs::set_limit`].
    pub fn is_declared(&self) -> bool {
        self.is_declared
    }
}

impl Jobs {
    /// Starts no further attempt in this scope, on any replica, until it is resumed. Returns
    /// whether it was not paused already.
    ///
    /// Attempts that are running go on, and so may one that was just about to start. Jobs can still
    /// be stored, and the pause outlasts restarts.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{TimerActor, durable::*};
    /// # let jobs = Jobs::builder(&TimerActor::builder().start()?, Store::memory()).start().await?;
    /// let mails = Scope::all().name("mail");
    /// assert!(jobs.pause(mails.clone()).await?);
    /// assert_eq!(jobs.pauses().await?, [mails.clone()]);
    /// assert!(jobs.resume(mails).await?);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// A name or group that is refused, or a fault of the database.
    pub fn pause(
        &self,
        scope: Scope,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send + use<> {
        let kind = EventKind::Acted { action: Action::Pause, group: scope.group.clone() };
        self.clone().control(scope.check(), ControlChange::Pause(scope.clone()), (kind, scope.name))
    }

    /// Ends the pause of exactly this scope, and returns whether it had one. A wider pause, a
    /// narrower one and a job's own all stay. What came due meanwhile follows each job's
    /// [`Missed`](crate::Missed) policy.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{durable::*, *};
    /// # let timers = TimerActor::builder().start()?;
    /// # let jobs = Jobs::builder(&timers, Store::memory()).start().await?;
    /// jobs.pause(Scope::all().group("acme")).await?;
    /// assert!(!jobs.resume(Scope::all()).await?);
    /// assert!(jobs.resume(Scope::all().group("acme")).await?);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`pause`](Jobs::pause).
    pub fn resume(
        &self,
        scope: Scope,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send + use<> {
        let kind = EventKind::Acted { action: Action::Resume, group: scope.group.clone() };
        self.clone().control(
            scope.check(),
            ControlChange::Resume(scope.clone()),
            (kind, scope.name),
        )
    }

    /// The scopes that are paused, in order.
    ///
    /// [`pause`](Jobs::pause) has an example.
    ///
    /// # Errors
    ///
    /// A fault of the database.
    pub fn pauses(&self) -> impl Future<Output = Result<Vec<Scope>, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            let controls = jobs.ask(|database| database.controls(ControlRead::InForce)).await?;
            Ok(controls
                .into_iter()
                .filter(|(_, control)| control.is_paused())
                .map(|(scope, _)| scope)
                .collect())
        }
    }

    /// Sets a limit for all replicas, over the [declared](crate::durable::JobsBuilder::limit) one, and returns
    /// whether that changed anything. What it leaves out is [inherited](Limit::none). It outlasts
    /// restarts, until it is set to `None`.
    ///
    /// A lower limit stops no attempt that is running. A new rate begins with its whole burst.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{TimerActor, durable::*};
    /// # let jobs = Jobs::builder(&TimerActor::builder().start()?, Store::memory()).start().await?;
    /// let gentle = Limit::none().rate(5.0, 1);
    /// jobs.set_limit("webhook", LimitFor::Group("acme".into()), Some(gentle)).await?;
    /// assert_eq!(jobs.limits().await?[0].limit(), gentle);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// [`StoreError::Setting`] for a limit that is refused, or as for [`pause`](Jobs::pause).
    pub fn set_limit<N: AsRef<str>>(
        &self,
        name: N,
        applies_to: LimitFor,
        limit: Option<Limit>,
    ) -> impl Future<Output = Result<bool, StoreError>> + Send + use<N> {
        let name = Arc::<str>::from(name.as_ref());
        let checked = check_name(&name)
            .and(applies_to.check())
            .and(limit.as_ref().map_or(Ok(()), Limit::check));
        let change = ControlChange::SetLimit(name.clone(), applies_to, limit);
        self.clone().control(checked, change, (EventKind::LimitChanged, Some(name)))
    }

    /// The limits that are in force, by name.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{durable::*, *};
    /// # const MAIL: JobName<()> = JobName::new("mail");
    /// # let timers = TimerActor::builder().start()?;
    /// let two = Limit::none().concurrency(2);
    /// let jobs = Jobs::builder(&timers, Store::memory()).handler(MAIL, async |_| Ok(()));
    /// let jobs = jobs.limit(MAIL, LimitFor::EachGroup, two).start().await?;
    ///
    /// let info = &jobs.limits().await?[0];
    /// assert_eq!((info.name(), info.applies_to()), ("mail", &LimitFor::EachGroup));
    /// assert_eq!((info.limit(), info.is_declared()), (two, true));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`pauses`](Jobs::pauses).
    pub fn limits(
        &self,
    ) -> impl Future<Output = Result<Vec<LimitInfo>, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            let controls = jobs.ask(|database| database.controls(ControlRead::InForce)).await?;
            let budgets =
                Budgets { controls: controls.iter().cloned().collect(), ..Budgets::default() };
            let mut limits = Vec::new();
            for (scope, Control { limits: StoredLimits { own, each_group, .. }, .. }) in controls {
                let of_scope =
                    scope.job_group().map_or(LimitFor::Name, |group| LimitFor::Group(group.into()));
                for (applies_to, layers, limit) in [
                    (of_scope, own, own.in_force().map(|_| budgets.limit(&scope))),
                    (LimitFor::EachGroup, each_group, each_group.in_force()),
                ] {
                    let (name, is_declared) = (scope.columns().0.into(), layers.set.is_none());
                    limits.extend(limit.map(|limit| LimitInfo {
                        name,
                        applies_to,
                        limit,
                        is_declared,
                    }));
                }
            }
            Ok(limits)
        }
    }

    async fn control(
        self,
        checked: Result<(), StoreError>,
        change: ControlChange,
        (kind, name): (EventKind, Option<Arc<str>>),
    ) -> Result<bool, StoreError> {
        checked?;
        let (runner, events) = (self.0.mailbox.sender(), self.0.events.clone());
        let news = (!self.0.handled.is_empty()).then(|| change.announcement());
        // On the store's thread, so that it happens even if the caller stops waiting.
        let tell = move |result: &Result<bool, StoreError>| {
            if *result == Ok(true) {
                news.into_iter().for_each(|news| runner(Input::Announced(news)));
                events.publish(Event::new(kind, name.map(Name::Shared), None, None));
            }
        };
        self.ask_as(StoreTaskKind::Control, |database| {
            database.control(change).inspect(tell).boxed()
        })
        .await
    }
}
