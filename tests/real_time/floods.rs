//! A flood of messages starves neither timers nor the shutdown.

use std::thread;

use actix_chime::*;
use futures::{StreamExt, executor::block_on};

use crate::support::{HOUR, ms, relay, soon};

/// It waits for replies far behind its newest message, so the mailbox is bounded but never empty.
fn flood(timers: &Timers, thread: u64) -> u64 {
    let (topic, mut replies) = (Topic::new("flood"), std::collections::VecDeque::new());
    for round in 0.. {
        for n in 0..1000u64 {
            timers.do_send(Schedule::after(HOUR).to(&topic, n).key((thread, n)));
            timers.do_send(Cancel::key(&topic, (thread, n)));
        }
        replies.push_back(timers.send(Lookup::key(&topic, (thread, 0u64))));
        if replies.len() > 20 && block_on(replies.pop_front().unwrap()).is_err() {
            return round;
        }
    }
    unreachable!()
}

#[actix::test]
async fn a_heartbeat_goes_on_and_shutdown_is_served() {
    for timers in [TimerActor::builder().start(), TimerActor::builder().start_on_thread("t")] {
        let (timers, topic) = (timers.unwrap(), Topic::new("heartbeat"));
        let (recipient, beats) = relay(|_: Fired<()>| ());
        timers.do_send(Subscribe::new(&topic, recipient));
        let floods = [0, 1].map(|thread| {
            let timers = timers.clone();
            thread::spawn(move || flood(&timers, thread))
        });
        while timers.send(GetStats).await.unwrap().total().cancelled() == 0 {}

        timers.do_send(Schedule::every(ms(10)).to(&topic, ()));
        assert_eq!(soon(beats.take(30).count()).await, 30);
        assert!(floods.iter().all(|flood| !flood.is_finished()));
        let stats = soon(timers.send(Shutdown)).await.unwrap();
        assert!(stats.total().cancelled() > 1000);
        assert!(floods.into_iter().all(|flood| flood.join().unwrap() > 0));
    }
}
