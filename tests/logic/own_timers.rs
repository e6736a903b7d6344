use std::{sync::Arc, time::Duration};

use actix::prelude::*;
use actix_chime::*;
use actix_web_actors::ws;
use futures::StreamExt;

use crate::rig::*;

struct Owner {
    timers: ActorTimers<Self>,
    log: Log<u64>,
}

impl Actor for Owner {
    type Context = Context<Self>;
}

impl Supervised for Owner {}

#[derive(Message, Clone)]
#[rtype(result = "()")]
struct Note(u64);

impl Handler<Note> for Owner {
    type Result = ();

    fn handle(&mut self, note: Note, _: &mut Context<Self>) {
        self.log.push(note.0);
    }
}

struct Do<F>(F);

impl<F> Message for Do<F> {
    type Result = ();
}

impl<F: FnOnce(&mut Owner, &mut Context<Owner>)> Handler<Do<F>> for Owner {
    type Result = ();

    fn handle(&mut self, action: Do<F>, ctx: &mut Context<Self>) {
        action.0(self, ctx);
    }
}

async fn inside(
    owner: &Addr<Owner>,
    action: impl FnOnce(&mut Owner, &mut Context<Owner>) + Send + 'static,
) {
    owner.send(Do(action)).await.unwrap();
}

fn owner(rig: &Rig) -> (Addr<Owner>, Log<u64>) {
    let (timers, log) = (ActorTimers::new(&rig.timers), Log::default());
    let seen = log.clone();
    (Supervisor::start(|_| Owner { timers, log }), seen)
}

#[actix::test]
async fn they_run_in_deadline_order_even_after_a_stall() {
    let rig = Rig::new();
    let (owner, log) = owner(&rig);
    inside(&owner, |owner, ctx| {
        (0..500).rev().for_each(|n| _ = owner.timers.notify_later(ctx, Note(n), ms(n)).unwrap());
        owner.timers.run_later(ctx, ms(499), |owner, _| owner.log.push(500)).unwrap();
    })
    .await;
    rig.clock.jump(secs(1)).await;
    assert!(log.take().into_iter().eq(0..=500));
}

#[actix::test]
async fn an_interval_keeps_its_rate_and_can_cancel_itself() {
    let rig = Rig::new();
    let ((owner, log), clock, start) = (owner(&rig), rig.clock.clone(), rig.start);
    inside(&owner, move |owner, ctx| {
        assert_eq!(owner.timers.notify_interval(ctx, Note(0), secs(0)), Err(Error::ZeroPeriod));
        assert_eq!(
            owner.timers.notify_later(ctx, Note(0), Duration::MAX),
            Err(Error::Overflow("delay"))
        );
        let beat = move |owner: &mut Owner, _: &mut _| {
            let at = (clock.now() - start).as_secs();
            owner.log.push(at);
            assert!(at < 50 || owner.timers.keyed("beat").cancel().unwrap());
        };
        owner.timers.keyed("beat").run_interval(ctx, secs(10), beat).unwrap();
    })
    .await;
    rig.clock.jump(secs(35)).await;
    rig.advance(secs(100)).await;
    assert_eq!(log.take(), [35, 40, 50]);
    assert_eq!(rig.counts().await[0], 0);
}

#[actix::test]
async fn a_late_cancel_replace_or_postpone_is_final() {
    let rig = Rig::new();
    let (owner, log) = owner(&rig);
    let (release, released) = tokio::sync::oneshot::channel::<()>();
    inside(&owner, |owner, ctx| {
        let id = owner.timers.notify_later(ctx, Note(1), secs(1)).unwrap();
        owner.timers.keyed("replaced").notify_later(ctx, Note(2), secs(1)).unwrap();
        owner.timers.keyed("postponed").notify_later(ctx, Note(3), secs(1)).unwrap();
        // The actor is held up while the deadline passes, so the fire is on its way.
        let hold = move |owner: &mut Owner, ctx: &mut Context<Owner>| {
            ctx.wait(released.into_actor(owner).map(move |_, owner, ctx| {
                assert!(owner.timers.cancel(id) && !owner.timers.cancel(id));
                owner.timers.keyed("replaced").notify_later(ctx, Note(4), secs(2)).unwrap();
                owner.timers.keyed("postponed").postpone(secs(1)).unwrap();
            }));
        };
        ctx.notify(Do(move |_: &mut Owner, ctx: &mut Context<Owner>| {
            ctx.address().do_send(Do(hold))
        }));
    })
    .await;
    rig.advance(secs(5)).await;
    assert_eq!(rig.counts().await[1], 1, "the alarm has rung");
    release.send(()).unwrap();
    rig.advance(ms(999)).await;
    assert_eq!(log.take(), [0; 0]);
    rig.advance(secs(2)).await;
    assert_eq!(log.take(), [3, 4]);
}

#[actix::test]
async fn postponing_sends_no_message_and_the_time_left_is_known() {
    let rig = Rig::new();
    let (owner, log) = owner(&rig);
    inside(&owner, |owner, ctx| {
        _ = owner.timers.keyed(7).notify_later(ctx, Note(7), secs(30)).unwrap()
    })
    .await;
    for _ in 0..20 {
        rig.advance(secs(1)).await;
        inside(&owner, |owner, _| {
            assert_eq!(owner.timers.keyed(7).remaining(), Ok(Some(secs(29))));
            owner.timers.keyed(7).postpone(secs(30)).unwrap();
            owner.timers.keyed(7).postpone(secs(1)).unwrap();
        })
        .await;
    }
    assert_eq!(rig.counts().await, [1, 0, 0, 0]);
    rig.advance(secs(30)).await;
    assert_eq!(log.take(), [7]);
}

#[actix::test]
async fn they_end_and_are_freed_when_the_actor_restarts() {
    let rig = Rig::new();
    let ((owner, log), captured) = (owner(&rig), Arc::new(()));
    let capture = captured.clone();
    inside(&owner, |owner, ctx| {
        _ = owner
            .timers
            .run_interval(ctx, secs(1), move |owner, _| {
                owner.log.push(Arc::strong_count(&capture) as u64)
            })
            .unwrap()
    })
    .await;
    rig.advance(secs(1)).await;
    inside(&owner, |_, ctx| ctx.stop()).await;
    rig.advance(secs(5)).await;
    assert_eq!((log.take(), Arc::strong_count(&captured), rig.counts().await[0]), (vec![2], 1, 0));
    inside(&owner, |owner, ctx| _ = owner.timers.notify_later(ctx, Note(9), secs(1)).unwrap())
        .await;
    rig.advance(secs(1)).await;
    assert_eq!(log.take(), [9]);
}

#[actix::test]
async fn two_hundred_thousand_short_lived_actors_on_several_arbiters_leave_nothing_behind() {
    let (rig, log, arbiters) = (Rig::new(), Log::default(), [(); 3].map(|()| Arbiter::new()));
    let mut started = Vec::new();
    for n in 0..200_000u64 {
        let (timers, log) = (rig.timers.clone(), log.clone());
        let address = Owner::start_in_arbiter(&arbiters[n as usize % 3].handle(), move |ctx| {
            let timers = ActorTimers::<Owner>::new(&timers);
            timers.notify_interval(ctx, Note(n), secs(2)).unwrap();
            timers.run_later(ctx, secs(1 + n % 2 * 2), |_, ctx| ctx.stop()).unwrap();
            Owner { timers, log }
        });
        started.push(address.send(Do(|_: &mut Owner, _: &mut Context<Owner>| ())));
    }
    for reply in started {
        reply.await.unwrap();
    }
    rig.advance(secs(10)).await;
    let mut notes = log.take();
    notes.sort_unstable();
    assert!(notes.into_iter().eq((1..200_000).step_by(2)));
    assert_eq!(rig.counts().await[0], 0);
    arbiters.iter().for_each(|arbiter| _ = arbiter.stop());
}

struct Socket(ActorTimers<Self>);

impl Actor for Socket {
    type Context = ws::WebsocketContext<Self>;

    fn started(&mut self, ctx: &mut Self::Context) {
        self.0.run_interval(ctx, secs(5), |_, ctx| ctx.ping(b"hi")).unwrap();
        self.0.run_later(ctx, secs(12), |_, ctx| ctx.stop()).unwrap();
    }
}

impl StreamHandler<Result<ws::Message, ws::ProtocolError>> for Socket {
    fn handle(&mut self, _: Result<ws::Message, ws::ProtocolError>, _: &mut Self::Context) {}
}

#[actix::test]
async fn they_work_in_a_websocket_context() {
    let rig = Rig::new();
    let frames = ws::WebsocketContext::create(
        Socket(ActorTimers::new(&rig.timers)),
        futures::stream::pending(),
    );
    let written = actix::spawn(frames.map(|bytes| bytes.unwrap().to_vec()).concat());
    rig.advance(secs(60)).await;
    assert_eq!(written.await.unwrap(), b"\x89\x02hi\x89\x02hi");
    assert_eq!(rig.counts().await[0], 0);
}

struct Quitter(ActorTimers<Self>, Log<u8>);

impl Actor for Quitter {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let quit = |this: &mut Self, ctx: &mut Context<Self>| {
            this.1.push(1);
            ctx.terminate();
        };
        self.0.run_later(ctx, secs(1), quit).unwrap();
        self.0.run_later(ctx, secs(2), |this, _| this.1.push(2)).unwrap();
    }
}

#[actix::test]
async fn a_timer_that_stops_its_actor_is_the_last_to_run() {
    let (rig, log) = (Rig::new(), Log::default());
    let _quitter = Quitter(ActorTimers::new(&rig.timers), log.clone()).start();
    rig.clock.jump(secs(3)).await;
    assert_eq!(log.take(), [1]);
}

#[actix::test]
async fn a_wait_that_another_arbiter_sets_before_its_reply_is_never_skipped() {
    let (rig, log, arbiter) = (Rig::new(), Log::default(), Arbiter::new());
    let (timers, theirs) = (rig.timers.clone(), log.clone());
    let owner = Owner::start_in_arbiter(&arbiter.handle(), move |_| Owner {
        timers: ActorTimers::new(&timers),
        log: theirs,
    });
    for round in 0..200 {
        let (timers, start) = (rig.timers.clone(), rig.clock.now());
        let note = move |owner: &mut Owner, _: &mut Context<Owner>| {
            owner.log.push((owner.timers.now() - start).as_secs());
        };
        inside(&owner, move |owner, ctx| {
            match round % 2 {
                0 => _ = owner.timers.run_later(ctx, secs(1), note).unwrap(),
                _ => {
                    _ = ctx.spawn(
                        timers
                            .sleep(secs(1))
                            .into_actor(owner)
                            .map(move |_, owner, ctx| note(owner, ctx)),
                    )
                }
            }
            // This holds the arbiter between the reply and the poll that sets the wait.
            ctx.address()
                .do_send(Do(|_: &mut Owner, _: &mut Context<Owner>| std::thread::sleep(ms(1))));
        })
        .await;
        rig.advance(secs(5)).await;
        assert_eq!(log.take(), [1], "round {round}");
    }
    arbiter.stop();
}

#[actix::test]
async fn the_clock_waits_for_every_task_that_it_woke_on_a_busy_arbiter() {
    let (rig, log, arbiter) = (Rig::new(), Log::default(), Arbiter::new());
    let (set, all_set) = tokio::sync::oneshot::channel();
    let (timers, theirs) = (rig.timers.clone(), log.clone());
    arbiter.spawn_fn(move || {
        for task in 0..500 {
            let (sleep, log) = (timers.sleep(secs(1)), theirs.clone());
            actix::spawn(async move {
                sleep.await;
                // The first holds the arbiter while the others are woken, and the last is slow.
                std::thread::sleep(ms(if task % 499 == 0 { 50 } else { 0 }));
                log.push(task);
            });
        }
        set.send(()).unwrap();
    });
    all_set.await.unwrap();
    rig.advance(secs(1)).await;
    assert_eq!(log.take().len(), 500);
    arbiter.stop();
}

#[actix::test]
async fn cancelling_the_contexts_handle_ends_only_the_timer_that_does_it() {
    for (others, stalls) in [(0, false), (1, false), (1, true), (20, false), (20, true)] {
        let rig = Rig::new();
        let (owner, log) = owner(&rig);
        inside(&owner, move |owner, ctx| {
            let mut runs = 0;
            let quitter = move |owner: &mut Owner, ctx: &mut Context<Owner>| {
                runs += 1;
                owner.log.push(0);
                if runs == 2 {
                    ctx.cancel_future(ctx.handle());
                    owner.timers.notify_later(ctx, Note(100), secs(1)).unwrap();
                }
            };
            owner.timers.run_interval(ctx, secs(1), quitter).unwrap();
            for n in 1..=others {
                owner.timers.notify_interval(ctx, Note(n), secs(1)).unwrap();
                owner
                    .timers
                    .run_later(ctx, secs(1), |_, ctx| _ = ctx.cancel_future(ctx.handle()))
                    .unwrap();
            }
        })
        .await;
        for _ in 0..4 {
            if stalls { rig.clock.jump(ms(1001)).await } else { rig.advance(secs(1)).await }
        }
        let log = log.take();
        let count = |note| log.iter().filter(|&&seen| seen == note).count();
        assert_eq!((count(0), count(100)), (2, 1));
        assert!((1..=others).all(|n| count(n) == 4), "{log:?}");
        inside(&owner, move |owner, _| assert_eq!(owner.timers.len() as u64, others)).await;
    }
}

#[actix::test]
async fn a_timer_moves_earlier_and_all_are_cancelled_at_once() {
    let (rig, log) = (Rig::new(), Log::default());
    let owner = Owner { timers: ActorTimers::new(&rig.timers), log: log.clone() }.start();
    let start = rig.start;
    inside(&owner, move |owner, ctx| {
        (0..20)
            .for_each(|n| _ = owner.timers.keyed(n).notify_later(ctx, Note(n), secs(60)).unwrap());
        let beat = owner.timers.notify_interval(ctx, Note(99), secs(10)).unwrap();
        owner.timers.reschedule(beat, start + secs(2)).unwrap();
        owner.timers.keyed(7u64).reschedule(secs(1)).unwrap();
        assert_eq!(owner.timers.keyed("none").reschedule(secs(1)), Err(Error::KeyType("integer")));
    })
    .await;
    rig.advance(secs(12)).await;
    assert_eq!(log.take(), [7, 99, 99]);
    inside(&owner, |owner, _| assert_eq!(owner.timers.cancel_all(), 20)).await;
    let weak = owner.downgrade();
    drop(owner);
    rig.advance(secs(100)).await;
    assert_eq!((log.take(), rig.counts().await[0], weak.upgrade().is_none()), (vec![], 0, true));
}

#[actix::test]
async fn a_text_key_is_the_same_as_a_literal_or_a_string_among_few_timers_or_many() {
    let rig = Rig::new();
    let (owner, log) = owner(&rig);
    for others in [0, 20] {
        inside(&owner, move |owner, ctx| {
            (0..others).for_each(|_| _ = owner.timers.run_later(ctx, secs(9), |_, _| ()).unwrap());
            let first = owner.timers.keyed("idle").notify_later(ctx, Note(1), secs(1)).unwrap();
            owner.timers.keyed(String::from("idle")).notify_later(ctx, Note(2), secs(1)).unwrap();
            assert_eq!(owner.timers.remaining(first), None);
            assert_eq!(owner.timers.keyed("idle").remaining(), Ok(Some(secs(1))));
        })
        .await;
        rig.advance(secs(1)).await;
        assert_eq!(log.take(), [2]);
    }
}

/// The seconds at which a schedule runs in an actor, with a stall from 25 s to 55 s.
async fn runs<K: Send + 'static>(when: When<K>) -> Vec<u64> {
    let rig = Rig::new();
    let ((owner, log), start) = (owner(&rig), rig.start);
    let note =
        move |owner: &mut Owner, _: &mut _| owner.log.push((owner.timers.now() - start).as_secs());
    inside(&owner, move |owner, ctx| _ = owner.timers.schedule(ctx, when, note).unwrap()).await;
    rig.advance(secs(25)).await;
    rig.clock.jump(secs(30)).await;
    rig.advance(secs(20)).await;
    log.take()
}

#[actix::test]
async fn any_schedule_runs_inside_an_actor() {
    let every = || Schedule::every(secs(10));
    assert_eq!(runs(every().first(secs(0))).await, [0, 10, 20, 55, 60, 70]);
    assert_eq!(runs(every().missed(Missed::Burst(9)).limit(6)).await, [10, 20, 55, 55, 55, 60]);
    assert_eq!(
        runs(every().missed(Missed::SkipAfter(secs(1))).until(secs(65))).await,
        [10, 20, 60]
    );
    assert_eq!(runs(Schedule::fixed_delay(secs(10))).await, [10, 20, 55, 65, 75]);
    assert_eq!(runs(Schedule::cron("*/20 * * * * *".parse().unwrap())).await, [20, 55, 60]);
    assert_eq!(runs(Schedule::after(secs(5))).await, [5]);
}

#[actix::test]
async fn timers_on_two_clocks_each_follow_their_own() {
    let rig = Rig::new();
    let ((owner, log), wall) = (owner(&rig), rig.clock.wall_time() + secs(60));
    inside(&owner, |owner, ctx| _ = owner.timers.notify_later(ctx, Note(1), secs(30)).unwrap())
        .await;
    inside(&owner, move |owner, ctx| {
        owner.timers.keyed("report").notify_later(ctx, Note(3), secs(1)).unwrap();
        owner
            .timers
            .keyed("report")
            .schedule(ctx, Schedule::at(wall), |owner, _| owner.log.push(2))
            .unwrap();
        for refused in
            [Schedule::after(secs(1)).priority(1), Schedule::after(secs(1)).timeout(secs(1))]
        {
            assert!(matches!(
                owner.timers.schedule(ctx, refused, |_, _| ()),
                Err(Error::Invalid(_))
            ));
        }
    })
    .await;
    rig.clock.set_wall_time(wall).await;
    assert_eq!(log.take(), [2]);
    rig.advance(secs(30)).await;
    assert_eq!(log.take(), [1]);
}

#[actix::test]
async fn jitter_is_drawn_again_when_a_timer_moves() {
    let rig = Rig::new();
    let (owner, log) = owner(&rig);
    inside(&owner, |owner, ctx| {
        let election = Schedule::after(ms(150)).jitter(ms(150));
        let id = owner.timers.schedule(ctx, election, |_, _| ()).unwrap();
        for _ in 0..100 {
            owner.timers.reschedule(id, ms(150)).unwrap();
            owner.log.push(owner.timers.remaining(id).unwrap().as_millis() as u64);
        }
    })
    .await;
    let drawn = log.take();
    assert!(drawn.iter().all(|drawn| (150..=300).contains(drawn)));
    assert!(drawn.iter().any(|&drawn| drawn < 225) && drawn.iter().any(|&drawn| drawn > 225));
}

#[actix::test]
async fn an_actors_timers_go_on_after_a_shutdown() {
    let rig = Rig::new();
    let (owner, log) = owner(&rig);
    inside(&owner, |owner, ctx| {
        owner.timers.keyed("idle").notify_later(ctx, Note(1), secs(3)).unwrap();
        let minutely = Schedule::cron("* * * * *".parse().unwrap());
        owner.timers.schedule(ctx, minutely, |owner, _| owner.log.push(3)).unwrap();
    })
    .await;
    rig.advance(secs(1)).await;
    rig.ask(Shutdown).await;
    inside(&owner, |owner, ctx| _ = owner.timers.notify_later(ctx, Note(2), secs(9)).unwrap())
        .await;
    for (after, note) in [(2, 1), (7, 2), (50, 3)] {
        rig.advance(secs(after) - ms(1)).await;
        assert!(log.take().is_empty());
        rig.advance(ms(1)).await;
        assert_eq!(log.take(), [note]);
    }
}

#[actix::test]
async fn intervals_end_with_time_itself() {
    let rig = Rig::new();
    let (owner, log) = owner(&rig);
    inside(&owner, |owner, ctx| _ = owner.timers.notify_interval(ctx, Note(1), secs(1)).unwrap())
        .await;
    let ticks = log.clone();
    actix::spawn(rig.timers.interval(secs(1)).unwrap().skip(1).map(move |_| ticks.push(1)).count());
    rig.clock.jump(Duration::MAX).await;
    assert_eq!(log.take(), [1, 1]);
}
