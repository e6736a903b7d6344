//! Why a job is not running.

use std::fmt;

use fastrand::Rng;
use jiff::Timestamp;

use crate::durable::{
    error::StoreError,
    format::{JobKey, LimitFor, Micros, ReplicaInfo, Row, Scope},
    model::DecodedJob,
    store::Database,
};

/// Why a job [waits](crate::durable::Jobs::why_waiting). Where several hold, it is the first in this list.
///
/// [`Jobs::why_waiting`](crate::durable::Jobs::why_waiting) has an example.
#[derive(Debug, Clone, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum WaitReason {
    /// It shows as running, but the replica that holds it has died.
    #[non_exhaustive]
    DeadReplica {
        /// That replica's name.
        replica: String,
        /// When its lease ends, and another replica may take the job over.
        until: Timestamp,
    },
    /// The job itself is paused.
    Paused,
    /// All the jobs of this scope are paused.
    PausedWith(Scope),
    /// Its payload, or something that its workflow has recorded or was sent, did not decode on the replica that last claimed it, for this reason. It is offered
    /// again at least every five minutes, and uses no attempt.
    Unreadable(String),
    /// Its workflow waits in these steps, of which at most eight are named.
    /// [`Jobs::steps`](crate::durable::Jobs::steps) says for what.
    #[non_exhaustive]
    Steps {
        /// Their names.
        names: Vec<String>,
        /// When the first of their sleeps, timeouts and retries is due.
        until: Option<Timestamp>,
    },
    /// Its next occurrence or retry comes at this time.
    NotDue(Timestamp),
    /// No replica that is alive has a handler for its name.
    NoHandler,
    /// As many are running as this limit's concurrency allows.
    Limit(LimitFor),
    /// Jobs are starting as quickly as a limit's rate allows.
    #[non_exhaustive]
    Rate {
        /// Whose limit it is.
        applies_to: LimitFor,
        /// Its rate.
        per_second: f64,
    },
    /// The workers are busy with jobs that are ahead of it.
    NoFreeWorker,
}

/// A sentence for a person, whose words may change in any release.
impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = |of: &LimitFor| if *of == LimitFor::Name { "name" } else { "group" };
        match self {
            WaitReason::DeadReplica { replica, until } => {
                write!(
                    f,
                    "Its replica {replica} has died. Another can take it over from {until:.0}."
                )
            }
            WaitReason::Paused => f.write_str("It is paused. Resume it to let it run."),
            WaitReason::PausedWith(scope) => write!(f, "There is a pause on {scope}."),
            WaitReason::Unreadable(_) => f.write_str("It waits for a replica that can read it."),
            WaitReason::Steps { names, .. } => {
                write!(f, "Its workflow waits in: {}.", names.join(", "))
            }
            WaitReason::NotDue(_) => f.write_str("It is not due yet."),
            WaitReason::NoHandler => {
                f.write_str("No replica that is alive has a handler for its name.")
            }
            WaitReason::Limit(of) => write!(f, "The limit of its {} is used up.", whose(of)),
            WaitReason::Rate { applies_to, per_second } => {
                write!(f, "The rate of its {} allows {per_second} a second.", whose(applies_to))
            }
            WaitReason::NoFreeWorker => {
                f.write_str("The workers are busy with jobs that are ahead of it.")
            }
        }
    }
}

// A stored rate is never NaN.
impl Eq for WaitReason {}

pub(super) async fn why_waiting(
    database: &dyn Database,
    (key, row): (JobKey, Row),
    has_handler_here: bool,
) -> Result<Option<WaitReason>, StoreError> {
    let job = DecodedJob::decode(&row, Rng::with_seed(0))?;
    let ready_at = match job.times() {
        (Some(until), _) => return dead_holder(database, &job, until).await,
        (None, None) if job.is_paused() || job.awaiting().is_none() => {
            return Ok(job.is_paused().then_some(WaitReason::Paused));
        }
        (None, at) => at.unwrap_or(Micros::NEVER),
    };
    let scope = Scope::of(&key.name, row.group.as_ref());
    let (now, budgets) = database.budgets(scope.clone()).await?;
    let mut scopes =
        [Scope::all(), scope.whole_name(), scope.in_any_name(), scope.clone()].into_iter();
    if let Some(scope) = scopes.find(|it| budgets.controls.get(it).is_some_and(|it| it.is_paused()))
    {
        return Ok(Some(WaitReason::PausedWith(scope)));
    }
    if let Some(error) = job.unreadable() {
        return Ok(Some(WaitReason::Unreadable(error.into())));
    }
    if let Some((awaited, until)) =
        job.awaiting().filter(|(_, until)| until.is_none_or(|at| now < at))
    {
        let names = awaited.steps.iter().map(|name| name.to_string()).collect();
        return Ok(Some(WaitReason::Steps { names, until: until.map(Micros::timestamp) }));
    }
    if now < ready_at {
        return Ok(Some(WaitReason::NotDue(Micros::timestamp(ready_at))));
    }
    let handles = |replica: &ReplicaInfo| replica.handlers.iter().any(|name| **name == *key.name);
    if !has_handler_here && !database.replicas(true).await?.iter().any(handles) {
        return Ok(Some(WaitReason::NoHandler));
    }
    let has_own_limit =
        budgets.controls.get(&scope).is_some_and(|it| it.limits.own.in_force().is_some());
    let of_group = scope.job_group().map(|group| match has_own_limit {
        true => (LimitFor::Group(group.into()), &budgets.open[&scope]),
        false => (LimitFor::EachGroup, &budgets.open[&scope]),
    });
    let limits = of_group.into_iter().chain([(LimitFor::Name, &budgets.open[&scope.whole_name()])]);
    let full = limits.clone().find(|(_, it)| it.is_full()).map(|(of, _)| WaitReason::Limit(of));
    let mut rates = limits.filter_map(|(applies_to, budget)| {
        Some(WaitReason::Rate { applies_to, per_second: budget.binding_rate(now)? })
    });
    Ok(full.or(rates.next()).or(Some(WaitReason::NoFreeWorker)))
}

async fn dead_holder(
    database: &dyn Database,
    job: &DecodedJob,
    until: Micros,
) -> Result<Option<WaitReason>, StoreError> {
    let holds = |replica: &ReplicaInfo| job.progress.is_leased_by(&replica.name);
    let dead =
        database.replicas(false).await?.into_iter().filter(holds).max_by_key(|it| it.seen_at);
    let Some(dead) = dead else { return Ok(None) };
    // A replica that has restarted under the same name may be the holder.
    let is_back = database.replicas(true).await?.iter().any(holds);
    Ok((!is_back).then(|| WaitReason::DeadReplica { replica: dead.name, until: until.timestamp() }))
}
