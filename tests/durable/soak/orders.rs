//! The load of workflows, and of items that every process gathers under one key at the same moment.

use actix_chime::{Schedule, durable::Signal};
use fastrand::Rng;
use tokio_postgres::{Client, Error};

use super::{
    Soak,
    flows::{ORDER, PARCEL, connect, effects_of_order, gather, with_client},
    load::{answer, every, insist},
    pause_ms,
};
use crate::{place::eventually, world::secs};

pub async fn prepare(soak: &Soak) {
    let tables =
        "CREATE TABLE public.effects (effect text); CREATE TABLE public.parcels (key text UNIQUE)";
    connect(&soak.place.location).await.unwrap().batch_execute(tables).await.unwrap();
}

pub async fn run(soak: &Soak, mut random: Rng) {
    tokio::join!(
        every(soak, 400, random.fork(), |number, random| order(soak, number, random)),
        every(soak, 100, random.fork(), |number, _| items(soak, number)),
    );
}

/// How often each effect has happened.
pub async fn effects(soak: &Soak) -> Vec<(String, i64)> {
    let client = connect(&soak.place.location).await.unwrap();
    let rows = client.query("SELECT effect, count(*) FROM public.effects GROUP BY 1", &[]).await;
    rows.unwrap().iter().map(|row| (row.get(0), row.get(1))).collect()
}

/// Its signals come early, while it runs, or while it waits.
async fn order(soak: &Soak, number: u64, mut random: Rng) {
    let (key, jobs) = (format!("order-{number}"), &soak.jobs);
    insist(async || jobs.schedule_if_absent(ORDER, &key, Schedule::after(secs(0)), &()).await)
        .await;
    soak.ledger.borrow_mut().promised.extend(effects_of_order(&key));
    let first = Signal::new(ORDER, &key, PARCEL, &1).unwrap().id("repeated").unwrap();
    for _ in 0..2 {
        pause_ms(random.u64(..400)).await;
        insist(async || jobs.signal(&first).await).await;
    }
    let send = async |client: &mut Client| send_second(client, &key).await;
    let is_sent = async || {
        with_client(&soak.place.location, send).await.is_ok() || (pause_ms(100).await, false).1
    };
    eventually("the second parcel is sent", is_sent).await;
}

/// The row of `parcels` tells whether a commit whose answer was lost has happened.
async fn send_second(client: &mut Client, key: &str) -> Result<(), Error> {
    let transaction = client.transaction().await?;
    let mark = "INSERT INTO public.parcels VALUES ($1) ON CONFLICT DO NOTHING";
    if transaction.execute(mark, &[&key]).await? == 1 {
        let signal = Signal::new(ORDER, key, PARCEL, &2).unwrap();
        transaction.execute(signal.sql(), &[&signal.parameter()]).await?;
    }
    transaction.commit().await
}

async fn items(soak: &Soak, number: u64) {
    for (index, replica) in soak.fleet.borrow_mut().0.iter_mut().enumerate() {
        if !replica.is_frozen {
            replica.child.write(format!("gather item-{number}-{index}\n"));
        }
    }
    let item = format!("item-{number}");
    if answer(gather(&soak.jobs, item.clone()).await).is_some() {
        soak.ledger.borrow_mut().promised.push(item);
    }
}
