//! An actix-web server with logins that expire, a heartbeat, a nightly job and reminders.
//!
//! `cargo run --example web -- [PORT] [IDLE_SECONDS]`, and then:
//!
//! ```text
//! curl -X PUT localhost:8080/logins/guest       log in
//! curl localhost:8080/logins/guest              stay logged in; 401 once idle for too long
//! curl -X PUT 'localhost:8080/reminders/tea?seconds=5' -d 'Take the bag out'
//! curl -X DELETE localhost:8080/reminders/tea
//! curl localhost:8080/reminders
//! curl localhost:8080/stats
//! ```

use std::{collections::HashSet, error::Error, time::Duration};

use actix::prelude::*;
use actix_chime::{
    ActorTimers, Cancel, CancelOutcome, Cron, Fired, GetStats, List, Pool, Retry, Schedule,
    Shutdown, Subscribe, Task, TimerActor, Timers, Topic, TopicStats,
};
use actix_web::{
    App, HttpResponse, HttpServer, delete,
    error::{ErrorBadRequest, ErrorServiceUnavailable},
    get, put,
    web::{Data, Path, Query},
};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

/// Who is logged in. Its timers are its own, so a visit can never lose a race with the expiry.
struct Logins {
    users: HashSet<String>,
    idle: Duration,
    timers: ActorTimers<Self>,
}

impl Actor for Logins {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let beat = |logins: &mut Self, _: &mut _| println!("heartbeat: {} in", logins.users.len());
        if self.timers.run_interval(ctx, self.idle / 2, beat).is_err() {
            ctx.stop();
        }
    }
}

#[derive(Message)]
#[rtype(result = "Result<(), actix_chime::Error>")]
struct LogIn(String);

impl Handler<LogIn> for Logins {
    type Result = Result<(), actix_chime::Error>;

    fn handle(&mut self, LogIn(user): LogIn, ctx: &mut Context<Self>) -> Self::Result {
        let expired = user.clone();
        self.timers.keyed(user.clone()).run_later(ctx, self.idle, move |logins, _| {
            logins.users.remove(&expired);
            println!("logged out {expired:?}");
        })?;
        self.users.insert(user);
        Ok(())
    }
}

/// Answers whether the user is logged in.
#[derive(Message)]
#[rtype(result = "bool")]
struct Visit(String);

impl Handler<Visit> for Logins {
    type Result = bool;

    fn handle(&mut self, Visit(user): Visit, _: &mut Context<Self>) -> bool {
        self.timers.keyed(user).postpone(self.idle).is_ok()
    }
}

struct Notifier;

impl Actor for Notifier {
    type Context = Context<Self>;
}

impl Handler<Fired<String>> for Notifier {
    type Result = ();

    fn handle(&mut self, reminder: Fired<String>, _: &mut Context<Self>) {
        println!("reminder {:?}", reminder.payload());
    }
}

struct State {
    timers: Timers,
    logins: Addr<Logins>,
    reminders: Topic<String>,
    jobs: Pool,
}

type Response = actix_web::Result<HttpResponse>;

#[put("/logins/{user}")]
async fn log_in(state: Data<State>, user: Path<String>) -> Response {
    let answer = state.logins.send(LogIn(user.into_inner())).await;
    answer.map_err(ErrorServiceUnavailable)?.map_err(ErrorServiceUnavailable)?;
    Ok(HttpResponse::NoContent().finish())
}

#[get("/logins/{user}")]
async fn visit(state: Data<State>, user: Path<String>) -> Response {
    match state.logins.send(Visit(user.into_inner())).await.map_err(ErrorServiceUnavailable)? {
        true => Ok(HttpResponse::NoContent().finish()),
        false => Ok(HttpResponse::Unauthorized().finish()),
    }
}

#[derive(Deserialize)]
struct Delay {
    seconds: f64,
}

#[put("/reminders/{key}")]
async fn remind(state: Data<State>, key: Path<String>, at: Query<Delay>, text: String) -> Response {
    let delay = Duration::try_from_secs_f64(at.seconds).map_err(ErrorBadRequest)?;
    let reminder = Schedule::after(delay).to(&state.reminders, text).key(key.into_inner());
    match state.timers.send(reminder).await.map_err(ErrorServiceUnavailable)? {
        Ok(id) => Ok(HttpResponse::Created().json(json!({ "id": id.to_string() }))),
        Err(refused) => match refused.error() {
            actix_chime::Error::Overflow(_) => Err(ErrorBadRequest(refused)),
            _ => Err(ErrorServiceUnavailable(refused)),
        },
    }
}

#[delete("/reminders/{key}")]
async fn forget(state: Data<State>, key: Path<String>) -> Response {
    let cancel = Cancel::key(&state.reminders, key.into_inner());
    Ok(match state.timers.send(cancel).await.map_err(ErrorServiceUnavailable)? {
        CancelOutcome::Cancelled => HttpResponse::NoContent().finish(),
        CancelOutcome::Gone => HttpResponse::NotFound().finish(),
        _ => HttpResponse::Conflict().body("it is being delivered"),
    })
}

#[get("/reminders")]
async fn list(state: Data<State>) -> Response {
    let (mut reminders, mut request) = (Vec::new(), Some(List::topic(&state.reminders)));
    while let Some(next) = request {
        let page = state.timers.send(next).await.map_err(ErrorServiceUnavailable)?;
        reminders.extend(page.timers().iter().map(|timer| {
            let key = timer.key().and_then(|key| key.get::<String>());
            json!({ "key": key, "seconds": timer.remaining().map(|left| left.as_secs_f64()) })
        }));
        request = page.next().map(|cursor| List::topic(&state.reminders).after(cursor));
    }
    Ok(HttpResponse::Ok().json(reminders))
}

/// With the `serde` feature, `Stats` serializes whole.
#[get("/stats")]
async fn stats(state: Data<State>) -> Response {
    let stats = state.timers.send(GetStats).await.map_err(ErrorServiceUnavailable)?;
    let brief = |topic: &TopicStats| {
        let p99 = topic.lateness().map(|lateness| lateness.percentile(99.0).as_secs_f64());
        let (pending, fired, cancelled) = (topic.pending(), topic.fired(), topic.cancelled());
        json!({ "pending": pending, "fired": fired, "cancelled": cancelled, "p99_seconds": p99 })
    };
    let topics: Value = stats.topics().map(|(name, topic)| (name, brief(topic))).collect();
    let (total, jobs) = (brief(stats.total()), state.jobs.stats().finished());
    Ok(HttpResponse::Ok().json(json!({ "total": total, "topics": topics, "jobs_finished": jobs })))
}

/// Serves until Ctrl-C or SIGTERM.
#[actix::main]
pub async fn serve(port: u16, idle: Duration) -> Result<(), Box<dyn Error>> {
    let timers = TimerActor::builder().record_lateness(true).start()?;
    let logins = Logins { users: HashSet::new(), idle, timers: ActorTimers::new(&timers) }.start();
    let reminders = Topic::new("reminders");
    timers.send(Subscribe::new(&reminders, Notifier.start().recipient())).await??;

    let jobs = Pool::builder().retry(Retry::attempts(3)).start_tasks(&timers, "jobs").await?;
    let nightly = Schedule::cron(Cron::new("30 2 * * *", "UTC")?).run_blocking(&jobs, |job| {
        println!("report for {:?}", job.due_time());
        Ok(())
    });
    timers.send(nightly).await??;
    jobs.on_shutdown(Task::blocking(|_| {
        println!("last report");
        Ok(())
    }))?;

    // Left to itself, actix-web would drop open requests on Ctrl-C.
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move {
        tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () }
    };
    let state = Data::new(State { timers: timers.clone(), logins, reminders, jobs: jobs.clone() });
    let routes = || (log_in, visit, remind, forget, list, stats);
    let server = HttpServer::new(move || App::new().app_data(state.clone()).service(routes()));
    let server = server.shutdown_signal(stop).bind(("127.0.0.1", port))?;
    println!("listening on http://{}", server.addrs()[0]);
    server.run().await?;

    // Requests have ended. Jobs go next, because their retries and timeouts need the timers.
    jobs.shutdown(Duration::from_secs(10)).await;
    let left = timers.send(Shutdown).await?.topic("reminders").map_or(0, TopicStats::pending);
    println!("stopped; reminders left: {left}");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    let argument = |at, default: &str| std::env::args().nth(at).unwrap_or(default.to_owned());
    let port = argument(1, "8080").trim().parse().map_err(|why| format!("PORT: {why}"))?;
    let idle = argument(2, "60").trim().parse().map_err(|why| format!("IDLE_SECONDS: {why}"))?;
    serve(port, Duration::from_secs(std::num::NonZero::get(idle)))
}
