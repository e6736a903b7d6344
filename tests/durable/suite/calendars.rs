//! Recurrence rules, dialects and exclusions in a store.

use actix_chime::{Calendar, Schedule, durable::Stored};
use jiff::{ToSpan, civil::date};

use crate::{place::Kind, world::*};

on_both_stores![
    a_fortnightly_rule_stays_at_nine_through_a_year_and_restarts,
    dialects_and_exclusions_survive_being_stored,
    a_stored_pattern_that_now_needs_a_dialect_keeps_its_meaning,
    a_stored_week_without_a_day_keeps_all_its_days,
    new_exclusions_do_not_make_a_rate_run_at_once,
];

fn utc(text: &str) -> Calendar {
    text.parse().unwrap()
}

/// The days from `START`, which is a Saturday, on which a job was due.
fn days(world: &World, key: &str) -> Vec<i64> {
    let runs = world.log.map(|seen| (seen.key == key).then_some((seen.due + 43_200) / DAY as i64));
    runs.into_iter().flatten().collect()
}

async fn pass_days(world: &World, days: u64) {
    for _ in 0..days {
        world.jump(secs(DAY)).await;
    }
}

async fn a_fortnightly_rule_stays_at_nine_through_a_year_and_restarts(kind: Kind) {
    let world = World::new(kind).await;
    let rule = "DTSTART:20270316T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2";
    let when = || Schedule::calendar(Calendar::new(rule, "Europe/Berlin").unwrap());
    let mut jobs = world.start().await;
    assert_eq!(jobs.declare(WORK, "key", 0, when(), &note("")).await, Ok(Stored::Created));

    let mut expected = Vec::new();
    for (number, nine) in date(2027, 3, 30).at(9, 0, 0, 0).series(2.weeks()).take(27).enumerate() {
        if number % 9 == 4 {
            jobs.shutdown(secs(1)).await;
            jobs = world.start().await;
            assert_eq!(
                jobs.declare(WORK, "key", 0, when(), &note("")).await,
                Ok(Stored::Unchanged)
            );
        }
        let due = nine.in_tz("Europe/Berlin").unwrap().timestamp().as_second();
        world.jump(secs((due - world.timers.wall_time().as_second() - 1) as u64)).await;
        world.pass(2).await;
        expected.push(due - START.as_second());
    }
    assert_eq!(world.log.times(), expected);
}

async fn dialects_and_exclusions_survive_being_stored(kind: Kind) {
    let world = World::new(kind).await;
    let holiday = "0 9 * * MON\nEXCEPT-EVENT:DTSTART:20000329 RRULE:FREQ=YEARLY\nMOVE:NEXT";
    let own_zone = "BEGIN:VTIMEZONE\nTZID:Ours\nBEGIN:STANDARD\nDTSTART:16010101T000000\n\
                    TZOFFSETFROM:+1000\nTZOFFSETTO:+1000\nEND:STANDARD\nEND:VTIMEZONE\n\
                    DTSTART;TZID=Ours:20270329T090000\nRRULE:FREQ=DAILY;COUNT=2";
    let cases = [
        ("plain", "0 0 9 * * 2", &[3][..]),
        ("rate", "rate(2 days)", &[2, 4]),
        ("quartz", "CRON_DIALECT=quartz 0 0 9 ? * 2", &[2]),
        ("aws", "cron(0 9 ? * 2 *)", &[2]),
        ("step", "0 9 */1 * 1", &[2]),
        ("holiday", holiday, &[3]),
        ("zone", own_zone, &[1, 2]),
        ("worked", "0 9 * * *\nEXCEPT:SUN,MON,TUE\nWORKING-DAYS:2027-03-29", &[2, 4]),
        ("rule", "DTSTART:20270328T090000Z RRULE:FREQ=DAILY;INTERVAL=3", &[1, 4]),
    ];
    let producer = world.producer().await;
    for (key, text, _) in cases {
        producer.schedule(WORK, key, Schedule::calendar(utc(text)), &note("")).await.unwrap();
    }
    let _jobs = world.start().await;
    pass_days(&world, 4).await;
    for (key, _, expected) in cases {
        assert_eq!(days(&world, key), expected, "{key}");
    }
}

async fn a_stored_pattern_that_now_needs_a_dialect_keeps_its_meaning(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    let when = |text| Schedule::calendar(utc(text));
    jobs.declare(WORK, "plain", 0, when("0 0 9 * * 0,2"), &note("")).await.unwrap();
    jobs.declare(WORK, "except", 0, when("0 0 9 * * 0,2\nEXCEPT:FRI"), &note("")).await.unwrap();
    world.sql.execute("UPDATE definitions SET spec = replace(spec, '* * 0,2', '? * 7,2')").await;
    pass_days(&world, 4).await;
    // Sunday and Tuesday, where Quartz has Saturday and Monday.
    assert_eq!([days(&world, "plain"), days(&world, "except")], [[1, 3], [1, 3]]);
    let named = when("CRON_DIALECT=chime 0 0 9 ? * 7,2");
    assert_eq!(jobs.declare(WORK, "plain", 0, named, &note("")).await, Ok(Stored::Unchanged));
}

async fn a_stored_week_without_a_day_keeps_all_its_days(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    let rule = utc("DTSTART:20270101T090000Z RRULE:FREQ=YEARLY;BYWEEKNO=13;BYDAY=MO");
    jobs.schedule(WORK, "key", Schedule::calendar(rule), &note("")).await.unwrap();
    world.sql.execute("UPDATE definitions SET spec = replace(spec, ';BYDAY=MO', '')").await;
    pass_days(&world, 4).await;
    assert_eq!(days(&world, "key"), [2, 3, 4]);
}

async fn new_exclusions_do_not_make_a_rate_run_at_once(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.start().await;
    for text in ["@every 10s\nEXCEPT:MON", "@every 10s\nEXCEPT:TUE"] {
        jobs.declare(WORK, "key", 0, Schedule::calendar(utc(text)), &note("")).await.unwrap();
        world.pass(12).await;
    }
    assert_eq!(world.log.times(), [10, 22]);
}
