use std::collections::BTreeSet;

use actix_chime::*;

use crate::rig::*;

#[actix::test]
async fn stats_count_by_topic_and_merge_across_actors() {
    let mut merged = Stats::default();
    for late in [secs(1), secs(3)] {
        let rig = Rig::with(TimerActor::builder().record_lateness(true));
        let _seen = rig.listen().await;
        rig.set(Schedule::every(ms(10)).limit(1), 0).await;
        rig.set(Schedule::after(ms(10)), 0).await;
        rig.timers.do_send(Schedule::after(ms(1)).to(&Topic::new("unheard"), ()));
        rig.clock.jump(late + ms(10)).await;
        merged.merge(&rig.ask(GetStats).await);
    }
    let (test, unheard) = (merged.topic("test").unwrap(), merged.topic("unheard").unwrap());
    assert_eq!((test.fired(), test.completed(), test.missed(), test.receivers()), (4, 4, 400, 2));
    assert_eq!((unheard.pending(), unheard.ready(), merged.total().accepted()), (2, 2, 6));
    let lateness = merged.total().lateness().unwrap();
    assert_eq!((lateness.count(), lateness.percentile(50.0)), (4, secs(0)));
    assert!((secs(3)..ms(3030)).contains(&lateness.max()));
    assert!(Rig::new().ask(GetStats).await.total().lateness().is_none());
}

#[actix::test]
async fn a_listing_shows_each_lasting_timer_once_despite_churn() {
    let rig = Rig::new();
    let set = |n: u64| rig.timers.do_send(Schedule::after(secs(1)).to(&rig.topic, n).key(n));
    (0..40_000).for_each(set);
    (1000..39_000u64).for_each(|n| rig.timers.do_send(Cancel::key(&rig.topic, n)));
    rig.timers.do_send(Schedule::after(secs(1)).to(&Topic::new("other"), ()).key(50_000u64));
    for (list, expected) in
        [(List::all as fn() -> List, 2001), (|| List::topic(&Topic::<u64>::new("test")), 2000)]
    {
        let (mut next, mut keys) = (Some(Cursor::default()), BTreeSet::new());
        while let Some(cursor) = next {
            let page = rig.ask(list().after(cursor).limit(300)).await;
            assert!(page.timers().len() <= 300);
            let lasting = page
                .timers()
                .iter()
                .map(|timer| *timer.key().unwrap().get::<u64>().unwrap())
                .filter(|&key| key != 2000);
            lasting.for_each(|key| assert!(keys.insert(key)));
            set(2000);
            next = page.next();
        }
        assert_eq!(keys.len(), expected);
    }
}

#[actix::test]
async fn a_lookup_describes_a_timer_and_its_key_can_be_used_again() {
    let rig = Rig::new();
    let id = rig
        .ask(
            Schedule::cron("@hourly".parse().unwrap()).priority(-3).to(&rig.topic, 0).key("report"),
        )
        .await
        .unwrap();
    let info = rig.ask(Lookup::key(&rig.topic, "report")).await.unwrap().unwrap();
    assert_eq!(
        (info.id(), info.topic(), info.priority(), info.repeats()),
        (id, Some("test"), -3, true)
    );
    assert_eq!(
        (info.remaining(), info.due_time()),
        (Some(secs(3600)), Some(rig.clock.wall_time() + secs(3600)))
    );
    assert_eq!(
        rig.ask(Cancel::key(&rig.topic, info.key().unwrap().clone())).await,
        CancelOutcome::Cancelled
    );
    assert!(rig.ask(Lookup::new(id)).await.is_none());
}

#[cfg(feature = "serde")]
#[actix::test]
async fn stats_and_listings_serialize() {
    let rig = Rig::with(TimerActor::builder().record_lateness(true));
    rig.ask(Schedule::after(secs(2)).to(&rig.topic, 0).key("a \"key\"")).await.unwrap();
    let stats = serde_json::to_value(rig.ask(GetStats).await).unwrap();
    assert_eq!(
        (&stats["topics"]["test"]["pending"], &stats["total"]["lateness"]["count"]),
        (&1.into(), &0.into())
    );
    let page = serde_json::to_value(rig.ask(List::all()).await).unwrap();
    assert_eq!(
        (&page["timers"][0]["key"], &page["timers"][0]["state"]),
        (&"a \"key\"".into(), &"waiting".into())
    );
}
