//! The calls that pause and limit whole names and groups.

use std::{collections::BTreeSet, sync::Arc};

use futures::FutureExt;

use super::{jobs::Jobs, listing::MAX_PAGE};
use crate::{
    durable::{
        claim::Budgets,
        error::StoreError,
        format::{Control, Limit, LimitFor, Scope, StoredLimits},
        model::{ControlChange, ControlPage, ControlRead},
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
        self.clone().control(
            scope.check().map(|()| ControlChange::Pause(scope.clone())),
            (kind, scope.name),
        )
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
            scope.check().map(|()| ControlChange::Resume(scope.clone())),
            (kind, scope.name),
        )
    }

    /// All the scopes that are paused, in order. If there may be many, use
    /// [`pauses_after`](Jobs::pauses_after).
    ///
    /// [`pause`](Jobs::pause) has an example.
    ///
    /// # Errors
    ///
    /// A fault of the database.
    pub fn pauses(&self) -> impl Future<Output = Result<Vec<Scope>, StoreError>> + Send + use<> {
        let jobs = self.clone();
        async move {
            let mut all = all_pages(|last| jobs.pauses_after(last, MAX_PAGE)).await?;
            all.sort_unstable();
            Ok(all)
        }
    }

    /// A page of the scopes that are paused: up to `most`, and at most 1,000, of those after one. Scopes with
    /// no group come first, and the others by group.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{durable::*, *};
    /// # let jobs = Jobs::builder(&TimerActor::builder().start()?, Store::memory()).start().await?;
    /// let [acme, mail] = [Scope::all().group("acme"), Scope::all().name("mail")];
    /// jobs.pause(acme.clone()).await?;
    /// jobs.pause(mail.clone()).await?;
    /// assert_eq!(jobs.pauses_after(None, 1).await?, [mail.clone()]);
    /// assert_eq!(jobs.pauses_after(Some(&mail), 1).await?, [acme]);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`pauses`](Jobs::pauses).
    pub fn pauses_after(
        &self,
        last: Option<&Scope>,
        most: usize,
    ) -> impl Future<Output = Result<Vec<Scope>, StoreError>> + Send + use<> {
        let (jobs, last, most) = (self.clone(), last.cloned(), most.min(MAX_PAGE));
        async move {
            let page = ControlPage { from: last.clone().unwrap_or(Scope::all()), most: most + 1 };
            page.from.check()?;
            let found = jobs.ask(|database| database.controls(ControlRead::Pauses(page))).await?;
            let scopes = found.into_iter().map(|(scope, _)| scope);
            Ok(scopes.filter(|it| Some(it) != last.as_ref()).take(most).collect())
        }
    }

    /// Sets a limit for all replicas, over the [declared](crate::durable::JobsBuilder::limit) one, and returns
    /// whether that changed anything. What it leaves out is [inherited](Limit::none). It outlasts
    /// restarts, until it is set to `None`.
    ///
    /// A lower limit stops no attempt that is running. A first rate begins with its whole burst, and a changed one
    /// keeps the starts that were spent.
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
        let change = ControlChange::set_limit(name.clone(), applies_to, limit);
        self.clone().control(change, (EventKind::LimitChanged, Some(name)))
    }

    /// All the limits that are in force, by name. If there may be many, use
    /// [`limits_after`](Jobs::limits_after).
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
            let mut all = all_pages(|last| jobs.limits_after(last, MAX_PAGE)).await?;
            all.sort_by(|a, b| (&a.name, &a.applies_to).cmp(&(&b.name, &b.applies_to)));
            Ok(all)
        }
    }

    /// A page of the limits that are in force: up to `most`, and at most 1,000, of those after one. Limits of
    /// single groups come last, by group.
    ///
    /// ```
    /// # #[cfg(feature = "sqlite")]
    /// # actix::System::new().block_on(async {
    /// # use actix_chime::{durable::*, *};
    /// # let jobs = Jobs::builder(&TimerActor::builder().start()?, Store::memory()).start().await?;
    /// for of in [LimitFor::Name, LimitFor::EachGroup] {
    ///     jobs.set_limit("mail", of, Some(Limit::none().concurrency(2))).await?;
    /// }
    /// let first = jobs.limits_after(None, 1).await?;
    /// assert_eq!(jobs.limits_after(first.last(), 1).await?[0].applies_to(), &LimitFor::EachGroup);
    /// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
    /// ```
    ///
    /// # Errors
    ///
    /// As for [`pauses`](Jobs::pauses).
    pub fn limits_after(
        &self,
        last: Option<&LimitInfo>,
        most: usize,
    ) -> impl Future<Output = Result<Vec<LimitInfo>, StoreError>> + Send + use<> {
        let (jobs, last, most) = (self.clone(), last.cloned(), most.min(MAX_PAGE));
        async move {
            let from = last.as_ref().map_or(Scope::all(), |it| it.applies_to.scope(&it.name));
            let page = ControlRead::Limits(ControlPage { from, most: most + 1 });
            let controls = jobs.ask(|database| database.controls(page)).await?;
            // A group's limit inherits from its name's, which may be on another page.
            let scopes = BTreeSet::from_iter(controls.iter().map(|(scope, _)| scope.whole_name()));
            let names = ControlRead::Some { scopes: Vec::from_iter(scopes), declaring: Vec::new() };
            let names = jobs.ask(|database| database.controls(names)).await?;
            let known = names.into_iter().chain(controls.iter().cloned());
            let budgets = Budgets { controls: known.collect(), ..Budgets::default() };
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
            let is_seen = |it: &LimitInfo| {
                last.as_ref().is_some_and(|last| {
                    it.applies_to.scope(&it.name) == last.applies_to.scope(&last.name)
                        && it.applies_to <= last.applies_to
                })
            };
            Ok(limits.into_iter().filter(|it| !is_seen(it)).take(most).collect())
        }
    }

    async fn control(
        self,
        change: Result<ControlChange, StoreError>,
        (kind, name): (EventKind, Option<Arc<str>>),
    ) -> Result<bool, StoreError> {
        let change = change?;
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

async fn all_pages<T, F>(page_after: impl Fn(Option<&T>) -> F) -> Result<Vec<T>, StoreError>
where
    F: Future<Output = Result<Vec<T>, StoreError>>,
{
    let mut all = Vec::new();
    loop {
        let page = page_after(all.last()).await?;
        let is_last = page.len() < MAX_PAGE;
        all.extend(page);
        if is_last {
            return Ok(all);
        }
    }
}
