//! The `webhooks` example: real processes that share limits.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use crate::{
    child::Child,
    place::{Kind, Place, eventually},
    world::secs,
};

on_both_stores![
    three_processes_keep_both_limits_through_a_kill,
    quiet_tenants_are_served_behind_a_backlog
];

/// Lines are read a little after they are printed, and longer after on a busy machine.
const READING: Duration = Duration::from_millis(300);

async fn three_processes_keep_both_limits_through_a_kill(kind: Kind) {
    let (place, per_tenant, rate) = (Place::new(kind).await, 2, 20.0);
    let mut copies =
        [(); 3].map(|()| Child::start("webhooks --per-tenant 2 --rate=20", &place.location));
    // Two slow tenants meet their own limit, and the many quick ones the rate.
    let slow = (0..16).map(|n| format!("send slow{} s{n} 1000\n", n % 2));
    let lines =
        Vec::from_iter(slow.chain((0..150).map(|n| format!("SEND quick{}  q{n} 10\r\n", n % 10))));
    for (copy, lines) in copies.iter_mut().zip(lines.chunks(56)) {
        copy.write(lines.concat());
        eventually("all are stored", async || copy.said("stored ").len() == lines.len()).await;
    }
    let is_busy = |copy: &Child| copy.said("began slow").len() > copy.said("ended slow").len();
    let mut victim = None;
    eventually("a slow job runs", async || {
        victim = copies.iter().position(is_busy);
        victim.is_some()
    })
    .await;
    copies[victim.unwrap()].kill().await;
    let (died, ended) =
        (Instant::now(), || BTreeSet::from_iter(copies.iter().flat_map(|it| it.said("ended "))));
    eventually("all have run", async || ended().len() == lines.len()).await;

    let (mut starts, mut changes) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    for copy in &copies {
        let ends = HashMap::<_, _>::from_iter(
            copy.said_when("ended ").into_iter().map(|(at, job)| (job, at)),
        );
        for (began, job) in copy.said_when("began ") {
            let end = ends.get(&job).copied().unwrap_or(died) - READING;
            let own = changes.entry(job.split(' ').next().unwrap().to_owned()).or_default();
            own.extend([(began, 1), (end, -1)].into_iter().filter(|_| began < end));
            starts.push(began);
        }
    }
    let most_at_once = changes.into_values().filter_map(|mut changes| {
        changes.sort();
        changes
            .iter()
            .scan(0, |running, (_, change)| {
                *running += change;
                Some(*running)
            })
            .max()
    });
    assert_eq!(most_at_once.max(), Some(per_tenant));
    starts.sort();
    for (index, &first) in starts.iter().enumerate() {
        let allows = |last: Instant| 2.0 + rate * (last - first + READING).as_secs_f64();
        assert!(
            starts[index..].iter().zip(1..).all(|(&last, count)| f64::from(count) <= allows(last))
        );
    }
}

async fn quiet_tenants_are_served_behind_a_backlog(kind: Kind) {
    let place = Place::new(kind).await;
    let mut child = Child::start("webhooks", &place.location);
    child.write(String::from_iter((0..50_000).map(|n| format!("send noisy {n} 200\n"))));
    eventually("all are stored", async || {
        tokio::time::sleep(secs(1) / 4).await;
        !child.said("stored 49999").is_empty()
    })
    .await;
    child.write(String::from_iter((0..20).map(|n| format!("send quiet{n} q{n} 200\n"))));
    eventually("the quiet ones have begun", async || child.said("began quiet").len() == 20).await;
    let lines = child.said("");
    let stored = lines.iter().position(|line| line == "stored q19").unwrap();
    let last = lines.iter().rposition(|line| line.starts_with("began quiet")).unwrap();
    let passed =
        lines.iter().take(last).skip(stored).filter(|line| line.starts_with("began noisy")).count();
    // With 100 workers, 250 jobs of 200 ms are half a second's worth.
    assert!(passed < 250, "{passed}");
}

#[actix::test]
async fn it_says_what_is_wrong_with_its_arguments() {
    let place = Place::new(Kind::Sqlite).await;
    for (options, reason) in [
        ("--per-tenant 0", "concurrency of 0"),
        ("--per-tenant many", "whole number"),
        ("--rate NaN", "positive number"),
        ("--rate -1", "positive number"),
        ("--fast", "no such option"),
    ] {
        let mut child = Child::start(&format!("webhooks {options}"), &place.location);
        assert!(
            !child.wait().await && child.said("error: ").concat().contains(reason),
            "{options}"
        );
    }
}
