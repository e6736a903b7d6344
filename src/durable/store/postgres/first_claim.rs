//! Claiming new one-shots in one statement that is its own transaction.
//!
//! Most claims are of such jobs, and the model decides the same for each. So once it has claimed only
//! such jobs of a name, all with one spec, the server is asked to write what the model would. If it
//! meets any other job, a pause or a limit, it claims none, and the model has the next word. This saves a
//! round trip and a join (the rows `postgres_start` and `postgres_run` of the benchmark).

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use futures::{TryStreamExt, future::try_join3};
use parking_lot::Mutex;

use super::{
    rows::{heads, queue_values},
    session::{CLOCK_AND_FORMAT, Fault, Session, in_micros, micros, text},
};
use crate::durable::{
    claim::{Snapshot, Want},
    format::{JobKey, Micros, QueueId, Row, Stage},
    store::database::{FORMAT, snapshot_at},
    transaction::{Applied, Claimed, Transaction},
};

/// For each name whose last claim was of new one-shots alone, their spec.
#[derive(Default)]
pub(super) struct UsualSpecs(Mutex<HashMap<Arc<str>, Arc<str>>>);

/// The one queue of jobs that a transaction claims from, if it does nothing else.
fn sole_queue(transaction: &Transaction) -> Option<(&Want, &(QueueId, Micros))> {
    let ([], [want]) = (&transaction.ops[..], &transaction.wants[..]) else { return None };
    let [queue] = &want.queues[..] else { return None };
    Some((want, queue)).filter(|_| !queue.0.of_groups)
}

/// The spec of the due jobs, if they are all new one-shots with the same, and their name has no limit.
pub(super) fn usual_spec(snapshot: &Snapshot) -> Option<Arc<str>> {
    let mut due = snapshot.due.iter().flatten().map(|(_, row)| row);
    let has_limit = snapshot.budgets.controls.values().any(|it| it.limits.own.in_force().is_some());
    let first = due.clone().next().filter(|row| !has_limit && row.runs_once())?;
    due.all(|row| row.progress.is_none() && row.spec == first.spec).then(|| first.spec.clone())
}

impl UsualSpecs {
    /// Takes the `usual_spec` of a transaction, and what the model has decided.
    pub(super) fn learn(
        &self,
        transaction: &Transaction,
        spec: Option<Arc<str>>,
        applied: &Applied,
    ) {
        let Some((_, (queue, _))) = sole_queue(transaction) else { return };
        match spec.filter(|_| applied.unreadable.is_empty() && !applied.has_budgets) {
            Some(spec) => _ = self.0.lock().insert(queue.name.clone(), spec),
            None if applied.claimed[0].rows == 0 && !applied.has_budgets => {}
            None => _ = self.0.lock().remove(&queue.name),
        }
    }
}

fn statement() -> String {
    format!(
        r#"WITH store AS ({CLOCK_AND_FORMAT})
        UPDATE chime.jobs SET state = 'running', next_at = NULL,
            wake_at = (SELECT now + $6 * interval '1 us' FROM store),
            progress = concat('{{"runs":[{{"generation":', generation, ',"due":', {},
                ',"lease":{{"token":', hashtextextended(key, $7), (SELECT concat(',"until":', {} + $6, $8) FROM store))
        WHERE ctid = ANY ((
            SELECT CASE WHEN bool_and(is_usual IS TRUE) THEN array_agg(ctid) END FROM (
                SELECT ctid, state = 'scheduled' AND spec = $5 AND next_at = wake_at
                    AND num_nonnulls(progress, revision, failed_at, forget_at, error, paused_at, job_group, ready_at, ticket) = 0
                FROM chime.jobs WHERE name = $1 AND priority = $2 AND wake_at BETWEEN $3 AND (
                    SELECT now FROM store WHERE version <= {FORMAT} AND NOT EXISTS (
                        SELECT FROM chime.controls WHERE name IN ($1, '') AND job_group = ''
                            AND (limits LIKE '%"own"%' OR paused_at IS NOT NULL AND resumed_at IS NULL)))
                ORDER BY wake_at LIMIT $4 FOR UPDATE SKIP LOCKED) AS due (ctid, is_usual))::tid[])
        RETURNING key, generation, wake_at, progress, payload::text"#,
        in_micros("next_at"),
        in_micros("now"),
    )
}

/// Returns `None` if it has claimed nothing, whatever the reason.
pub(super) async fn claim(
    session: &Session,
    transaction: &Transaction,
    specs: &UsualSpecs,
) -> Result<Option<Applied>, Fault> {
    let is_able = session.is_direct && session.lacks.is_none();
    let Some((want, queue)) = sole_queue(transaction).filter(|_| is_able) else { return Ok(None) };
    let (QueueId { name, priority, .. }, rules) = (&queue.0, &transaction.rules);
    let Some(spec) = specs.0.lock().get(name).cloned() else { return Ok(None) };
    let (lease, seed) = (Micros(0).plus(rules.lease).0, snapshot_at(Micros(0)).seed);
    let rest = format!(r#","by":{}}}}}]}}"#, serde_json::Value::from(&*rules.replica));
    let values = queue_values(queue).one(want.room as i64).one(&*spec);
    let values = values.one(lease).one(seed as i64).one(rest);
    let claiming = async {
        let mut found = session.stream(&statement(), values).await?;
        let (mut until, mut claims) = (None, Vec::with_capacity(want.room));
        while let Some(it) = found.try_next().await? {
            until = Some(micros(it.try_get(2)?));
            let row = Row {
                generation: it.try_get(1)?,
                progress: it.try_get(3)?,
                ..Row::new(Stage::Running, *priority, spec.clone())
            };
            let job = JobKey { name: name.clone(), key: text(&it, 0)? };
            claims.extend(row.claim(&job, text(&it, 4)?)?);
        }
        Ok::<_, Fault>((until, claims))
    };
    // With any job still due, another claim follows at once, so it need not look beyond.
    let heads = heads(session, want, false, Micros(0));
    let ((), (until, mut claims), mut heads) =
        try_join3(session.catch_up(), claiming, heads).await?;
    let Some(until) = until else { return Ok(None) };
    let now = until.minus(Duration::from_micros(lease as u64));
    heads.iter_mut().for_each(|head| head.next = head.first.filter(|&at| at > now));
    claims.sort_by_key(|claim| claim.due);
    let claimed = vec![Claimed { rows: claims.len(), claims, heads }];
    Ok(Some(Applied { now, claimed, ..Applied::default() }))
}
