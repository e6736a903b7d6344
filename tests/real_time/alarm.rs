//! The alarm wakes the actor on each clock, and only when it must.

use std::{
    sync::{Arc, Mutex},
    time::{Instant, SystemTime},
};

use actix::System;
use actix_chime::*;
use futures::StreamExt;

use crate::support::{HOUR, eventually, ms, relay, soon};

fn builders() -> Vec<TimerBuilder> {
    let plain = TimerActor::builder;
    let mut builders = vec![plain(), plain().precise(true), plain().wake_gap(ms(0))];
    builders.push(plain().resolution(ms(7)).fan_out(2));
    if cfg!(all(target_os = "linux", not(actix_chime_portable))) {
        builders.push(plain().count_sleep(true));
    }
    builders
}

#[actix::test]
async fn every_kind_of_deadline_fires_and_none_early() {
    let starts =
        builders().into_iter().flat_map(|it| [it.clone().start(), it.start_on_thread("t")]);
    for timers in starts {
        let (timers, topic) = (timers.unwrap(), Topic::new("edge"));
        let (recipient, fires) = relay(|fired: Fired<(Instant, SystemTime)>| {
            let (instant, wall) = fired.into_payload();
            Instant::now() >= instant && SystemTime::now() >= wall
        });
        timers.do_send(Subscribe::new(&topic, recipient));
        let (past, long_ago) = (Instant::now(), SystemTime::UNIX_EPOCH);
        timers.do_send(Schedule::after(HOUR).to(&topic, (past + HOUR, long_ago)));
        for delay in (0..20).map(|n| ms(n * 2)) {
            let (instant, wall) = (Instant::now() + delay, SystemTime::now() + delay);
            timers.do_send(Schedule::after(delay).to(&topic, (instant, long_ago)));
            timers.do_send(Schedule::at(instant).to(&topic, (instant, long_ago)));
            timers.do_send(Schedule::at(wall).to(&topic, (past, wall)));
        }
        assert_eq!(soon(fires.take(60).collect::<Vec<_>>()).await, [true; 60]);
        assert_eq!(timers.send(Shutdown).await.unwrap().total().fired(), 60);
    }
}

/// Each wake-up must leave the epoll set able to ring again, whichever timerfd it came from.
#[actix::test]
async fn the_clocks_can_take_turns() {
    for builder in builders() {
        let timers = builder.start().unwrap();
        for round in 0..24 {
            let distant = (round % 2 == 0).then(|| timers.sleep(SystemTime::now() + HOUR));
            let near = match round / 2 % 3 {
                0 => timers.sleep(ms(1)),
                1 => timers.sleep(SystemTime::now() + ms(1)),
                _ => timers.sleep(Instant::now() + ms(1)),
            };
            match distant {
                Some(distant) => {
                    soon(futures::future::select(distant, near)).await.factor_first().0
                }
                None => soon(near).await,
            }
        }
    }
}

/// Under load the alarm is set one wake-up ahead. A stall can take the actor past both of its times.
#[actix::test]
async fn steady_load_goes_on_through_stalls_and_leaves_no_alarm_behind() {
    for uses_wall_clock in [false, true] {
        let timers = TimerActor::builder().wake_gap(ms(10)).start().unwrap();
        let (topic, start) = (Topic::new("steady"), Instant::now() + ms(20));
        let (recipient, fires) = relay(|fired: Fired<u64>| {
            let is_late_enough = Instant::now() >= fired.due();
            std::thread::sleep(ms(if *fired.payload() % 100 == 50 { 25 } else { 0 }));
            is_late_enough
        });
        timers.do_send(Subscribe::new(&topic, recipient));
        if uses_wall_clock {
            timers.do_send(Schedule::at(SystemTime::now() + HOUR).to(&topic, 0));
        }
        (0..300).for_each(|n| timers.do_send(Schedule::at(start + ms(n)).to(&topic, n)));
        assert_eq!(soon(fires.take(300).collect::<Vec<_>>()).await, [true; 300]);

        // An alarm that has rung already is counted after the next message.
        timers.send(GetStats).await.unwrap();
        let wake_ups = timers.send(GetStats).await.unwrap().wake_ups();
        assert!(wake_ups <= 40, "{wake_ups}");
        tokio::time::sleep(ms(50)).await;
        assert_eq!(timers.send(GetStats).await.unwrap().wake_ups(), wake_ups);
    }
}

#[actix::test]
async fn an_earlier_deadline_moves_the_alarm() {
    let (timers, topic) = (TimerActor::builder().start_on_thread("t").unwrap(), Topic::new("t"));
    let (recipient, mut fires) = relay(Fired::<u8>::into_payload);
    timers.do_send(Subscribe::new(&topic, recipient));
    let id = timers.send(Schedule::after(HOUR).to(&topic, 1)).await.unwrap().unwrap();
    tokio::time::sleep(ms(20)).await;
    timers.send(Reschedule::new(id, ms(5))).await.unwrap().unwrap();
    assert_eq!(soon(fires.next()).await, Some(1));
}

#[actix::test]
async fn cron_runs_on_the_second() {
    let timers = TimerActor::builder().start().unwrap();
    let mut fires = timers.stream(Schedule::cron("* * * * * *".parse().unwrap())).await.unwrap();
    let due = soon(fires.next()).await.unwrap().due_time().unwrap();
    assert!(due <= jiff::Timestamp::now());
    assert_eq!(due.subsec_nanosecond(), 0);
}

#[actix::test]
async fn it_does_not_wake_without_a_reason() {
    let (timers, topic) = (TimerActor::builder().start().unwrap(), Topic::new("far"));
    let wake_ups = async || timers.send(GetStats).await.unwrap().wake_ups();
    tokio::time::sleep(ms(50)).await;
    for n in 1..1000 {
        timers.do_send(Schedule::after(HOUR * n).to(&topic, n));
    }
    tokio::time::sleep(ms(50)).await;
    assert_eq!(wake_ups().await, 0);

    soon(timers.sleep(ms(300))).await;
    tokio::time::sleep(ms(50)).await;
    assert!(wake_ups().await <= 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_thread_of_its_own_works_from_plain_tokio() {
    assert!(matches!(TimerActor::builder().start(), Err(StartError::NoArbiter)));
    let (timers, start) = (TimerActor::builder().start_on_thread("t").unwrap(), Instant::now());
    soon(tokio::spawn(timers.sleep(ms(10)))).await.unwrap();
    assert!(start.elapsed() >= ms(10));

    let pool = Pool::builder().start_tasks(&timers, "jobs").await.unwrap();
    soon(pool.post(Task::blocking(|_| Ok(()))).await.unwrap()).await.unwrap();
    soon(timers.send(Shutdown)).await.unwrap();
    let start = Instant::now();
    soon(timers.sleep(ms(10))).await;
    assert!(start.elapsed() >= ms(10));
}

#[test]
fn a_thread_of_its_own_ends_with_the_system() {
    let system = System::new();
    let timers = system.block_on(async {
        let timers = TimerActor::builder().start_on_thread("t").unwrap();
        timers.send(Schedule::after(HOUR).to(&Topic::new("far"), ())).await.unwrap().unwrap();
        System::current().stop();
        timers
    });
    system.run().unwrap();
    eventually("the actor has stopped", || !timers.connected());
}

/// A large collection takes several turns, and the clock moves on between them.
#[actix::test]
async fn a_past_deadline_that_is_set_during_a_collection_is_not_lost() {
    let test = actix::spawn(async {
        let (timers, topic) = (TimerActor::builder().start().unwrap(), Topic::new("herd"));
        let (recipient, fires) = relay(|fired: Fired<bool>| *fired.payload());
        timers.do_send(Subscribe::new(&topic, recipient));
        let herd = (0..4000).map(|_| Schedule::at(SystemTime::now()).to(&topic, false));
        timers.send(Batch::new(herd)).await.unwrap().unwrap();
        let past = Instant::now();
        std::thread::sleep(ms(1));
        timers.do_send(Schedule::at(past).to(&topic, true));
        assert!(soon(fires.any(async |is_ours| is_ours)).await);
    });
    test.await.unwrap();
}

/// Holds up the actor, as a preemption would, and then ends the fire that it holds.
struct Stall(Option<Fired<()>>, std::sync::mpsc::Sender<Instant>);

impl Drop for Stall {
    fn drop(&mut self) {
        std::thread::sleep(ms(50));
        self.1.send(Instant::now()).unwrap();
        self.0.take();
    }
}

#[actix::test]
async fn a_fixed_delay_does_not_count_from_a_stale_reading() {
    let timers = TimerActor::builder().start().unwrap();
    let (beat, other) = (Topic::new("beat"), Topic::new("other"));
    let (recipient, mut beats) = relay(|fired: Fired<()>| fired);
    timers.do_send(Subscribe::new(&beat, recipient));
    timers.do_send(Schedule::fixed_delay(ms(100)).first(ms(0)).to(&beat, ()));
    let (first, (ended, end)) = (soon(beats.next()).await, std::sync::mpsc::channel());
    // With two subscribers the actor keeps a copy, which it drops among the receivers' answers.
    for _ in 0..2 {
        timers.do_send(Subscribe::new(&other, relay(|_: Fired<Arc<Mutex<Stall>>>| ()).0));
    }
    timers.do_send(Schedule::after(ms(0)).to(&other, Arc::new(Mutex::new(Stall(first, ended)))));
    let second = soon(beats.next()).await.unwrap();
    assert!(second.due() >= end.recv().unwrap() + ms(100));
}
