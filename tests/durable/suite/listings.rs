//! A listing gives the same jobs whether they lie close together or far apart among the keys.

use std::collections::BTreeSet;

use actix_chime::durable::{JobState, Jobs, Query, Scope};

use crate::{place::Kind, world::*};

on_both_stores!(pages_and_counts_are_whole_however_sparse_their_jobs_are);

const JOBS: u32 = 7000;

/// The state and the group of each job. The rare ones are too few for any page to find them near.
const STATE: &str = "CASE WHEN generation % 1500 = 0 THEN 'paused'
    WHEN generation % 700 = 1 THEN 'scheduled' ELSE 'failed' END";
const GROUP: &str = "CASE WHEN generation % 2 = 0 THEN NULL
    WHEN generation % 1401 = 0 OR generation % 1400 = 1 THEN 'rare' ELSE 'common' END";

fn state_of(n: u32) -> JobState {
    match (n % 1500, n % 700) {
        (0, _) => JobState::Paused,
        (_, 1) => JobState::Scheduled,
        _ => JobState::Failed,
    }
}

fn group_of(n: u32) -> Option<&'static str> {
    let is_rare = n.is_multiple_of(1401) || n % 1400 == 1;
    (n % 2 == 1).then_some(if is_rare { "rare" } else { "common" })
}

async fn keys(jobs: &Jobs, query: Query) -> Vec<String> {
    let (mut keys, mut next) = (Vec::new(), Some(query));
    while let Some(query) = next {
        let page = jobs.list(query).await.unwrap();
        keys.extend(page.jobs().iter().map(|job| job.key().to_owned()));
        next = page.next();
    }
    keys
}

async fn pages_and_counts_are_whole_however_sparse_their_jobs_are(kind: Kind) {
    let world = World::new(kind).await;
    world.sql.fill(JOBS, "0", "'{}'").await;
    let is_scheduled = "state = 'scheduled' AND job_group IS";
    let changes = format!(
        "UPDATE jobs SET state = {STATE}, job_group = {GROUP};
         UPDATE jobs SET wake_at = CASE WHEN {is_scheduled} NULL THEN wake_at END,
             ready_at = CASE WHEN {is_scheduled} NOT NULL THEN wake_at END"
    );
    world.sql.execute(&changes).await;
    // One scheduled job stays outside a group, so that both kinds of queue have some.
    let ungroup = "UPDATE jobs SET job_group = NULL, wake_at = ready_at, ready_at = NULL";
    world.sql.execute(&format!("{ungroup} WHERE generation = 701")).await;
    let jobs = world.producer().await;

    let states = [JobState::Scheduled, JobState::Paused, JobState::Failed];
    for group in [None, Some("rare"), Some("common")] {
        let counts = jobs.counts(group.map_or(Scope::all(), |it| Scope::all().group(it))).await;
        let counts = counts.unwrap().remove(0);
        for state in states.map(Some).into_iter().chain([None]) {
            let matches = |&n: &u32| {
                state.is_none_or(|it| it == state_of(n))
                    && group.is_none_or(|it| n != 701 && group_of(n) == Some(it))
            };
            let expected = (1..=JOBS).filter(matches).map(|n| format!("filled-{n}"));
            let expected = Vec::from_iter(BTreeSet::from_iter(expected));
            let query = state.map_or(Query::all(), Query::in_state);
            let query = group.into_iter().fold(query, Query::group);
            let (size, asked) = (expected.len() / 3 + 1, format!("{state:?} in {group:?}"));
            for query in [query.clone(), query.name(WORK)] {
                assert_eq!(jobs.count(query.clone()).await, Ok(expected.len() as u64), "{asked}");
                assert_eq!(keys(&jobs, query.limit(size.min(1000))).await, expected, "{asked}");
            }
            let counted = state.map_or(counts.total(), |it| counts.in_state(it));
            assert_eq!(counted, expected.len() as u64, "{asked}");
        }
    }
}
