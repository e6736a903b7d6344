//! The connection to PostgreSQL breaks around the commit that stores a job.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use actix_chime::{
    Schedule, TimerActor,
    durable::{JobState, Jobs, Store, StoreError, Stored},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use crate::{
    place::{Kind, PATIENCE, Place, eventually},
    world::*,
};

/// Of all that is sent for a job, only the statement that writes it has its payload.
const MARK: &str = "the payload";

/// What becomes of the next transaction that has the mark.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Loss {
    /// It never reaches the server.
    Request,
    /// It commits, and a while later the connection breaks with no answer.
    Answer,
}

/// Returns the URL that leads through it. Each transaction with the mark takes the last of `losses`.
async fn proxy(url: &str, losses: Arc<Mutex<Vec<Loss>>>) -> String {
    let server = url.split(['@', '/']).nth(3).unwrap().to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = url.replace(&server, &listener.local_addr().unwrap().to_string());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, TcpStream::connect(&server).await.unwrap(), losses.clone()));
        }
    });
    url
}

async fn relay(
    mut client: TcpStream,
    mut server: TcpStream,
    losses: Arc<Mutex<Vec<Loss>>>,
) -> Option<()> {
    let (mut request, mut answer) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        tokio::select! {
            read = client.read(&mut request) => {
                let request = &request[..read.ok().filter(|&it| it > 0)?];
                let has_mark = String::from_utf8_lossy(request).contains(MARK);
                let loss = losses.lock().unwrap().pop_if(|_| has_mark);
                if loss == Some(Loss::Request) {
                    return None;
                }
                server.write_all(request).await.ok()?;
                if loss == Some(Loss::Answer) {
                    let rest = tokio::io::copy(&mut client, &mut server);
                    return tokio::time::timeout(Duration::from_millis(500), rest).await.ok().map(drop);
                }
            }
            read = server.read(&mut answer) => {
                client.write_all(&answer[..read.ok().filter(|&it| it > 0)?]).await.ok()?;
            }
        }
    }
}

#[actix::test]
async fn a_job_is_stored_once_whether_or_not_its_commit_got_through() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    let (log, losses) = (Log::default(), Arc::new(Mutex::new(Vec::new())));
    let _worker = log.builder(&timers, place.store()).start().await.unwrap();
    let store = Store::postgres(proxy(&place.location, losses.clone()).await);
    let jobs = Jobs::builder(&timers, store).call_timeout(PATIENCE).start().await.unwrap();
    let (now, marked, mut keys) = (|| Schedule::after(secs(0)), note(MARK), Vec::new());
    for lost in [&[Loss::Answer][..], &[Loss::Request], &[Loss::Answer, Loss::Request]] {
        let key = |call| format!("{call} {lost:?}");
        let [new, replaced, absent] = ["new", "replaced", "absent"].map(key);
        *losses.lock().unwrap() = lost.into();
        assert_eq!(jobs.schedule(WORK, &new, now(), &marked).await, Ok(Stored::Created));
        *losses.lock().unwrap() = lost.into();
        assert_eq!(
            jobs.schedule_if_absent(WORK, &absent, now(), &marked).await,
            Ok(Stored::Created)
        );
        jobs.schedule(WORK, &replaced, Schedule::after(secs(999)), &note("")).await.unwrap();
        *losses.lock().unwrap() = lost.into();
        assert_eq!(jobs.schedule(WORK, &replaced, now(), &marked).await, Ok(Stored::Replaced));
        assert_eq!(*losses.lock().unwrap(), []);
        keys.extend([new, absent, replaced]);
    }
    for key in &keys {
        eventually("it has run", async || state(&jobs, key).await == Some(JobState::Finished))
            .await;
    }
    assert_eq!(log.keys(), keys);

    *losses.lock().unwrap() = vec![Loss::Request; 99];
    let refused = jobs.schedule(WORK, "never", now(), &marked).await;
    assert!(matches!(refused, Err(StoreError::Unavailable(_))), "{refused:?}");
}

#[actix::test]
async fn its_own_replica_starts_it_without_waiting_for_the_poll() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    let (log, losses) = (Log::default(), Arc::new(Mutex::new(vec![Loss::Answer])));
    let store = Store::postgres(proxy(&place.location, losses).await);
    let jobs = log.builder(&timers, store).poll(secs(3600)).start().await.unwrap();
    jobs.schedule(WORK, "first", Schedule::after(secs(0)), &takes(999)).await.unwrap();
    eventually("the first runs", async || log.keys().len() == 1).await;
    jobs.schedule(WORK, "key", Schedule::after(secs(0)), &note(MARK)).await.unwrap();
    eventually("it runs", async || log.keys() == ["first", "key"]).await;
}

#[actix::test]
async fn a_repeating_job_that_is_scheduled_again_is_changed_once() {
    let (place, timers) =
        (Place::new(Kind::Postgres).await, TimerActor::builder().start().unwrap());
    let (log, losses) = (Log::default(), Arc::new(Mutex::new(vec![Loss::Answer])));
    let _worker = log.builder(&timers, place.store()).start().await.unwrap();
    let store = Store::postgres(proxy(&place.location, losses).await);
    let jobs = Jobs::builder(&timers, store).call_timeout(PATIENCE).start().await.unwrap();
    jobs.schedule(WORK, "key", Schedule::every(secs(999)), &note("")).await.unwrap();
    let at_once = Schedule::every(secs(999)).first(secs(0));
    assert_eq!(jobs.schedule(WORK, "key", at_once, &note(MARK)).await, Ok(Stored::Replaced));
    let later = timers.wall_time() + secs(500);
    let is_over = async || {
        let job = info(&jobs, "key").await;
        job.state() == JobState::Scheduled && job.due_time() > Some(later)
    };
    eventually("it waits for its second occurrence", is_over).await;
    assert_eq!(log.keys(), ["key"]);
}
