//! River fetches only for free workers, so for empty jobs it gets 2,000 of them. It has its shortest
//! cooldown.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use futures::FutureExt;
use riverqueue::{
    BoxError, Client, InsertOpts, Job, QueueConfig, WorkContext, WorkOutcome, Workers,
    migrate::PostgresMigrator,
};
use sqlx::{PgPool, postgres::PgPoolOptions};
use tokio::sync::oneshot;

use crate::{Handler, Load, Peer, Reminder, reminder};

const COOLDOWN: Duration = Duration::from_millis(1);

pub struct River(PgPool, Client);

impl Peer for River {
    async fn open(url: &str) -> Result<Self> {
        let pool = PgPoolOptions::new().max_connections(25).connect(url).await?;
        PostgresMigrator::new(pool.clone()).migrate_up().await?;
        // The cooldown also limits how often an insert notifies.
        Ok(River(pool.clone(), Client::builder(pool).fetch_cooldown(COOLDOWN).build()?))
    }

    async fn store(&self, load: Load, users: Range<usize>) -> Result<()> {
        let options = |user| match load.priority_and_attempts(user) {
            None => InsertOpts::default(),
            Some((priority, attempts)) => {
                InsertOpts::default().with_priority(priority as _).with_max_attempts(attempts as _)
            }
        };
        self.1.insert_many(users.map(|user| (reminder(load, user), options(user)))).await?;
        Ok(())
    }

    async fn unfinished(&self) -> Result<i64> {
        let sql = "SELECT count(*) FROM river_job WHERE state <> 'completed'";
        Ok(sqlx::query_scalar(sql).fetch_one(&self.0).await?)
    }

    async fn work(&self, handler: Handler, stop: oneshot::Receiver<()>) -> Result<()> {
        let most = if handler.load == Load::Empty { 2000 } else { handler.load.workers() };
        let mut workers = Workers::new();
        workers.add_fn(move |_: WorkContext, job: Job<Reminder>| {
            handler.clone().run(job.args.user).map(|()| Ok::<_, BoxError>(WorkOutcome::Complete))
        })?;
        let builder = Client::builder(self.0.clone()).workers(workers).fetch_cooldown(COOLDOWN);
        let client = builder.queue("default", QueueConfig::new(most as _)).build()?;
        Ok(client.start_with_graceful_stop(stop.map(drop))?.wait().await?)
    }
}
