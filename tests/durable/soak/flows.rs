//! The replicas' handlers for workflows and gathered items. Each effect is a row of the table `effects`, written in
//! the transaction that completes its step or its run, so it must be there exactly once.

use std::{cell::Cell, env, time::Duration};

use actix_chime::{
    JobResult, Retry, Schedule,
    durable::{Completion, JobName, Jobs, JobsBuilder, Run, SignalName, StoreError},
};
use tokio_postgres::{Client, Error, NoTls};

use super::replica::now;

/// An effect fails while the server is down.
const UNTIL_DONE: Retry =
    Retry::attempts(u32::MAX).backoff(Duration::from_millis(50), Duration::from_millis(500));

pub const ORDER: JobName<()> = JobName::new("order").retry(UNTIL_DONE);
const PART: JobName<u64, u64> = JobName::new("part").with_output().retry(UNTIL_DONE);
const DIGEST: JobName<Vec<String>> = JobName::new("digest").retry(UNTIL_DONE);
pub const PARCEL: SignalName<u8> = SignalName::new("parcel");

const NAP: Duration = Duration::from_millis(300);

pub fn handlers(jobs: JobsBuilder) -> JobsBuilder {
    jobs.handler(ORDER, order).handler(PART, part).handler(DIGEST, digest)
}

/// The effects of the order with this key, once it has had the parcels 1 and 2.
pub fn effects_of_order(key: &str) -> [String; 2] {
    [format!("{key} charged"), format!("{key} slept true, parcels [1, 2], parts [10, 20, 30]")]
}

async fn order(run: Run<()>) -> JobResult {
    let key = run.key();
    let charge = run.step("charge", async |step| {
        let at = now();
        commit(&[format!("{key} charged")], step.completion(&at)?).await.map(|()| at)
    });
    let charged = charge.await?;
    run.sleep("nap", NAP).await;
    let woken = run.step("wake", async |_| Ok(now())).await?;
    let slept = woken - charged >= NAP.as_micros() as i64;

    let parts = run.start_all("parts", PART, [1, 2, 3]).await;
    let parcels = async { [run.wait("first", PARCEL).await, run.wait("second", PARCEL).await] };
    let (parcels, parts) = tokio::join!(parcels, run.wait("all", parts.all()));
    let parts = parts.into_iter().collect::<JobResult<Vec<_>>>()?;
    let summary = format!("{key} slept {slept}, parcels {parcels:?}, parts {parts:?}");
    commit(&[summary], run.completion(&())?).await
}

async fn part(run: Run<u64>) -> JobResult<u64> {
    run.step("multiply", async |_| Ok(10 * run.payload())).await
}

/// The item is its own effect.
pub async fn gather(jobs: &Jobs, item: String) -> Result<(), StoreError> {
    jobs.gather(DIGEST, "all", Schedule::after(NAP), &item).await.map(drop)
}

async fn digest(run: Run<Vec<String>>) -> JobResult {
    commit(run.payload(), run.completion(&())?).await
}

pub async fn connect(url: &str) -> Result<Client, Error> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

/// Runs `work` on a connection that is kept for the next call, since a password takes a debug build long to check.
pub async fn with_client<T>(
    url: &str,
    work: impl AsyncFnOnce(&mut Client) -> Result<T, Error>,
) -> Result<T, Error> {
    thread_local!(static IDLE: Cell<Option<Client>> = const { Cell::new(None) });
    let mut client = match IDLE.take().filter(|it| !it.is_closed()) {
        Some(client) => client,
        None => connect(url).await?,
    };
    work(&mut client).await.inspect(|_| IDLE.set(Some(client)))
}

async fn commit(effects: &[String], done: Completion) -> JobResult {
    let work = async |client: &mut Client| {
        let transaction = client.transaction().await?;
        transaction
            .execute("INSERT INTO public.effects SELECT unnest($1::text[])", &[&effects])
            .await?;
        transaction.execute(done.sql(), &[&done.parameter()]).await?;
        transaction.commit().await
    };
    Ok(with_client(&env::var("CHILD_STORE")?, work).await?)
}
