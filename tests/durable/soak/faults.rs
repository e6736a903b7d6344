//! Kills, freezes, restarts and rewrites of the tables, in rounds that have each of them.

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, Instant},
};

use fastrand::Rng;
use nix::sys::signal::Signal;
use tokio::task::spawn_blocking;

use super::{
    Soak,
    fleet::{Replica, SIZE, SURVIVORS},
    levels::connect,
    pause_ms,
    replica::{LEASE, now},
};
use crate::{
    place::{PATIENCE, TABLES},
    server::Server,
};

const CLUSTERED: [&str; 4] = ["jobs", "definitions", "steps", "inbox"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kill,
    ShortFreeze,
    FreezePastLease,
    ServerRestart,
    ServerCrash,
    VacuumFull,
    Cluster,
}

/// Goes on to the end of a round, and until a lease has been lost. Returns how many there were of each.
pub async fn run(soak: &Soak, length: Duration, mut random: Rng) -> BTreeMap<Fault, u32> {
    use Fault::*;
    let (began, mut counts, lease) = (Instant::now(), BTreeMap::new(), LEASE.as_millis() as u64);
    let has_takeover = || soak.ledger.borrow().attempts.iter().any(|it| it.number > 1);
    while began.elapsed() < length || !has_takeover() {
        assert!(began.elapsed() < length + 5 * PATIENCE, "nothing was ever taken over");
        let mut round = [
            Kill,
            Kill,
            ShortFreeze,
            FreezePastLease,
            ServerRestart,
            ServerCrash,
            VacuumFull,
            Cluster,
        ];
        random.shuffle(&mut round);
        for fault in round {
            pause_ms(random.u64(200..4000)).await;
            let (any, mortal) = (random.usize(..SIZE), random.usize(SURVIVORS.len()..SIZE));
            println!("{} {fault:?}", now());
            match fault {
                Kill => replace(soak, mortal).await,
                ShortFreeze => freeze(soak, any, random.u64(10..lease / 4)).await,
                FreezePastLease => freeze(soak, any, random.u64(lease..2 * lease)).await,
                ServerRestart => outage(soak, Server::stop, random.u64(..lease / 4)).await,
                ServerCrash => outage(soak, Server::crash, random.u64(..lease * 3 / 2)).await,
                VacuumFull => rewrite(soak, TABLES.map(|it| format!("VACUUM FULL {it}"))).await,
                Cluster => {
                    rewrite(soak, CLUSTERED.map(|it| format!("CLUSTER {it} USING {it}_pkey"))).await
                }
            }
            *counts.entry(fault).or_default() += 1;
        }
    }
    soak.is_over.set(true);
    counts
}

async fn replace(soak: &Soak, index: usize) {
    let next = Replica::start(&soak.place.location, &mut soak.ledger.borrow_mut());
    let mut last = mem::replace(&mut soak.fleet.borrow_mut().0[index], next);
    last.kill().await;
    last.listen(&mut soak.ledger.borrow_mut());
}

async fn freeze(soak: &Soak, index: usize, millis: u64) {
    let send = |signal| {
        let replica = &mut soak.fleet.borrow_mut().0[index];
        replica.child.signal(signal);
        replica.is_frozen = signal == Signal::SIGSTOP;
    };
    send(Signal::SIGSTOP);
    pause_ms(millis).await;
    send(Signal::SIGCONT);
}

async fn outage(soak: &Soak, stop: fn(&Server), millis: u64) {
    let server = soak.server.clone();
    let outage = move || {
        stop(&server);
        std::thread::sleep(Duration::from_millis(millis));
        server.recover();
    };
    spawn_blocking(outage).await.unwrap();
}

/// Each statement moves every row of a table. It waits for the transactions that have used the table, and
/// all others wait behind it.
async fn rewrite(soak: &Soak, statements: impl IntoIterator<Item = String>) {
    let client = connect(&soak.place.location).await.unwrap();
    for statement in statements {
        client.batch_execute(&statement).await.unwrap();
    }
}
