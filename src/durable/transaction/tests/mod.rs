//! The model's own tests.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

mod edits;
pub(crate) mod saved;
pub(crate) mod table;

use table::Table;

use super::{
    applied::Applied,
    op::{Op, Transaction},
};
use crate::{
    durable::{
        claim::{Breadth, Want, WantedName},
        format::{JobKey, Micros, Progress, Row, Stage, StoredStep, to_json},
        model::{Claim, DECODED, Definition, Ending, Mode, Rules, Timing},
    },
    schedule::{Cadence, Missed, Overlap, Plan, Retry, When},
};

pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) fn rules() -> Rules {
    Rules {
        replica: "here".into(),
        lease: 5 * SECOND,
        remember: 86_400 * SECOND,
        max_takeovers: u32::MAX,
        names: Arc::default(),
    }
}

pub(crate) fn storing(plan: Plan, payload: &str, mode: Mode) -> Op {
    Op::Put(Arc::new(Definition::new(plan, payload.into(), Instant::now()).unwrap()), mode)
}

pub(super) fn key() -> JobKey {
    JobKey::new("name", "key").unwrap()
}

impl Table {
    pub(super) fn change(&mut self, ops: impl IntoIterator<Item = Op>) -> Applied {
        self.transact(&Transaction::of(rules(), ops.into_iter().map(|op| (key(), op)).collect()))
    }

    fn put(&mut self, plan: Plan) {
        self.change([storing(plan, "null", Mode::Replace)]);
    }

    pub(super) fn claim(&mut self, room: usize) -> Vec<Claim> {
        let (jobs_from, served_at) = (Some(Micros(0)), Micros(0));
        let name = WantedName {
            name: key().name,
            priority: 0,
            most: room,
            jobs_from,
            turns_from: None,
            announced: None,
            served_at,
        };
        let wants = vec![Want {
            names: vec![name],
            room,
            breadth: Breadth { free: room, ..Breadth::default() },
        }];
        self.transact(&Transaction { wants, ..Transaction::of(rules(), Vec::new()) })
            .claimed
            .remove(0)
            .claims
    }

    pub(super) fn finish(&mut self, claims: &[Claim]) {
        let end = |it: &Claim| Op::End {
            token: it.token,
            ending: Ending::Done(None),
            timing: Timing::default(),
        };
        self.change(claims.iter().map(end));
    }

    fn row(&self) -> Option<&Row> {
        self.rows.get(&key())
    }
}

#[test]
fn a_burst_is_decoded_once_for_each_transaction() {
    let mut table = Table::default();
    table.put(
        When::repeating(Cadence::Rate(SECOND))
            .overlap(Overlap::Allow)
            .missed(Missed::Burst(1000))
            .plan,
    );
    table.now = Micros(0).plus(1000 * SECOND);
    let (before, claims) = (DECODED.get(), table.claim(1000));
    table.change(claims.iter().map(|it| Op::Renew { token: it.token, begins: false }));
    table.finish(&claims);
    assert_eq!((claims.len(), DECODED.get() - before), (1000, 3));
    assert_eq!(table.row().unwrap().stage, Stage::Scheduled);
}

#[test]
fn the_stored_forms_are_those_of_format_3() {
    let mut table = Table::default();
    let cron = crate::calendar::Cron::new("30 2 * * *", "Europe/Berlin").unwrap();
    let when = When::repeating(Cadence::Calendar(cron.into())).missed(Missed::Burst(2)).limit(9);
    table.put(when.retry(Retry::attempts(3)).timeout(SECOND).until(999_999 * SECOND).plan);
    let row = table.row().unwrap();
    let spec = concat!(
        r#"{"v":3,"repeat":{"pace":{"calendar":"CRON_TZ=Europe/Berlin 30 2 * * *"},"#,
        r#""first":null,"until":{"after_us":999999000000},"limit":9,"missed":{"burst":2},"#,
        r#""overlap":"skip","stop_on_failure":false},"#,
        r#""retry":{"attempts":3,"first_us":1000000,"cap_us":300000000,"jitter":true},"#,
        r#""timeout_us":1000000}"#,
    );
    assert_eq!(&*row.spec, spec);
    assert_eq!(row.progress.as_deref(), Some(r#"{"left":9,"end":999999000000}"#));
}

#[test]
fn the_stored_forms_are_those_of_format_3_for_workflows_too() {
    let step = concat!(
        r#"{"number":2,"round":1,"began":5,"at":7,"failures":1,"state":{"received":{"topic":"paid","signal":[null]}},"#,
        r#""failed":{"round":1,"before":3},"endings":{"t":[[0,{"finished":1.50}],[1,{"failed":"no"}],[2,"cancelled"]]}}"#,
    );
    assert_eq!(to_json(&serde_json::from_str::<StoredStep>(step).unwrap()), step);
    let progress = concat!(
        r#"{"runs":[{"generation":4,"due":0,"round":1,"step_bytes":2048,"awaits":{"steps":["pay"],"topics":{"paid":1}}}],"#,
        r#""ties":{"parent":{"job":{"name":"a","key":"b"},"topic":"t","index":3},"#,
        r#""children":[[{"generation":4,"due":0},{"topic":"u","name":"c","prefix":"d/","count":2}]],"#,
        r#""pending":{"u":[1,20]},"last_signal":1}}"#,
    );
    assert_eq!(Progress::parse(Some(progress)).unwrap().to_json().unwrap(), progress);
}

#[test]
fn a_schedule_from_a_later_release_is_left_as_it_is() {
    let mut table = Table::default();
    table.put(Plan::once(Duration::ZERO.into()));
    table.rows.get_mut(&key()).unwrap().spec = r#"{"v":4}"#.into();
    assert!(table.claim(1).is_empty());
    let row = table.row().unwrap();
    assert_eq!((&*row.spec, row.wake_at), (r#"{"v":4}"#, Some(Micros(10_000_000))));
    assert!(row.error.as_ref().unwrap().contains("version 4"));
}
