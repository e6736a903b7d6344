//! Which keys match, and what becomes of one that cannot.

use actix::prelude::*;
use actix_chime::*;

use crate::rig::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Session(u64);

#[actix::test]
async fn integers_match_at_any_width_and_by_value() {
    let (rig, (actor, direct)) = (Rig::new(), hoarder::<Fired<u64>>());
    let (seen, later) = (rig.listen().await, || Schedule::after(secs(1)));
    let set = |payload| later().to(&rig.topic, payload);
    rig.timers.do_send(set(1).key(7u64));
    rig.timers.do_send(set(2).key(-1i8));
    rig.timers.do_send(set(3).key(u64::MAX));
    rig.timers.do_send(set(4).key(u128::MAX));
    rig.timers.do_send(set(5).key(8u128));
    rig.timers.do_send(set(6).key(8usize));
    rig.timers.do_send(set(7).group(9u16));
    rig.timers.do_send(later().to_actor(&actor, 8).key(7u8));

    assert_eq!(rig.ask(Cancel::key(&rig.topic, 7)).await, CancelOutcome::Cancelled);
    assert_eq!(rig.ask(Cancel::key(&rig.topic, -1i128)).await, CancelOutcome::Cancelled);
    assert_eq!(rig.ask(Cancel::key(&rig.topic, -1i64)).await, CancelOutcome::Gone);
    assert_eq!(rig.ask(Cancel::key(&actor, 7isize)).await, CancelOutcome::Cancelled);
    assert_eq!(rig.ask(Postpone::key(&rig.topic, u128::from(u64::MAX), secs(2))).await, Ok(()));
    assert_eq!(rig.ask(CancelGroup::new(&rig.topic, 9)).await, Ok(1));
    rig.advance(secs(2)).await;
    assert_eq!((seen.payloads(), direct.take().len()), (vec![4, 6, 3], 0));
}

#[actix::test]
async fn a_fire_lends_its_integer_key_as_any_type_that_holds_it() {
    let (rig, log) = (Rig::new(), Log::default());
    let keys = log.clone();
    let actor = probe(move |it: Fired<()>, _| {
        log.push((it.key::<u8>().copied(), it.key::<i16>().copied(), it.key::<u64>().copied()))
    });
    for key in [7, 300, -2] {
        rig.timers.do_send(Schedule::after(secs(1)).to_actor(&actor, ()).key(key));
    }
    rig.advance(secs(1)).await;
    assert_eq!(
        keys.take(),
        [(Some(7), Some(7), Some(7)), (None, Some(300), Some(300)), (None, Some(-2), None)]
    );
}

#[actix::test]
async fn a_key_of_a_type_that_was_never_used_is_an_error() {
    let (rig, (actor, _held)) = (Rig::new(), hoarder::<Fired<u64>>());
    let (events, later) = (rig.events().await, || Schedule::after(secs(1)));
    rig.timers.do_send(later().to(&rig.topic, 0).key(Session(7)).group(Session(7)));
    rig.timers.do_send(later().to_actor(&actor, 0).key(Session(7)).group(Session(7)));
    refuses_integers(&rig, &rig.topic).await;
    refuses_integers(&rig, &actor).await;
    rig.timers.do_send(Postpone::key(&actor, "7", secs(9)));
    rig.settle().await;
    assert_eq!(events.kinds(), ["Refused"; 3]);

    // A type that has been used stays known when its timers have ended.
    rig.timers.do_send(later().to_actor(&actor, 0).key(1));
    assert_eq!(rig.ask(Cancel::key(&actor, 1)).await, CancelOutcome::Cancelled);
    assert_eq!(rig.ask(Cancel::key(&actor, 1)).await, CancelOutcome::Gone);
    assert_eq!(rig.ask(Cancel::key(&actor, Session(8))).await, CancelOutcome::Gone);
}

async fn refuses_integers(rig: &Rig, scope: &impl KeyScope) {
    let wrong = Some(Error::KeyType(std::any::type_name::<Session>()));
    assert_eq!(rig.ask(Cancel::key(scope, 7)).await, CancelOutcome::WrongKeyType);
    assert_eq!(rig.ask(Postpone::key(scope, 7, secs(9))).await.err(), wrong);
    assert_eq!(rig.ask(Reschedule::key(scope, 7, secs(9))).await.err(), wrong);
    assert_eq!(rig.ask(Pause::key(scope, 7)).await.err(), wrong);
    assert_eq!(rig.ask(Resume::key(scope, 7)).await.err(), wrong);
    assert_eq!(rig.ask(Lookup::key(scope, 7)).await.err(), wrong);
    assert_eq!(rig.ask(CancelGroup::new(scope, 7)).await.err(), wrong);
}

#[actix::test]
async fn an_actors_own_keys_follow_the_same_rules() {
    struct Owner;

    impl Actor for Owner {
        type Context = Context<Self>;
    }

    let rig = Rig::new();
    Owner::create(|ctx| {
        let own = ActorTimers::<Owner>::new(&rig.timers);
        own.keyed(7u64).run_later(ctx, secs(1), |_, _| ()).unwrap();
        let wrong = Some(Error::KeyType("integer"));
        assert_eq!(own.keyed("7").cancel().err(), wrong);
        assert_eq!(own.keyed(Session(7)).postpone(secs(2)).err(), wrong);
        assert_eq!(own.keyed(Session(7)).reschedule(secs(2)).err(), wrong);
        assert_eq!(own.keyed((7,)).remaining().err(), wrong);
        own.keyed("idle").run_later(ctx, secs(1), |_, _| ()).unwrap();
        assert_eq!([own.keyed(7).cancel(), own.keyed(7).cancel()], [Ok(true), Ok(false)]);
        assert_eq!(own.keyed(String::from("idle")).cancel(), Ok(true));
        Owner
    });
}
