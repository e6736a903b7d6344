use std::time::{Duration, SystemTime};

use actix_chime::*;
use jiff::Timestamp;

use crate::rig::*;

const HOUR: Duration = secs(3600);
const DAY: Duration = secs(86_400);

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

async fn rig_at(start: &str) -> (Rig, Log<Seen>) {
    let rig = Rig::new();
    rig.clock.set_wall_time(time(start)).await;
    let seen = rig.listen().await;
    (rig, seen)
}

fn berlin(pattern: &str) -> When<Repeating> {
    Schedule::cron(Cron::new(pattern, "Europe/Berlin").unwrap())
}

fn due_times(seen: &Log<Seen>) -> Vec<Timestamp> {
    seen.take_as(|seen| seen.due_time.unwrap())
}

#[actix::test]
async fn a_wall_clock_deadline_keeps_its_full_resolution() {
    let rig = Rig::with(TimerActor::builder().resolution(secs(1)));
    let (seen, delay) = (rig.listen().await, Duration::from_nanos(1_234_567_891));
    let deadline = rig.timers.wall_time() + delay;
    rig.set(Schedule::at(deadline), 0).await;
    rig.set(Schedule::at(SystemTime::try_from(deadline).unwrap()), 0).await;
    rig.set(Schedule::at(deadline.in_tz("Asia/Tokyo").unwrap()), 0).await;
    rig.advance(secs(5)).await;
    assert_eq!(seen.take_as(|seen| (seen.at, seen.due_time)), [(delay, Some(deadline)); 3]);
}

#[actix::test]
async fn sleep_counts_on_the_wall_and_boot_clocks_only() {
    for (count_sleep, delay_takes) in [(false, 75), (true, 60)] {
        let rig = Rig::with(TimerActor::builder().count_sleep(count_sleep));
        let seen = rig.listen().await;
        rig.set(Schedule::after(secs(60)), 1).await;
        rig.set(Schedule::at(rig.clock.wall_time() + secs(60)), 2).await;
        rig.set(Schedule::at(rig.start + secs(60)), 3).await;
        rig.clock.suspend(secs(15)).await;
        rig.advance(secs(100)).await;
        let mut real_times = seen.take_as(|seen| (seen.payload, seen.at.as_secs() + 15));
        real_times.sort();
        assert_eq!(real_times, [(1, delay_takes), (2, 60), (3, 75)]);
    }
}

#[actix::test]
async fn a_clock_set_back_delays_deadlines_and_not_periods() {
    let (rig, seen) = rig_at("2027-01-10T12:00:00Z").await;
    rig.set(Schedule::every(HOUR).limit(3), 1).await;
    rig.set(Schedule::at(time("2027-01-10T14:00:00Z")), 2).await;
    rig.advance(HOUR).await;
    rig.clock.set_wall_time(time("2027-01-04T13:00:00Z")).await;
    rig.advance(7 * DAY).await;
    assert_eq!(seen.times(), [HOUR, 2 * HOUR, 3 * HOUR, 6 * DAY + 2 * HOUR]);
}

#[actix::test]
async fn a_clock_set_forward_fires_at_once_and_not_again() {
    let (rig, seen) = rig_at("2027-01-10T12:00:00Z").await;
    rig.set(Schedule::at(time("2027-01-10T13:00:00Z")), 1).await;
    rig.set(Schedule::cron("0 13 * * *".parse().unwrap()), 2).await;
    rig.clock.set_wall_time(time("2027-01-10T13:05:00Z")).await;
    assert_eq!(seen.payloads(), [1, 2]);
    rig.clock.set_wall_time(time("2027-01-10T12:30:00Z")).await;
    rig.advance(DAY + HOUR).await;
    assert_eq!(due_times(&seen), [time("2027-01-11T13:00:00Z")]);
}

#[actix::test]
async fn cron_runs_at_the_end_of_a_missing_hour_and_once_in_a_repeated_one() {
    for (start, pattern, runs) in [
        (
            "2027-03-27T12:00:00Z",
            "30 2 * * *",
            &["2027-03-28T01:00:00Z", "2027-03-29T00:30:00Z"][..],
        ),
        ("2027-10-31T00:00:00Z", "30 2 * * *", &["2027-10-31T00:30:00Z", "2027-11-01T01:30:00Z"]),
        (
            "2027-10-31T00:00:00Z",
            "30 * * * *",
            &["2027-10-31T00:30:00Z", "2027-10-31T01:30:00Z", "2027-10-31T02:30:00Z"],
        ),
    ] {
        let (rig, seen) = rig_at(start).await;
        rig.set(berlin(pattern).limit(runs.len() as u64), 0).await;
        rig.advance(5 * DAY).await;
        let expected = runs
            .iter()
            .map(|run| (time(start).duration_until(time(run)).unsigned_abs(), Some(time(run))));
        assert_eq!(seen.take_as(|seen| (seen.at, seen.due_time)), expected.collect::<Vec<_>>());
    }
}

#[actix::test]
async fn a_nightly_job_runs_once_every_night_of_a_year() {
    for (zone, shifted_to) in [
        ("Europe/Berlin", Some((3, 0))),
        ("America/New_York", Some((3, 0))),
        ("Australia/Lord_Howe", Some((2, 30))),
        ("Asia/Kolkata", None),
    ] {
        let rig = Rig::new();
        rig.clock
            .set_wall_time(jiff::civil::date(2027, 1, 1).in_tz(zone).unwrap().timestamp())
            .await;
        let ((pool, _), runs) = (rig.pool(Pool::builder()).await, Log::default());
        let (log, clock) = (runs.clone(), rig.clock.clone());
        let nightly =
            Schedule::cron(Cron::new("15 2 * * *", zone).unwrap()).run_blocking(&pool, move |_| {
                log.push(clock.wall_time().in_tz(zone)?);
                Ok(())
            });
        rig.ask(nightly.key("nightly")).await.unwrap();
        rig.advance(365 * DAY).await;
        let runs = runs.take();
        assert!(runs.iter().map(|run| run.day_of_year()).eq(1..=365), "{zone}");
        let shifted: Vec<_> = runs
            .iter()
            .map(|run| (run.hour(), run.minute()))
            .filter(|&time| time != (2, 15))
            .collect();
        assert_eq!(shifted, Vec::from_iter(shifted_to), "{zone}");
    }
}

#[actix::test]
async fn late_occurrences_follow_their_policy_after_a_jump_of_years() {
    let (rig, seen) = rig_at("2027-01-01T00:00:00.5Z").await;
    rig.set(berlin("* * * * * *"), 1).await;
    rig.set(berlin("0 1 * * *").missed(Missed::Burst(2)).priority(1), 2).await;
    rig.set(berlin("0 1 * * *").missed(Missed::SkipAfter(HOUR)), 3).await;
    rig.clock.suspend(3653 * DAY + 12 * HOUR).await;
    let seen = seen.take_as(|seen| {
        (seen.payload, seen.due_time.unwrap(), seen.missed, seen.first_missed_time)
    });
    assert_eq!(
        seen,
        [
            (
                1,
                time("2037-01-01T12:00:00Z"),
                3653 * 86_400 + 12 * 3600 - 1,
                Some(time("2027-01-01T00:00:01Z"))
            ),
            (2, time("2036-12-31T00:00:00Z"), 3651, Some(time("2027-01-02T00:00:00Z"))),
            (2, time("2037-01-01T00:00:00Z"), 0, None),
        ]
    );
}

#[actix::test]
async fn cron_takes_jitter_a_start_an_end_and_a_move() {
    let (rig, seen) = rig_at("2027-01-01T00:00:00Z").await;
    let hourly =
        berlin("@hourly").first(time("2027-01-01T02:00:00Z")).until(time("2027-01-01T05:00:00Z"));
    let id = rig.set(hourly.jitter(secs(60)), 0).await;
    rig.advance(2 * HOUR + secs(60)).await;
    rig.ask(Postpone::new(id, time("2027-01-01T04:10:00Z"))).await.unwrap();
    rig.advance(DAY).await;
    assert_eq!(
        due_times(&seen),
        ["2027-01-01T02:00:00Z", "2027-01-01T04:10:00Z", "2027-01-01T05:00:00Z"].map(time)
    );
    assert_eq!(rig.counts().await, [0, 1, 0, 0]);
}

#[actix::test]
async fn a_one_shot_can_be_moved_between_clocks() {
    let (rig, seen) = rig_at("2027-01-01T00:00:00Z").await;
    let to_wall = rig.set(Schedule::after(secs(1)), 1).await;
    let to_delay = rig.set(Schedule::at(time("2027-01-01T00:00:01Z")), 2).await;
    rig.ask(Reschedule::new(to_wall, time("2027-01-02T00:00:00Z"))).await.unwrap();
    rig.ask(Reschedule::new(to_delay, HOUR)).await.unwrap();
    rig.clock.set_wall_time(time("2027-01-03T00:00:00Z")).await;
    rig.advance(DAY).await;
    assert_eq!(seen.take_as(|seen| (seen.payload, seen.at)), [(1, secs(0)), (2, HOUR)]);
}

#[actix::test]
async fn a_rate_anchored_at_the_epoch_keeps_its_phase() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    rig.advance(secs(600)).await;
    // 2030-01-01T00:00Z is 21915 days after the epoch, so the next multiple of a week is 2 days on.
    rig.set(Schedule::every(secs(7 * 86400)).first(jiff::Timestamp::UNIX_EPOCH), 0).await;
    rig.advance(secs(7 * 86400)).await;
    assert_eq!(seen.times()[1], secs(2 * 86400));
}

#[actix::test]
async fn a_delay_that_is_postponed_to_a_time_follows_the_wall_clock() {
    let rig = Rig::new();
    let (seen, wall) = (rig.listen().await, rig.clock.wall_time());
    let id = rig.set(Schedule::after(secs(1)), 0).await;
    rig.ask(Postpone::new(id, wall + secs(100))).await.unwrap();
    rig.clock.set_wall_time(wall - HOUR).await;
    rig.advance(DAY).await;
    assert_eq!(seen.times(), [HOUR + secs(100)]);
}

#[actix::test]
async fn a_waiting_fire_is_not_due_in_the_future_once_the_clock_is_set_back() {
    let rig = Rig::impatient(TimerActor::builder());
    let (r, held) = hoarder::<Fired<u64>>();
    rig.ask(Subscribe::new(&rig.topic, r).window(1)).await.unwrap();
    let wall = rig.clock.wall_time();
    for n in 0..2 {
        rig.set(Schedule::at(wall + secs(1)), n).await;
    }
    rig.advance(secs(2)).await;
    rig.clock.set_wall_time(wall - secs(3600)).await;
    drop(held.take());
    rig.settle().await;
    let fired = held.take().pop().unwrap();
    assert!(fired.due() <= rig.clock.now(), "{:?} ahead", fired.due() - rig.clock.now());
}

#[actix::test]
async fn cron_goes_on_when_a_clock_that_was_far_ahead_is_corrected() {
    let rig = Rig::new();
    let (seen, events, right) = (rig.listen().await, rig.events().await, rig.clock.wall_time());
    let hourly = || Schedule::cron("@hourly".parse().unwrap());
    rig.set(hourly(), 0).await;
    rig.set(hourly().first(time("2045-01-01T00:00:00Z")), 1).await;
    let (stream, streamed) = (rig.timers.stream(hourly()).await.unwrap(), Log::default());
    let log = streamed.clone();
    actix::spawn(futures::StreamExt::for_each(stream, move |_| {
        log.push(());
        std::future::ready(())
    }));
    rig.clock.set_wall_time(time("2040-01-01T00:00:00Z")).await;
    (0..500).for_each(|_| rig.timers.do_send(hourly().to(&rig.topic, 2)));
    rig.set(hourly().first(secs(600)), 3).await;
    let postponed = rig.set(hourly(), 4).await;
    rig.ask(Postpone::new(postponed, 2 * HOUR)).await.unwrap();
    rig.advance(secs(60)).await;
    assert_eq!((seen.payloads(), streamed.take().len(), events.take().len()), (vec![0], 1, 0));

    rig.clock.set_wall_time(right + secs(60)).await;
    rig.advance(3 * HOUR).await;
    let [event] = &events.take()[..] else { panic!("expected one event") };
    assert!(matches!(event.kind(), EventKind::ClockSetBack { by, .. } if *by == 3652 * DAY));
    let seen = seen.payloads();
    let count = |payload| seen.iter().filter(|&&seen| seen == payload).count();
    assert_eq!(([0, 1, 2, 3, 4].map(count), streamed.take().len()), ([3, 0, 1500, 3, 3], 3));
}

#[actix::test]
async fn only_a_step_back_of_over_three_hours_is_a_correction() {
    struct Owner;

    impl actix::Actor for Owner {
        type Context = actix::Context<Self>;
    }

    for (step, runs) in [(3 * HOUR, 0), (3 * HOUR + secs(1), 2), (3652 * DAY, 2)] {
        let rig = Rig::new();
        let (seen, own) = (rig.listen().await, Log::default());
        let (hourly, log) = (|| Schedule::cron("@hourly".parse().unwrap()), own.clone());
        rig.set(hourly(), 0).await;
        <Owner as actix::Actor>::create(|ctx| {
            ActorTimers::new(&rig.timers)
                .schedule(ctx, hourly(), move |_: &mut Owner, _| log.push(()))
                .unwrap();
            Owner
        });
        let at_a_time = actix::spawn(rig.timers.sleep(rig.clock.wall_time() + DAY));
        rig.advance(HOUR + secs(60)).await;
        assert_eq!((seen.take().len(), own.take().len()), (1, 1));

        rig.clock.set_wall_time(rig.clock.wall_time() - step).await;
        rig.advance(2 * HOUR).await;
        assert_eq!(
            (seen.take().len(), own.take().len(), at_a_time.is_finished()),
            (runs, runs, false)
        );
    }
}
