//! Real processes of a release beside this build's. `.ci/released mixed` builds them and runs this.

use std::{process::Command, time::Duration};

use actix_chime::{
    Calendar, Schedule, TimerActor,
    durable::{Jobs, StoreError},
};

use crate::{
    child::{Child, SLEEP},
    place::{Kind, Place, eventually},
    processes::{adds, all, check_at_least_once, drained},
};

fn released(place: &Place) -> Child {
    let tests = std::env::var("CHIME_RELEASED_TESTS").expect("the path of a release's tests");
    Child::of(Command::new(tests), "steady replica", &place.location)
}

#[actix::test]
#[ignore = "needs a build of the release: run `.ci/released mixed`"]
async fn no_job_is_lost_or_run_twice_through_a_rolling_deploy_and_its_rollback() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let (place, mut children) = (Place::new(kind).await, Vec::<Child>::new());
        for (number, is_new) in [false, false, true, true, false, false].into_iter().enumerate() {
            let mut child = if is_new {
                Child::start("steady replica", &place.location)
            } else {
                released(&place)
            };
            child.awaits("ready").await;
            child.write(adds(number, 300, 3000, 20));
            eventually("all are stored", async || child.said("stored ").len() == 300).await;
            child.awaits("began ").await;
            children.push(child);
            if let Some(oldest) = number.checked_sub(2) {
                children[oldest].write("shutdown\n");
                assert!(
                    children[oldest].wait().await && children[oldest].said("stopped ") == ["true"]
                );
            }
        }
        drained(&place.sql().await).await;
        assert_eq!(check_at_least_once(&mut children).await, 0);
        assert_eq!(all(&children, "ended ").len(), 1800);
        assert_eq!(
            Vec::from_iter(
                all(&children, "event ").iter().filter(|it| !it.ends_with("#1 Finished"))
            ),
            [""; 0]
        );
    }
}

#[actix::test]
#[ignore = "needs a build of the release: run `.ci/released mixed`"]
async fn finishing_the_upgrade_waits_for_the_release_and_then_shuts_it_out() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
        let mut old = released(&place);
        old.awaits("ready").await;
        let jobs = Jobs::builder(&timers, place.store()).start().await.unwrap();
        if kind == Kind::Postgres {
            assert!(matches!(jobs.finish_upgrade().await, Err(StoreError::OldBuild(_))));
        }
        old.write("add long 0 60000\n");
        old.awaits("began long").await;
        assert!(matches!(jobs.finish_upgrade().await, Err(StoreError::OldBuild(_))));
        old.kill().await;
        // Its lease is all that is left of it.
        assert!(matches!(jobs.finish_upgrade().await, Err(StoreError::OldBuild(_))));
        place.sql().await.execute("DELETE FROM jobs").await;

        let mut new = Child::replica(&place.location).await;
        new.write("add long 0 60000\n");
        new.awaits("began long").await;
        eventually("it is finished", async || jobs.finish_upgrade().await.is_ok()).await;
        assert_eq!(jobs.finish_upgrade().await, Ok(()));
        let mut late = released(&place);
        assert!(!late.wait().await && late.said("").concat().contains("NewerSchema"));
    }
}

/// The store is one that this build has made.
#[actix::test]
#[ignore = "needs a build of the release: run `.ci/released mixed`"]
async fn the_release_takes_a_grouped_job_over_from_a_dead_replica_and_runs_its_replacement() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
        let jobs = Jobs::builder(&timers, place.store()).start().await.unwrap();
        let (mut new, old) = (Child::replica(&place.location).await, released(&place));
        old.awaits("ready").await;
        let store = |key, millis| {
            jobs.schedule(SLEEP, key, Schedule::after(Duration::ZERO).group("a"), &millis)
        };
        store("replaced", 60_000).await.unwrap();
        new.awaits("began replaced").await;
        store("replaced", 0).await.unwrap();
        new.kill().await;
        store("waiting", 0).await.unwrap();
        old.awaits("event sleep/replaced#1 Finished").await;
        assert_eq!(old.said("began ").len(), 1);
    }
}

#[actix::test]
#[ignore = "needs a build of the release: run `.ci/released mixed`"]
async fn the_release_leaves_groups_and_calendars_that_it_cannot_read_for_this_build() {
    for kind in [Kind::Sqlite, Kind::Postgres] {
        let (place, timers) = (Place::new(kind).await, TimerActor::builder().start().unwrap());
        let mut old = released(&place);
        old.awaits("ready").await;
        let jobs = Jobs::builder(&timers, place.store()).start().await.unwrap();
        let rule: Calendar = "DTSTART:20200101T000000Z RRULE:FREQ=SECONDLY".parse().unwrap();
        jobs.schedule(SLEEP, "grouped", Schedule::after(Duration::ZERO).group("a"), &0)
            .await
            .unwrap();
        jobs.schedule(SLEEP, "rule", Schedule::calendar(rule).limit(1), &0).await.unwrap();
        old.awaits("event sleep/rule StoreFailed").await;
        old.kill().await;
        assert_eq!(old.said("began "), [""; 0]);
        let new = Child::replica(&place.location).await;
        eventually("both have run", async || new.said("ended ").len() == 2).await;
    }
}
