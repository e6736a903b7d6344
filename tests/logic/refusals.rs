use std::time::{Duration, SystemTime};

use actix::prelude::*;
use actix_chime::*;

use crate::rig::*;

#[actix::test]
async fn bad_input_gets_its_payload_back_and_disturbs_no_other_timer() {
    let rig = Rig::new();
    let seen = rig.listen().await;
    let id = rig.ask(Schedule::after(ms(10)).to(&rig.topic, 1).key("k")).await.unwrap();
    let (max, every, topic) = (Duration::MAX, || Schedule::every(secs(1)), &rig.topic);
    let cases = [
        (Schedule::after(max).to(topic, 0), Error::Overflow("delay")),
        (Schedule::every(max).to(topic, 0), Error::Overflow("period")),
        (Schedule::fixed_delay(max).to(topic, 0), Error::Overflow("period")),
        (every().timeout(max).to(topic, 0), Error::Overflow("timeout")),
        (every().jitter(max).to(topic, 0), Error::Overflow("jitter")),
        (
            every().retry(Retry::attempts(2).backoff(max, max)).to(topic, 0),
            Error::Overflow("backoff"),
        ),
        (Schedule::at(jiff::Timestamp::MAX).to(topic, 0), Error::Overflow("deadline")),
        (
            Schedule::at(SystemTime::UNIX_EPOCH + secs(1 << 60)).to(topic, 0),
            Error::Overflow("deadline"),
        ),
        (Schedule::every(secs(0)).to(topic, 0), Error::ZeroPeriod),
        (every().limit(0).to(topic, 0), Error::NeverDue),
        (every().until(ms(999)).to(topic, 0), Error::NeverDue),
        (Schedule::cron("0 0 0 1 1 * 2020".parse().unwrap()).to(topic, 0), Error::NeverDue),
        (
            every().missed(Missed::Burst(0)).to(topic, 0),
            Error::Invalid("a burst is 1 to 1,000 fires"),
        ),
    ];
    for (schedule, expected) in cases {
        let refused = rig.ask(schedule.key("k")).await.unwrap_err();
        assert_eq!((refused.error().clone(), refused.into_payload()), (expected, 0));
    }
    assert_eq!(rig.ask(Postpone::new(id, max)).await, Err(Error::Overflow("delay")));
    assert_eq!(rig.ask(Reschedule::new(id, max)).await, Err(Error::Overflow("delay")));
    let wrong_type =
        rig.ask(Schedule::after(ms(1)).to(&Topic::new("test"), "text")).await.unwrap_err();
    assert_eq!(wrong_type.error(), &Error::TopicType("u64"));
    let too_many = rig.ask(Batch::new((0..4097).map(|_| Cancel::new(id)))).await.unwrap_err();
    assert_eq!(
        (too_many.error().clone(), too_many.into_payload().len()),
        (Error::BatchTooLarge(4096), 4097)
    );
    rig.advance(secs(1)).await;
    assert_eq!(seen.times(), [ms(10)]);
}

#[actix::test]
async fn what_could_never_take_effect_is_refused() {
    let (rig, other) = (Rig::new(), Rig::new());
    let ((actor, _), (pool, _)) = (rig.recorder(), rig.pool(Pool::builder()).await);
    let every = || Schedule::every(ms(1));
    let for_jobs = [
        every().retry(Retry::attempts(2)),
        every().timeout(ms(1)),
        every().overlap(Overlap::Allow),
        every().stop_on_failure(),
    ];
    for when in for_jobs {
        assert!(matches!(rig.timers.stream(when.clone()).await, Err(Error::Invalid(_))));
        let refused = rig.ask(when.to_actor(&actor, 1)).await.unwrap_err();
        assert!(refused.to_string().contains("need a pool"));
    }
    let refused = other.ask(every().run_blocking(&pool, |_| Ok(()))).await.unwrap_err();
    assert!(refused.to_string().contains("another TimerActor"));
    assert_eq!((rig.counts().await, other.counts().await), ([0; 4], [0; 4]));
}

#[actix::test]
async fn a_full_scheduler_still_replaces_and_publishes_refusals_that_nobody_awaits() {
    let rig = Rig::with(TimerActor::builder().max_timers(1));
    let events = rig.events().await;
    for key in ["a", "a", "b"] {
        rig.timers.do_send(Schedule::after(secs(1)).to(&rig.topic, 0).key(key));
    }
    assert!(rig.ask(Schedule::after(secs(1)).to(&rig.topic, 0)).await.is_err());
    rig.settle().await;
    let [event] = &events.take()[..] else { panic!("expected one event") };
    assert!(matches!(event.kind(), EventKind::Refused(Error::Full(1))));
    assert_eq!(
        (event.topic(), event.key().unwrap().get::<String>().unwrap().as_str()),
        (Some("test"), "b")
    );
    assert_eq!(rig.ask(GetStats).await.total().refused(), 2);
}

#[actix::test]
async fn shutdown_counts_what_was_pending_and_refuses_what_follows() {
    let rig = Rig::new();
    rig.set(Schedule::after(secs(1)), 0).await;
    let (first, second) = (rig.timers.send(Shutdown), rig.timers.send(Shutdown));
    let behind = rig.timers.send(Schedule::after(secs(1)).to(&rig.topic, 7));
    assert_eq!(first.await.unwrap().topic("test").unwrap().pending(), 1);
    assert_eq!(second.await.unwrap().total().pending(), 1);
    assert_eq!(behind.await.unwrap().unwrap_err().error(), &Error::ShutDown);
    assert_eq!(rig.timers.send(Tick).await, Err(MailboxError::Closed));
}

#[derive(Debug, Hash, Eq)]
#[allow(clippy::derived_hash_with_manual_eq)]
struct Bomb(&'static str);

impl Bomb {
    fn go_off(&self, method: &'static str) {
        if self.0 == method {
            blow_up(method);
        }
    }
}

impl Clone for Bomb {
    fn clone(&self) -> Self {
        self.go_off("clone");
        Bomb(self.0)
    }
}

impl PartialEq for Bomb {
    fn eq(&self, other: &Self) -> bool {
        self.go_off("eq");
        self.0 == other.0
    }
}

impl Drop for Bomb {
    fn drop(&mut self) {
        self.go_off("drop");
    }
}

#[actix::test]
async fn panics_in_payloads_and_keys_harm_no_other_timer() {
    let rig = Rig::new();
    let (seen, events, bombs) = (rig.listen().await, rig.events().await, Topic::new("bombs"));
    rig.set(Schedule::every(ms(1)).limit(5), 0).await;
    rig.ask(Subscribe::new(&bombs, probe(|fired: Fired<Bomb>, _| drop(fired)).recipient()))
        .await
        .unwrap();
    let (soon, later) = (|| Schedule::after(ms(1)), || Schedule::after(secs(1)));

    rig.timers.do_send(Schedule::every(ms(1)).limit(2).to(&bombs, Bomb("clone")));
    rig.timers.do_send(soon().to(&bombs, Bomb("")).key(Bomb("clone")));
    rig.timers.do_send(later().to(&bombs, Bomb("")).key(Bomb("eq")));
    let twin = rig.ask(later().to(&bombs, Bomb("")).key(Bomb("eq"))).await;
    assert_eq!(twin.unwrap_err().error(), &Error::Panicked);
    for _ in 0..2 {
        rig.timers.do_send(later().to(&bombs, Bomb("drop")).key(Bomb("drop")));
    }
    rig.timers.do_send(Cancel::key(&bombs, Bomb("drop")));
    rig.advance(ms(2)).await;
    assert_eq!(events.kinds(), ["Undeliverable"; 2]);

    rig.timers
        .do_send(Batch::new((0..3).map(|_| Schedule::every(secs(0)).to(&bombs, Bomb("drop")))));
    rig.timers.do_send(Batch::new((0..3).map(|_| later().to(&bombs, Bomb("drop")))));
    assert_eq!(rig.ask(CancelTopic::new(&bombs)).await, 4);
    rig.timers.do_send(Batch::new((0..3).map(|_| later().to(&bombs, Bomb("drop")))));
    rig.advance(ms(3)).await;
    assert_eq!(seen.times(), [1, 2, 3, 4, 5].map(ms));
    assert_eq!(rig.ask(Shutdown).await.total().pending(), 3);
}

#[test]
fn a_failed_start_names_its_cause() {
    let builder = TimerActor::builder;
    assert!(matches!(builder().start(), Err(StartError::NoArbiter)));
    for (builder, cause) in [
        (builder().resolution(secs(0)), "resolution"),
        (builder().fan_out(1), "fan-out"),
        (builder().wake_gap(Duration::MAX), "wake gap"),
        (builder().max_timers(0), "max_timers"),
        (builder().max_timers(5).reserve(&Topic::<u8>::new("big"), 6), "reserved"),
        (builder().thread_priority(ThreadPriority::Realtime(0)), "priority"),
    ] {
        let error = builder.start_on_thread("timers").unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[actix::test]
async fn reserved_room_and_fan_out_change_no_result() {
    for fan_out in [2, 100, 4096] {
        let rig = Rig::with(
            TimerActor::builder().fan_out(fan_out).reserve(&Topic::<u64>::new("test"), 5000),
        );
        let seen = rig.listen().await;
        (0..6000)
            .for_each(|n| rig.timers.do_send(Schedule::after(secs(n / 500)).to(&rig.topic, n)));
        rig.advance(secs(12)).await;
        assert!(
            seen.take()
                .iter()
                .map(|seen| (seen.payload, seen.at))
                .eq((0..6000).map(|n| (n, secs(n / 500))))
        );
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Brittle;

impl Drop for Brittle {
    fn drop(&mut self) {
        blow_up("dropped")
    }
}

#[actix::test]
async fn a_key_of_the_wrong_type_whose_drop_panics_harms_no_timer() {
    let rig = Rig::new();
    rig.ask(Schedule::after(secs(9)).to(&rig.topic, 1).key(1u64)).await.unwrap();
    for _ in 0..2 {
        assert_eq!(rig.ask(Cancel::key(&rig.topic, Brittle)).await, CancelOutcome::WrongKeyType);
    }
    assert_eq!(rig.counts().await, [1, 0, 0, 0]);
}

/// A second panic during the first would abort the process.
#[test]
fn payloads_left_in_the_mailbox_are_dropped_one_at_a_time() {
    let witness = std::sync::Arc::new(());
    System::new().block_on(async {
        let (rig, topic) = (Rig::new(), Topic::new("brittle"));
        rig.ask(Tick).await;
        let timer = |_| Schedule::after(secs(1)).to(&topic, (witness.clone(), Brittle));
        rig.timers.do_send(Batch::new((0..2).map(timer)));
        rig.timers.do_send(timer(2));
    });
    assert_eq!(std::sync::Arc::strong_count(&witness), 1);
}
