//! A message leaves the same rows as the call. Random programs run on two keys side by side: one through
//! `Jobs`, and the other through `Enqueue` and SQL.

use std::collections::BTreeSet;

use actix_chime::{
    Cron, Missed, Overlap, Pool, Retry, Schedule, When,
    durable::{Action, Enqueue, Jobs},
};
use fastrand::Rng;
use serde_json::Value;

use crate::{place::Kind, world::*};

on_both_stores![random_programs_leave_the_same_rows_and_history];

struct Twins {
    world: World,
    jobs: Jobs,
    random: Rng,
    /// That of the calls, and that of the messages.
    keys: [String; 2],
}

impl Twins {
    async fn store<K>(&mut self, when: When<K>)
    where
        When<K>: Clone,
    {
        let random = &mut self.random;
        let retry = Retry::attempts(random.u32(1..4)).without_jitter();
        let when = when.retry(retry).priority(random.i8(-1..2));
        let when = if random.bool() { when.group("acme") } else { when };
        let script =
            Script { takes: random.u64(..4), ..fails(random.u32(..3), How::RetryAfter(2)) };
        let message = Enqueue::new(WORK, &self.keys[1], when.clone(), &script).unwrap();
        if random.u8(..4) == 0 {
            self.jobs.schedule_if_absent(WORK, &self.keys[0], when, &script).await.unwrap();
            self.world.sql.send(&message.if_absent()).await;
        } else {
            self.jobs.schedule(WORK, &self.keys[0], when, &script).await.unwrap();
            self.world.sql.send(&message).await;
        }
    }

    async fn step(&mut self) {
        let (span, now) = (secs(self.random.u64(1..4)), self.world.timers.wall_time());
        let overlap = self.random.choice([Overlap::Skip, Overlap::QueueOne]).unwrap();
        match self.random.u8(..10) {
            0 => self.store(Schedule::after(span)).await,
            1 => self.store(Schedule::at(now + span)).await,
            2 => {
                self.store(Schedule::every(span).limit(4).missed(Missed::Burst(3)).overlap(overlap))
                    .await
            }
            3 => self.store(Schedule::fixed_delay(span).until(secs(20)).stop_on_failure()).await,
            4 => {
                self.store(
                    Schedule::cron(Cron::new("*/3 * * * * *", "Asia/Tokyo").unwrap())
                        .overlap(overlap),
                )
                .await
            }
            5 => {
                self.jobs.cancel(WORK, &self.keys[0]).await.unwrap();
                self.world.sql.cancel(&self.keys[1]).await;
            }
            6 => {
                let action = self.random.choice([Action::Pause, Action::Resume]).unwrap();
                for key in &self.keys {
                    self.jobs.act(WORK, key, action).await.unwrap();
                }
            }
            _ => self.world.pass(span.as_secs()).await,
        }
    }

    /// Every column of the job and of its definition, and its history. Of what is drawn at random or is its own,
    /// it shows only whether it is there.
    async fn rows(&self, kind: Kind, key: &str) -> (Option<Value>, Vec<String>) {
        let row = match kind {
            Kind::Postgres => "(to_jsonb(jobs) || to_jsonb(definitions))::text".into(),
            Kind::Sqlite => {
                let columns =
                    "SELECT quote(name) || ', ' || name FROM pragma_table_info('chime_jobs')";
                let columns = self.world.sql.texts(columns).await.join(", ");
                format!("json_object({columns}, 'spec', spec, 'payload', payload)")
            }
        };
        let sql = format!("SELECT {row} FROM jobs JOIN definitions USING (id) WHERE key = '{key}'");
        let row = self.world.sql.texts(&sql).await.pop().map(|row| {
            let mut row: Value = serde_json::from_str(&row).unwrap();
            row["progress"] =
                serde_json::from_str(row["progress"].as_str().unwrap_or("null")).unwrap();
            let generation = row["generation"].clone();
            blur(&mut row, &generation);
            row
        });
        (row, past(&self.jobs, key).await)
    }
}

fn blur(value: &mut Value, generation: &Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|it| blur(it, generation)),
        Value::Object(fields) => {
            for (name, field) in fields {
                match name.as_str() {
                    "generation" => *field = (field == generation).into(),
                    "id" | "key" | "ticket" | "token" | "edited_by" => {
                        *field = field.is_null().into()
                    }
                    _ => blur(field, generation),
                }
            }
        }
        _ => {}
    }
}

async fn random_programs_leave_the_same_rows_and_history(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start_with(Pool::builder().workers(16)).await;
    let mut twins = Twins { world, jobs, random: Rng::with_seed(0), keys: Default::default() };
    let mut states = BTreeSet::new();
    for seed in 0..12 {
        (twins.random, twins.keys) =
            (Rng::with_seed(seed), ["call", "message"].map(|it| format!("{it} {seed}")));
        for step in 0..30 {
            twins.step().await;
            // Under a manual clock, SQLite cannot tell when a message was sent. This applies it at once.
            state(&twins.jobs, &twins.keys[1]).await;
            twins.world.settle().await;
            let called = twins.rows(kind, &twins.keys[0]).await;
            assert_eq!(twins.rows(kind, &twins.keys[1]).await, called, "seed {seed}, step {step}");
            states.extend(called.0.map(|row| row["state"].to_string()));
        }
        for key in &twins.keys {
            twins.jobs.delete(WORK, key).await.unwrap();
        }
    }
    assert_eq!(states.len(), 7, "{states:?}");
}
