//! Replicas share a PostgreSQL server and a steady load of jobs and workflows, while they are killed and frozen, the server
//! restarts, its tables are rewritten and the application keeps transactions open. `judge` then holds
//! what they did to the promises.
//!
//! `CHIME_SOAK_SECONDS` says for how long. `CHIME_SOAK_SEED` chooses other faults and another load.

mod application;
mod faults;
mod fleet;
mod flows;
mod judge;
mod ledger;
mod levels;
mod load;
mod orders;
mod replica;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use actix_chime::{TimerActor, durable::Jobs};
use fastrand::Rng;
use tokio::time::sleep;

pub use self::replica::run as replica;
use self::{fleet::Fleet, ledger::Ledger};
use crate::{
    place::{PATIENCE, Place, QUICK},
    server::Server,
    world::secs,
};

struct Soak {
    server: Arc<Server>,
    place: Place,
    /// It has no handlers, and is never killed or frozen.
    jobs: Jobs,
    fleet: RefCell<Fleet>,
    ledger: RefCell<Ledger>,
    is_over: Cell<bool>,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |it| it.trim().parse().unwrap())
}

async fn pause_ms(millis: u64) {
    sleep(Duration::from_millis(millis)).await;
}

#[actix::test]
async fn nothing_is_early_lost_doubled_past_a_limit_or_leaked() {
    let (length, seed) = (secs(setting("CHIME_SOAK_SECONDS", 12)), setting("CHIME_SOAK_SEED", 0));
    println!("seed {seed}");
    let server = Arc::new(Server::start(&format!("{QUICK}\nautovacuum_naptime = 2s"), &[]));
    let (place, timers) = (Place::on(&server).await, TimerActor::builder().start().unwrap());
    let mut ledger = Ledger::default();
    let fleet = Fleet::start(&place.location, &mut ledger).await.into();
    let jobs = Jobs::builder(&timers, place.store()).start().await.unwrap();
    let soak = Soak { server, place, jobs, fleet, ledger: ledger.into(), is_over: false.into() };

    let (mut random, began) = (Rng::with_seed(seed), Instant::now());
    load::set_limits(&soak).await;
    orders::prepare(&soak).await;
    let ((), (), (), faults, samples) = tokio::join!(
        orders::run(&soak, random.fork()),
        application::run(&soak, random.fork()),
        load::run(&soak, random.fork()),
        faults::run(&soak, length, random.fork()),
        levels::sample(&soak),
    );
    println!("{:.0?} with {faults:?}", began.elapsed());

    let (left, effects) = (soak.drain().await, orders::effects(&soak).await);
    soak.ledger.borrow_mut().effects = HashMap::from_iter(effects);
    let fleet = soak.fleet.into_inner();
    let mut ledger = soak.ledger.into_inner();
    fleet.stop(&mut ledger).await;
    let broken = [judge::judge(&ledger), levels::judge(&samples), Vec::from_iter(left)].concat();
    assert!(broken.is_empty(), "{broken:#?}");
}

impl Soak {
    /// Waits until every job has run and all is forgotten but the series and their last 12 entries, for
    /// as long as that gets nearer. Returns what is left.
    async fn drain(&self) -> Option<String> {
        const LEFT: &str = "SELECT count(*), left(string_agg(it, ' '), 4000) FROM (
            SELECT 'job ' || jobs::text AS it FROM jobs
                WHERE state <> 'scheduled' OR coalesce(wake_at < now() + interval '1 day', true)
            UNION ALL SELECT 'history ' || history::text FROM history
                WHERE id NOT IN (SELECT last.id FROM history AS last JOIN jobs USING (name, key)
                    WHERE (name, key) = (history.name, history.key)
                    ORDER BY last.ended_at DESC, last.id DESC LIMIT 12)
            UNION ALL SELECT 'definition ' || definitions::text FROM definitions
                WHERE id NOT IN (SELECT id FROM jobs)
            UNION ALL SELECT 'step ' || steps::text FROM steps
            UNION ALL SELECT 'message ' || inbox::text FROM inbox
            UNION ALL SELECT 'refused ' || refused_messages::text FROM refused_messages
            UNION ALL SELECT 'turn ' || turns::text FROM turns
            UNION ALL SELECT 'replica ' || replicas::text FROM replicas WHERE expires_at < now()
            ) AS rows";
        // A replica that was killed is shown for a day.
        const AGE_THE_DEAD: &str = "UPDATE replicas SET expires_at = expires_at - interval '1 day'
            WHERE expires_at BETWEEN now() - interval '1 day' AND now()";
        let client = levels::connect(&self.place.location).await.unwrap();
        let (mut least, mut since) = (i64::MAX, Instant::now());
        loop {
            client.batch_execute(AGE_THE_DEAD).await.unwrap();
            let row = client.query_one(LEFT, &[]).await.unwrap();
            let (count, left) = (row.get(0), row.get::<_, Option<String>>(1)?);
            if count < least {
                (least, since) = (count, Instant::now());
            } else if since.elapsed() > PATIENCE {
                return Some(format!("{count} rows are left: {left}"));
            }
            pause_ms(500).await;
        }
    }
}
