//! An action says what it did, and a preview says the same beforehand.

use actix_chime::{
    Cron, Schedule,
    durable::{Acted, Action, Query},
};
use fastrand::Rng;

use crate::{place::Kind, world::*};

on_both_stores!(
    a_preview_changes_nothing_and_the_action_then_does_what_it_said,
    an_effect_has_its_times_and_its_counts
);

async fn a_preview_changes_nothing_and_the_action_then_does_what_it_said(kind: Kind) {
    use Action::*;
    let (world, mut random, mut changes) = (World::new(kind).await, Rng::with_seed(7), 0);
    let jobs = world.start().await;
    for step in 0..120 {
        let key = random.choice(["once", "rate", "delay", "calendar"]).unwrap();
        let script = [note(""), takes(5), fails(1, How::Permanent), fails(1, How::RetryAfter(9))];
        let (script, period) = (random.choice(script).unwrap(), secs(4));
        let calendar = Schedule::cron(Cron::new("*/5 * * * * *", "UTC").unwrap());
        match key {
            "once" => jobs.schedule_if_absent(WORK, key, Schedule::after(period), &script).await,
            "rate" => jobs.schedule_if_absent(WORK, key, Schedule::every(period), &script).await,
            "delay" => {
                jobs.schedule_if_absent(WORK, key, Schedule::fixed_delay(period), &script).await
            }
            _ => jobs.schedule_if_absent(WORK, key, calendar, &script).await,
        }
        .unwrap();
        world.pass(1).await;
        let time = at(step + random.i64(-20..20));
        let backfill = Action::backfill(time..=at(step), secs(1));
        let actions = [
            Pause,
            Resume,
            Resume,
            RunNow,
            backfill,
            StopBackfill,
            Reschedule(time),
            SetPriority(1),
            Retry,
            Dismiss,
            Cancel,
            Delete,
        ];
        let (action, before) =
            (random.choice(actions).unwrap(), jobs.list(Query::all()).await.unwrap());
        let plan = jobs.plan_for([(WORK.as_str(), key)], action).await.unwrap();
        assert_eq!(jobs.list(Query::all()).await.unwrap().jobs(), before.jobs());
        let preview = plan.summary().clone();
        if preview.changed() == 0 {
            let acted = jobs.act(WORK, key, action).await.unwrap();
            assert_ne!(acted, Acted::Changed, "{action:?} on {key}");
        } else {
            assert_eq!(jobs.carry_out(plan, drop).await.unwrap(), preview, "{action:?} on {key}");
            changes += 1;
        }
    }
    assert!((30..100).contains(&changes), "{changes}");
}

async fn an_effect_has_its_times_and_its_counts(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    jobs.schedule(WORK, "once", Schedule::after(secs(60)), &note("")).await.unwrap();
    let every_minute = Schedule::cron(Cron::new("* * * * *", "UTC").unwrap());
    jobs.declare(WORK, "series", 1, every_minute, &note("")).await.unwrap();
    let year = Action::backfill(at(-365 * 86_400)..=at(-1), secs(0));
    for (key, action, counts, text) in [
        ("once", Action::RunNow, (1, 0, false), "It runs now, instead of at 2027-03-27T12:01:00Z."),
        ("once", Action::Cancel, (0, 0, false), "The job is removed."),
        (
            "series",
            Action::Delete,
            (0, 0, true),
            "The job is removed, with its schedule. This ends 1 live schedule: work / series.",
        ),
        (
            "series",
            year,
            (525_600, 0, false),
            "It gets 525600 runs, beginning with that of 2026-03-27T12:00:00Z.",
        ),
        (
            "series",
            Action::Reschedule(at(190)),
            (0, 2, false),
            "Its next run moves from 2027-03-27T12:01:00Z to 2027-03-27T12:03:10Z. That skips 2 runs.",
        ),
        ("series", Action::Retry, (0, 0, false), "That does not apply to this scheduled job."),
        ("absent", Action::Pause, (0, 0, false), "There is no such job."),
    ] {
        let plan = jobs.plan_for([(WORK.as_str(), key)], action).await.unwrap();
        let (effect, ends_schedule) =
            (plan.summary(), !plan.summary().ended_schedules().is_empty());
        assert_eq!(
            ((effect.runs(), effect.skipped(), ends_schedule), &*effect.to_string()),
            (counts, text)
        );
    }
}
