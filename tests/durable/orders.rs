//! The `orders` example, as its users run it.

use std::collections::HashMap;

use actix_chime::{TimerActor, durable::Jobs};
use nix::sys::signal::Signal;

use crate::{
    child::Child,
    place::{Kind, Place, eventually},
    processes::{all, drained},
};

on_both_stores![
    it_serves_other_lines_while_it_awaits_a_result,
    two_processes_finish_a_thousand_orders_through_kills,
];

fn start(place: &Place, patience: u32) -> Child {
    Child::start(&format!("example orders --patience {patience}"), &place.location)
}

async fn it_serves_other_lines_while_it_awaits_a_result(kind: Kind) {
    let place = Place::new(kind).await;
    let (mut patient, mut brief) = (start(&place, 3600), start(&place, 0));
    patient.write(
        "order a\r\nresult a\n  Report sums 2000\nRESULT sums\nreport none 0\nresult none\n",
    );
    patient.write(
        "order a\nship nothing\nresult nothing\nreport x 10001\nreport x\norder two words\n",
    );
    patient.awaits("result sums 2001000").await;
    brief.write("order b\nresult b\nship a\nship a\n");
    patient.awaits("result a shipped").await;
    brief.awaits("result b refunded").await;
    let mut children = [patient, brief];
    for child in &mut children {
        child.signal(Signal::SIGTERM);
        assert!(child.wait().await);
    }
    assert_eq!(all(&children, "stored "), ["a", "sums", "none", "a", "b"]);
    assert_eq!((all(&children, "signalled a").len(), all(&children, "error: ").len()), (2, 5));
    assert_eq!(
        (all(&children, "result none "), all(&children, "step a charge").len()),
        (vec!["0".into()], 1)
    );
}

const ORDERS: usize = 1000;

async fn two_processes_finish_a_thousand_orders_through_kills(kind: Kind) {
    let (place, mut rng) = (Place::new(kind).await, fastrand::Rng::with_seed(30));
    // Both processes append to one file, which so has the steps in the order in which they ran.
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    let said = |prefix: &str| -> Vec<String> {
        let text = std::fs::read_to_string(&log).unwrap();
        text.lines().filter_map(|line| Some(line.strip_prefix(prefix)?.to_owned())).collect()
    };
    let start = |patience: u32| {
        Child::logging(&format!("example orders --patience {patience}"), &place.location, &log)
    };
    // The first process takes the even orders, which are shipped, and the second those that are refunded.
    let mut pair = [start(3600), start(1)];
    let lines = |side: usize, orders: usize| -> String {
        let (done, word) = (said(["signalled ", "stored "][side]), ["ship", "#"][side]);
        let left = (side..orders).step_by(2).filter(|n| !done.contains(&n.to_string()));
        left.map(|n| format!("order {n}\n{word} {n}\n")).collect()
    };
    for round in 1..=20 {
        let (steps, side) = (said("step ").len() + rng.usize(1..60), round % 2);
        (0..2).for_each(|side| pair[side].write(lines(side, round * ORDERS / 20)));
        while said("step ").len() < steps {
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            assert!(pair.iter_mut().all(Child::is_alive));
        }
        pair[side].kill().await;
        pair[side] = start([3600, 1][side]);
    }
    (0..2).for_each(|side| pair[side].write(lines(side, ORDERS)));
    eventually("all are stored", async || (0..2).all(|side| lines(side, ORDERS).is_empty())).await;
    let sql = place.sql().await;
    drained(&sql).await;

    let mut steps = HashMap::<usize, Vec<String>>::new();
    for (order, step) in said("step ").iter().map(|line| line.split_once(' ').unwrap()) {
        steps.entry(order.parse().unwrap()).or_default().push(step.into());
    }
    for (order, mut ran) in steps.drain().inspect(|(order, _)| assert!(*order < ORDERS)) {
        // Only a step that a kill has cut off from its commit runs again, and then before the next begins.
        ran.dedup();
        let expected = ["reserve charge mail", "reserve charge refund release"][order % 2];
        assert_eq!(ran.join(" "), expected, "order {order}");
    }
    assert_eq!((sql.rows().await, said("error: ")), (ORDERS as i64, vec![]));
    let taken_over = sql.number("SELECT count(*) FROM history WHERE outcome = 'taken_over'").await;
    assert!(taken_over > 0, "no kill has hit an attempt");
    let timers = TimerActor::builder().start().unwrap();
    let jobs = Jobs::builder(&timers, place.store()).start().await.unwrap();
    assert_eq!(jobs.refused_messages().await.unwrap().len(), 0);
}
