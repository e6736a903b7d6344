//! Memory, descriptors and threads: given back, and refused clearly when there are none.

use std::sync::Arc;

use actix::System;
use actix_chime::*;
use futures::StreamExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::{
    process::{alone, descriptors_and_threads, resident_kib, status},
    support::{HOUR, eventually, ms, relay, soon},
};

fn alone_in_a_system(test: impl Future<Output = ()>) {
    alone(|| System::new().block_on(test));
}

fn limit(resource: Resource, to: u64) {
    setrlimit(resource, to, getrlimit(resource).unwrap().1).unwrap();
}

#[test]
fn ten_thousand_starts_and_stops_leave_nothing_behind() {
    alone_in_a_system(async {
        let (before, topic) = (descriptors_and_threads(), Topic::new("far"));
        for round in 0..10_000 {
            let builder = TimerActor::builder();
            let timers = if round % 4 < 2 { builder.start() } else { builder.start_on_thread("t") };
            let (timers, pending) = (timers.unwrap(), round % 2);
            if pending == 1 {
                timers.do_send(Schedule::after(HOUR).to(&topic, ()));
            }
            assert_eq!(soon(timers.send(Shutdown)).await.unwrap().total().pending(), pending);
        }
        eventually("the last thread has ended", || descriptors_and_threads() == before);
    });
}

#[test]
fn pools_and_actors_give_all_back_whether_or_not_their_handles_are_kept() {
    alone_in_a_system(async {
        let (before, mut kept) = (descriptors_and_threads(), Vec::new());
        for round in 0..60 {
            let timers = TimerActor::builder().start_on_thread("t").unwrap();
            let pool = Pool::builder().workers(3).start_tasks(&timers, "jobs").await.unwrap();
            pool.post(Task::blocking(|_| Ok(()))).await.unwrap().await.unwrap();
            match round % 3 {
                0 => _ = soon(pool.shutdown(HOUR)).await,
                1 => {
                    soon(timers.send(Shutdown)).await.unwrap();
                    kept.push((timers, pool));
                }
                _ => {}
            }
        }
        eventually("every thread has ended", || descriptors_and_threads() == before);
    });
}

#[test]
fn cancelled_timers_are_freed_at_once() {
    alone_in_a_system(async {
        let (timers, topic) = (TimerActor::builder().start().unwrap(), Topic::new("far"));
        let (payload, mut warm) = (Arc::new(()), 0);
        for round in 0..5000 {
            let batch = (0..1000).map(|_| Schedule::after(HOUR).to(&topic, payload.clone()));
            let ids = timers.send(Batch::new(batch)).await.unwrap().unwrap();
            let cancels = Batch::new(ids.into_iter().map(|id| Cancel::new(id.unwrap())));
            timers.send(cancels).await.unwrap().unwrap();
            assert_eq!(Arc::strong_count(&payload), 1);
            if round == 0 {
                // One that stays keeps the topic, and so its tables, from being freed each time.
                timers.do_send(Schedule::after(HOUR).to(&topic, Arc::default()));
            } else if round == 50 {
                warm = resident_kib();
            }
        }
        assert_eq!(timers.send(GetStats).await.unwrap().total().cancelled(), 5_000_000);
        assert!(resident_kib() < warm + 1024, "{warm} KiB grew to {}", resident_kib());
    });
}

#[test]
fn a_process_out_of_descriptors_is_refused_and_running_timers_go_on() {
    alone_in_a_system(async {
        let (timers, before) = (TimerActor::builder().start().unwrap(), descriptors_and_threads());
        limit(Resource::RLIMIT_NOFILE, 64);
        let mut taken: Vec<_> =
            std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
        let is_clear = |error: &StartError| {
            matches!(error, StartError::Os { .. }) && error.to_string().contains("open files")
        };
        assert!(is_clear(&Pool::builder().start_tasks(&timers, "jobs").await.unwrap_err()));
        soon(timers.sleep(std::time::SystemTime::now() + ms(5))).await;

        // One more descriptor each time, so that every step of the start gets to fail.
        let mut refusals = 0;
        let second = loop {
            match TimerActor::builder().start_on_thread("t") {
                Ok(second) => break second,
                Err(error) => assert!(is_clear(&error), "{error}"),
            }
            refusals += 1;
            taken.pop().unwrap();
        };
        assert!(refusals >= 2);
        soon(second.sleep(ms(1))).await;
        second.send(Shutdown).await.unwrap();
        drop(taken);
        eventually("all is given back", || descriptors_and_threads() == before);
    });
}

#[test]
#[cfg(not(actix_chime_portable))]
fn a_priority_is_set_or_refused_with_the_cause() {
    use nix::unistd::{Uid, setuid};
    alone(|| {
        if Uid::effective().is_root() {
            setuid(Uid::from_raw(65_534)).unwrap();
        }
        limit(Resource::RLIMIT_NICE, 0);
        limit(Resource::RLIMIT_RTPRIO, 0);
        let start = |it| TimerActor::builder().thread_priority(it).start_on_thread("chime-test");
        for priority in [ThreadPriority::Nice(-20), ThreadPriority::Realtime(50)] {
            let error = start(priority).unwrap_err();
            let StartError::Os { cause, .. } = &error else { panic!("{error}") };
            assert_eq!(cause.kind(), std::io::ErrorKind::PermissionDenied);
            assert!(error.to_string().contains("priority"));
        }

        let _timers = start(ThreadPriority::Nice(19)).unwrap();
        let threads = std::fs::read_dir("/proc/self/task").unwrap();
        let stats = threads.flat_map(|it| std::fs::read_to_string(it.unwrap().path().join("stat")));
        let nice: Vec<_> = stats
            .filter(|stat| stat.contains("(chime-test)"))
            .map(|stat| stat.split(' ').nth(18).unwrap().to_owned())
            .collect();
        assert_eq!(nice, ["19"]);
    });
}

#[test]
fn ten_times_the_limit_is_refused_within_a_memory_cap() {
    const LIMIT: usize = 200_000;
    alone_in_a_system(async {
        let timers = TimerActor::builder().max_timers(LIMIT).start().unwrap();
        let (topic, heartbeat) = (Topic::new("offered"), Topic::new("heartbeat"));
        let (recipient, mut beats) = relay(|_: Fired<()>| ());
        timers.do_send(Subscribe::new(&heartbeat, recipient));
        timers.do_send(Schedule::every(ms(10)).to(&heartbeat, ()));
        // The limit's worth takes about 45 MB, and all that is offered would take ten times that.
        limit(Resource::RLIMIT_DATA, (status("VmData") + 96 * 1024) * 1024);

        let mut accepted = 0;
        for first in (0..10 * LIMIT).step_by(1000) {
            let offer = |n| Schedule::after(HOUR).to(&topic, [n; 16]).key(n);
            let answers = timers.send(Batch::new((first..first + 1000).map(offer))).await;
            for (answer, n) in answers.unwrap().unwrap().into_iter().zip(first..) {
                match answer {
                    Ok(_) => accepted += 1,
                    Err(refused) => {
                        assert_eq!(refused.error(), &Error::Full(LIMIT));
                        assert_eq!(refused.into_payload(), [n; 16]);
                    }
                }
            }
        }
        assert_eq!(accepted, LIMIT - 1);
        while beats.try_recv().is_ok() {}
        soon(beats.next()).await.unwrap();
        let stats = timers.send(Shutdown).await.unwrap();
        assert_eq!(stats.total().refused(), 9 * LIMIT as u64 + 1);
    });
}

/// Counts the process's threads when it is dropped.
#[derive(Clone)]
struct Census(std::sync::mpsc::Sender<u64>);

impl Drop for Census {
    fn drop(&mut self) {
        self.0.send(status("Threads")).unwrap();
    }
}

#[test]
fn a_shutdown_starts_no_thread_for_each_waiting_retry() {
    alone_in_a_system(async {
        let (timers, (census, counted)) =
            (TimerActor::builder().start().unwrap(), std::sync::mpsc::channel());
        timers.do_send(Schedule::after(HOUR).to(&Topic::new("dropped last"), Census(census)));
        let builder = Pool::builder().workers(1).retry(Retry::attempts(2).backoff(HOUR, HOUR));
        let pool = builder.start_tasks(&timers, "jobs").await.unwrap();
        for _ in 0..300 {
            pool.post(Task::blocking(|_| Err(JobError::new("down")))).detach().unwrap();
        }
        soon(async { while timers.send(GetStats).await.unwrap().total().pending() < 301 {} }).await;
        let before = status("Threads");
        timers.send(Shutdown).await.unwrap();
        assert!(counted.recv().unwrap() < before + 10);
    });
}
