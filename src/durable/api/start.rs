//! Checking the settings of stored jobs, and starting their pool and their thread.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, RandomState},
    ops::RangeInclusive,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::{mpsc, watch};

use super::{
    builder::{DAY, JobsBuilder},
    closure::{HandlerCode, Registered, Surroundings},
    context::Environment,
    jobs::{Jobs, JobsInner},
    permits::Permits,
};
use crate::{
    durable::{
        error::StoreError,
        format::{ReplicaInfo, check_name},
        model::{DeclaredLimits, LONGEST_LEASE, NameRules},
        service::{
            Handled, Handlers, JobHandler, Mailbox, Quiet, ResultWaiters, Service, Upkeep,
            default_workers,
        },
        store::LONGEST_POLL,
    },
    observe::Publisher,
    pool::Pool,
};

impl JobsBuilder {
    /// Opens the store, creates or migrates its schema, and begins to run the jobs that are due.
    ///
    /// # Errors
    ///
    /// [`StoreError::Setting`] or [`StoreError::InvalidName`] for a bad setting, location or name,
    /// two handlers for one name, or a pool or a limit for a name that has none.
    /// [`StoreError::NotOurs`], [`StoreError::NewerSchema`], [`StoreError::OldBuild`] or
    /// [`StoreError::NotMigrated`] for a store that is then left untouched. A fault of the database.
    pub async fn start(mut self) -> Result<Jobs, StoreError> {
        self.check()?;
        let _hold = self.timers.clock().hold();
        let limits = self.declared_limits();
        let named = self.handlers.iter().filter(|it| it.rules != NameRules::default());
        self.rules.names = Arc::new(named.map(|it| (it.name, it.rules)).collect());
        let (states, timers) = (std::mem::take(&mut self.states), Some(self.timers.clone()));
        let environment = Arc::new(Environment { jobs: OnceLock::new(), states, timers });
        let handlers = self.bind_handlers(&environment).await?;
        let (waiters, has_manual_clock) =
            (Arc::<ResultWaiters>::default(), self.timers.clock().is_manual());
        let (mailbox, inputs) = Mailbox::new(self.timers);
        let (calls, call_queue) = mpsc::unbounded_channel();
        let (tasks, task_queue) = mpsc::unbounded_channel();
        let ((report, status), (close, closing)) =
            (watch::channel(Default::default()), watch::channel(()));
        let pools = handlers.by_name.iter().map(|(&name, handler)| (name, handler.pool.clone()));
        let handled = Arc::new(Handled::new(pools.collect()));
        let events = Arc::new(Publisher::default());
        let jobs = Jobs(Arc::new(JobsInner {
            mailbox: mailbox.clone(),
            rules: self.rules.clone(),
            history: self.history,
            calls,
            tasks,
            call_timeout: self.call_timeout,
            permits: Permits::new(),
            events: events.clone(),
            waiters: waiters.clone(),
            is_poll_only: self.is_poll_only,
            own_pool: handlers.own_pool.clone(),
            close,
            status,
            handled: handled.clone(),
            declared: Default::default(),
        }));
        environment.jobs.get_or_init(|| jobs.clone());
        self.subscribers.into_iter().for_each(|recipient| jobs.subscribe_events(recipient));
        let replica = ReplicaInfo {
            id: RandomState::new().hash_one(()) as i64,
            name: self.rules.replica.to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            handlers: Vec::new(),
            started_at: Timestamp::now(),
            seen_at: Timestamp::now(),
            has_manual_clock,
        };
        let service = Service {
            upkeep: Upkeep::new(
                (replica, handled),
                limits,
                self.rules.lease,
                self.history,
                Quiet::new(self.poll),
            ),
            rules: self.rules,
            poll: self.poll,
            is_poll_only: self.is_poll_only,
            call_timeout: self.call_timeout,
            handlers,
            events,
            waiters,
            mailbox,
            inputs,
            calls: call_queue,
            tasks: task_queue,
            close: closing,
            status: report,
        };
        service.start(self.store).await.map(|()| jobs)
    }

    async fn bind_handlers(
        &mut self,
        environment: &Arc<Environment>,
    ) -> Result<Handlers, StoreError> {
        static POOLS: AtomicU64 = AtomicU64::new(0);
        let mut handlers = Handlers::default();
        let poolless = |it: &&Registered| self.pool.is_none() && !self.pools.contains_key(it.name);
        let kinds = self.handlers.iter().filter(poolless).filter_map(|it| match &it.code {
            HandlerCode::Closure(closure) => Some(closure.kind.blocks),
            HandlerCode::Actors(_) => None,
        });
        let kinds = BTreeSet::from_iter(kinds);
        if let workers @ 1.. = kinds.into_iter().map(default_workers).sum() {
            let topic = format!("stored-jobs-{}", POOLS.fetch_add(1, Ordering::Relaxed));
            let pool = Pool::builder().workers(workers).start_tasks(&self.timers, topic).await;
            let no_pool = |cause| StoreError::setting(format!("cannot start a pool: {cause}"));
            handlers.own_pool = Some(pool.map_err(no_pool)?);
        }
        let middleware = std::mem::take(&mut self.middleware).into();
        let around = Surroundings { environment: environment.clone(), middleware };
        for Registered { name, attempts, code, .. } in self.handlers.drain(..) {
            let handler = match (code, self.pools.get(name).or(self.pool.as_ref())) {
                (HandlerCode::Actors(bind), _) => bind(&around),
                (HandlerCode::Closure(closure), Some(pool)) => {
                    around.bind_closure(pool, closure, attempts)
                }
                (HandlerCode::Closure(closure), None) => {
                    let pool = handlers.own_pool.as_ref().expect("it has been started");
                    let shares = Some(default_workers(closure.kind.blocks));
                    JobHandler { shares, ..around.bind_closure(pool, closure, attempts) }
                }
            };
            handlers.by_name.insert(name, handler);
        }
        Ok(handlers)
    }

    fn declared_limits(&self) -> DeclaredLimits {
        let of_name = |name: &str| {
            let own = self.limits.iter().filter(|(own, ..)| *own == name);
            (name.into(), own.map(|(_, of, limit)| (of.clone(), *limit)).collect())
        };
        self.names().map(of_name).collect()
    }

    fn check(&self) -> Result<(), StoreError> {
        let within = |value, range: RangeInclusive<Duration>, refusal| {
            if range.contains(&value) { Ok(()) } else { Err(StoreError::setting(refusal)) }
        };
        let (JobsBuilder { rules, poll, .. }, ms) = (self, Duration::from_millis);
        within(rules.lease, ms(100)..=LONGEST_LEASE, "the lease is 100 ms to a day")?;
        within(poll.unwrap_or(DAY), ms(10)..=LONGEST_POLL, "the poll is 10 ms to a day")?;
        let check_remember =
            |time| within(time, ms(0)..=DAY * 36_525, "the time to remember is at most 100 years");
        check_remember(rules.remember)?;
        within(self.call_timeout, ms(100)..=DAY, "the call timeout is 100 ms to a day")?;
        within(self.history.age, ms(0)..=DAY * 36_525, "history is kept for at most 100 years")?;
        check_name(&rules.replica)
            .map_err(|_| StoreError::setting("a replica's name is 1 to 128 bytes, without NUL"))?;
        let mut seen = BTreeSet::new();
        for name in self.names() {
            check_name(name)?;
            if !seen.insert(name) {
                return Err(StoreError::setting(format!("{name:?} has two handlers")));
            }
        }
        for Registered { name, attempts, rules, .. } in &self.handlers {
            attempts.check().map_err(|cause| StoreError::setting(format!("{name:?}: {cause}")))?;
            rules.remember.map_or(Ok(()), check_remember)?;
            rules.on_failure.map_or(Ok(()), check_name)?;
        }
        let has_closure = |name: &str| {
            self.handlers
                .iter()
                .any(|it| it.name == name && matches!(it.code, HandlerCode::Closure(_)))
        };
        if let Some(name) = self.pools.keys().find(|name| !has_closure(name)) {
            return Err(StoreError::setting(format!("{name:?} has a pool and no closure")));
        }
        for (name, of, limit) in &self.limits {
            of.check().and(limit.check())?;
            if !seen.contains(name) {
                return Err(StoreError::setting(format!("{name:?} has a limit and no handler")));
            }
        }
        Ok(())
    }
}
