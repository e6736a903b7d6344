//! The application's own transactions, which store jobs through the inbox. Some stay open for longer than
//! a lease, and some are rolled back.

use actix_chime::{Schedule, durable::Enqueue};
use fastrand::Rng;
use tokio_postgres::Error;

use super::{
    Soak,
    flows::connect,
    ledger::Job,
    load::{MS, acknowledge, every, note},
    pause_ms,
    replica::{PLAIN, now, time},
};

pub async fn run(soak: &Soak, random: Rng) {
    // A transaction fails while the server is down. Its jobs then may or may not have been stored.
    let step = async |number, random| _ = transaction(soak, number, random).await;
    every(soak, 300, random, step).await;
}

async fn transaction(soak: &Soak, number: u64, mut random: Rng) -> Result<(), Error> {
    let mut client = connect(&soak.place.location).await?;
    let transaction = client.transaction().await?;
    let (commits, mut keys) = (random.u8(..5) > 0, Vec::new());
    for index in 0..random.u8(1..6) {
        let (key, due) = (format!("sent-{number}-{index}"), now() + random.i64(0..1000 * MS));
        // The other load uses these groups too.
        let group = random.bool().then(|| format!("tenant-{}", random.u8(..4)));
        let when = group.iter().fold(Schedule::at(time(due)), |when, it| when.group(it.as_str()));
        if commits {
            note(soak, &key, Job { name: PLAIN.as_str(), group, ..Job::default() }, due, None);
        } else {
            soak.ledger.borrow_mut().rolled_back.push(key.clone());
        }
        let job = Enqueue::new(PLAIN, &key, when, &(0, random.u64(..30))).unwrap();
        transaction.execute(job.sql(), &[&job.parameter()]).await?;
        keys.push(key);
    }
    pause_ms(if random.u8(..12) == 0 { random.u64(2000..6000) } else { random.u64(..50) }).await;
    if !commits {
        return transaction.rollback().await;
    }
    transaction.commit().await?;
    keys.iter().for_each(|key| acknowledge(soak, key, 0));
    Ok(())
}
