//! awa fetches only for free workers, so for empty jobs it gets 2,000 of them. It uses its append-only
//! tables, and its call for many jobs is `COPY`.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use awa::{
    Client, InsertOpts, JobResult, QueueConfig,
    model::{QueueStorage, QueueStorageConfig, insert::params_with},
};
use futures::FutureExt;
use sqlx_for_awa::{PgPool, postgres::PgPoolOptions};
use tokio::sync::oneshot;

use crate::{Handler, Load, Peer, Reminder, reminder};

pub struct Awa(PgPool, QueueStorage);

impl Peer for Awa {
    async fn open(url: &str) -> Result<Self> {
        let pool = PgPoolOptions::new().max_connections(25).connect(url).await?;
        awa::migrations::run(&pool).await?;
        let storage = QueueStorage::new(QueueStorageConfig::default())?;
        storage.install(&pool).await?;
        Ok(Awa(pool, storage))
    }

    async fn store(&self, load: Load, users: Range<usize>) -> Result<()> {
        let options = |user| match load.priority_and_attempts(user) {
            None => InsertOpts::default(),
            Some((priority, max_attempts)) => {
                InsertOpts { priority, max_attempts, ..InsertOpts::default() }
            }
        };
        let jobs = users.map(|user| params_with(&reminder(load, user), options(user)));
        let jobs = jobs.collect::<Result<Vec<_>, _>>()?;
        match jobs.len() {
            ..100 => self.1.enqueue_params_batch(&self.0, &jobs).await?,
            _ => self.1.enqueue_params_copy(&self.0, &jobs).await?,
        };
        Ok(())
    }

    async fn unfinished(&self) -> Result<i64> {
        let counts = self.1.queue_counts(&self.0, "default").await?;
        Ok(counts.available + counts.running)
    }

    async fn work(&self, handler: Handler, stop: oneshot::Receiver<()>) -> Result<()> {
        let most = if handler.load == Load::Empty { 2000 } else { handler.load.workers() };
        let queue = QueueConfig { max_workers: most as u32, ..QueueConfig::default() };
        let client = Client::builder(self.0.clone())
            .queue("default", queue)
            .register::<Reminder, _, _>(move |job, _| {
                handler.clone().run(job.user).map(|()| Ok(JobResult::Completed))
            })
            .build()?;
        client.start().await?;
        stop.await.ok();
        client.shutdown(Duration::from_secs(60)).await;
        Ok(())
    }
}
