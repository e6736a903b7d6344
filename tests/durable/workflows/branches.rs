//! Steps under `select!`, `try_join!` and streams: a replay takes the branch that the first attempt took.

use actix_chime::{
    JobError, JobResult, Retry,
    durable::{JobState, Run, TestRun},
};
use futures::{StreamExt, TryStreamExt, executor::block_on, stream};

use super::*;
use crate::{place::Kind, trail::*, world::*};

on_both_stores![
    an_order_that_has_shipped_is_not_refunded_at_a_replay,
    a_select_takes_one_signal_and_leaves_the_others_in_order,
    a_signal_that_was_taken_and_dropped_comes_again,
    a_step_that_was_dropped_does_not_run_after_its_undoing,
    a_dropped_step_goes_on_when_its_workflow_is_retried,
    the_rest_of_a_stream_goes_on_when_its_workflow_is_retried,
    a_loser_that_is_kept_and_not_polled_lets_the_workflow_wait,
    steps_that_a_stream_no_longer_polls_do_not_hold_up_a_retry,
];

async fn order(run: Run<u32>) -> JobResult<String> {
    let mut seen = Vec::new();
    // The sleep is polled first, and is over at each later replay.
    for n in 0..*run.payload() {
        seen.push(tokio::select! {
            biased;
            () = run.sleep(format!("patience-{n}"), secs(60)) => "refund".into(),
            value = run.wait(format!("shipped-{n}"), PING) => value.to_string(),
        });
        step(&run, &format!("{}-{n}", seen[n as usize])).await?;
        run.sleep(format!("rest-{n}"), secs(100)).await;
    }
    Ok(seen.join(" "))
}

async fn an_order_that_has_shipped_is_not_refunded_at_a_replay(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, order).await;
    begin(&jobs, FLOW, 3).await;
    // The second signal comes after its refund, and so is for the third round.
    for (seconds, value, said) in [(10, 7, vec![]), (200, 8, vec!["10 7-0", "170 refund-1"])] {
        assert_eq!(world.advance(seconds).await, said);
        jobs.signal(&ping(value)).await.unwrap();
    }
    assert_eq!(
        (world.advance(DAY).await, result(&jobs).await),
        (vec!["270 8-2".into()], "7 refund 8".into())
    );
    assert_eq!(steps(&jobs).await.unwrap()[..2], ["patience-0 Dropped", "shipped-0 Finished"]);
}

#[test]
fn in_a_made_up_run_a_signal_beats_a_sleep_and_a_step_ends_however_it_fails() {
    let shipped = TestRun::new(FLOW, "a", 0).signal(PING, &7).build();
    block_on(async {
        tokio::select! {
            biased;
            () = shipped.sleep("patience", secs(60)) => panic!("refunded"),
            value = shipped.wait("shipped", PING) => assert_eq!(value, 7),
        }
        let rolled_back = shipped
            .step("a", async |step| step.completion(&()).map(|_| Err("rolled back".into()))?);
        assert_eq!(rolled_back.await.unwrap_err().to_string(), "rolled back");
        assert!(shipped.step("b", async |_| Err::<(), _>(shipped.snooze(secs(1)))).await.is_err());
    });
}

async fn a_select_takes_one_signal_and_leaves_the_others_in_order(kind: Kind) {
    const PONG: SignalName<u32> = SignalName::new("pong");
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let mut seen = [vec![], vec![]];
        for n in 0..10 {
            tokio::select! {
                value = run.wait(format!("ping-{n}"), PING) => seen[0].push(value),
                value = run.wait(format!("pong-{n}"), PONG) => seen[1].push(value),
            }
            run.sleep(format!("replay-{n}"), secs(n % 2)).await;
        }
        Ok(format!("{seen:?}"))
    });
    let jobs = jobs.await;
    jobs.schedule(FLOW, "a", after(1), &0).await.unwrap();
    for (value, name) in (0..10).zip([PING, PONG].into_iter().cycle()) {
        jobs.signal(&Signal::new(FLOW, "a", name, &value).unwrap()).await.unwrap();
    }
    world.advance(60).await;
    assert_eq!(result(&jobs).await, "[[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]");
}

async fn a_signal_that_was_taken_and_dropped_comes_again(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        {
            let mut loser = run.wait("loser", PING);
            for _ in 0..3 {
                assert!(futures::poll!(&mut loser).is_pending());
            }
        }
        Ok(run.wait("next", PING).await.to_string())
    });
    let jobs = jobs.await;
    jobs.schedule(FLOW, "a", after(1), &0).await.unwrap();
    jobs.signal(&ping(7).id("event").unwrap()).await.unwrap();
    world.advance(60).await;
    assert_eq!(result(&jobs).await, "7");
    assert_eq!(steps(&jobs).await.unwrap(), ["loser Dropped", "next Finished"]);
}

async fn reserve_and_charge(run: &Run<u32>) -> JobResult {
    let reserve = run.step("reserve", async |_| {
        say(run, "reserve");
        toil(run, 5).await;
        Ok(())
    });
    let charge = run.step("charge", async |_| match elapsed(run) {
        0 => Err(JobError::permanent("declined")),
        _ => Ok(()),
    });
    futures::try_join!(reserve, charge).map(drop)
}

async fn a_step_that_was_dropped_does_not_run_after_its_undoing(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let error = reserve_and_charge(&run).await.unwrap_err();
        step(&run, "release").await?;
        run.sleep("replay", secs(60)).await;
        Err(error)
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    assert_eq!(world.advance(100).await, ["0 reserve", "0 release"]);
    jobs.retry(FLOW, "a").await.unwrap();
    assert_eq!(world.advance(100).await, [""; 0]);
}

async fn a_dropped_step_goes_on_when_its_workflow_is_retried(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world
        .running(FLOW, async |run| reserve_and_charge(&run).await.map(|()| "done".into()))
        .await;
    begin(&jobs, FLOW, 0).await;
    assert_eq!(world.advance(60).await, ["0 reserve"]);
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Failed);
    jobs.retry(FLOW, "a").await.unwrap();
    assert_eq!(
        (world.advance(5).await, result(&jobs).await),
        (vec!["60 reserve".into()], "done".into())
    );
}

async fn steps_that_a_stream_no_longer_polls_do_not_hold_up_a_retry(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let run = &run;
        let get = |n: u32| run.step(format!("get-{n}"), move |_| async move { Ok(n) });
        let mut pages = stream::iter(0..8).map(get).buffered(4);
        while let Some(n) = pages.next().await.transpose()? {
            let save = run.step(format!("save-{n}"), async |step| match (n, step.attempt()) {
                (0, 1) => Err(JobError::new("down")),
                _ => Ok(()),
            });
            save.retry(Retry::attempts(2)).await?;
        }
        Ok(format!("attempt {}", run.attempt()))
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    world.advance(10).await;
    assert_eq!(result(&jobs).await, "attempt 1");
}

async fn the_rest_of_a_stream_goes_on_when_its_workflow_is_retried(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let run = &run;
        let part = |n: u64| {
            run.step(n.to_string(), move |_| async move {
                toil(run, n).await;
                if elapsed(run) == 2 { Err(JobError::permanent("unlucky")) } else { Ok(n) }
            })
        };
        let parts: Vec<u64> =
            stream::iter(1..=4).map(part).buffer_unordered(4).try_collect().await?;
        Ok(format!("{parts:?}"))
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    world.advance(60).await;
    jobs.retry(FLOW, "a").await.unwrap();
    world.advance(4).await;
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Finished, "{:?}", steps(&jobs).await);
    assert_eq!(result(&jobs).await, "[1, 2, 3, 4]");
}

async fn a_loser_that_is_kept_and_not_polled_lets_the_workflow_wait(kind: Kind) {
    let world = World::new(kind).await;
    let jobs = world.running(FLOW, async |run| {
        let _kept =
            futures::future::select(run.wait("loser", PING), run.step("winner", async |_| Ok(())))
                .await;
        if run.attempt() == 1 {
            return Err(JobError::new("no luck"));
        }
        run.sleep("rest", secs(100)).await;
        Ok("done".into())
    });
    let jobs = jobs.await;
    begin(&jobs, FLOW, 0).await;
    world.advance(60).await;
    assert_eq!(job_a(&jobs, FLOW).await.state(), JobState::Waiting);
    world.advance(60).await;
    assert_eq!(result(&jobs).await, "done");
}
