//! apalis fetches 500 jobs at a time, hears of new ones through its pub-sub, and does not lock each. It
//! is only in the rows of empty jobs.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use apalis::prelude::*;
use apalis_postgres::{Config, PostgresStorage};
use futures::FutureExt;
use sqlx::{PgPool, postgres::PgPoolOptions};
use tokio::sync::oneshot;

use crate::{Handler, Load, Peer, Reminder, reminder};

pub struct Apalis(PgPool);

impl Apalis {
    fn storage(&self) -> PostgresStorage<Reminder> {
        let config = Config::default().queue("remind").batch_size(500).lock_tasks(false);
        PostgresStorage::new(&self.0).with_config(config)
    }
}

impl Peer for Apalis {
    async fn open(url: &str) -> Result<Self> {
        let pool = PgPoolOptions::new().max_connections(25).connect(url).await?;
        PostgresStorage::setup(&pool).await?;
        Ok(Apalis(pool))
    }

    async fn store(&self, load: Load, users: Range<usize>) -> Result<()> {
        Ok(self.storage().push_bulk(users.map(|user| reminder(load, user)).collect()).await?)
    }

    async fn unfinished(&self) -> Result<i64> {
        let sql = "SELECT count(*) FROM apalis.jobs WHERE status <> 'Done'";
        Ok(sqlx::query_scalar(sql).fetch_one(&self.0).await?)
    }

    async fn work(&self, handler: Handler, stop: oneshot::Receiver<()>) -> Result<()> {
        let workers = handler.load.workers();
        let remind = move |job: Reminder| handler.clone().run(job.user).map(Ok::<_, BoxDynError>);
        let backend = self.storage().with_pubsub().poll_with_interval(Duration::from_secs(10));
        let worker =
            WorkerBuilder::new("worker").backend(backend).concurrency(workers).build(remind);
        Ok(worker.run_until(stop.map(|_| Ok::<_, std::io::Error>(()))).await?)
    }
}
