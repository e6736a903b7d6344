//! Deadlines for calls, in two ways: `timeout` around a future, and a keyed timer for an actor that
//! matches replies to requests.

use std::{collections::HashMap, error::Error, time::Duration};

use actix::prelude::*;
use actix_chime::{Cancel, Fired, Schedule, Shutdown, TimerActor, Timers, time};
use futures::{channel::oneshot, future::join_all};

const CALLS: u64 = 1000;
const DEADLINE: Duration = Duration::from_millis(300);

/// A backend that answers in a few milliseconds, but never answers one call in a hundred.
async fn backend(call: u64) -> u64 {
    if call.is_multiple_of(100) {
        std::future::pending::<()>().await;
    }
    time::sleep(Duration::from_millis(call % 10)).await;
    call * 2
}

/// One connection with many calls in flight.
struct Client {
    timers: Timers,
    waiting: HashMap<u64, oneshot::Sender<Option<u64>>>,
}

impl Actor for Client {
    type Context = Context<Self>;
}

/// Answers with `None` if the deadline comes first.
#[derive(Message)]
#[rtype(result = "Option<u64>")]
struct Call(u64);

#[derive(Message)]
#[rtype(result = "()")]
struct Reply(u64, u64);

impl Client {
    fn answer(&mut self, call: u64, value: Option<u64>) {
        // The reply and the deadline may cross, and then the first one wins.
        if let Some(caller) = self.waiting.remove(&call) {
            let _ = caller.send(value);
        }
    }
}

impl Handler<Call> for Client {
    type Result = ResponseFuture<Option<u64>>;

    fn handle(&mut self, Call(call): Call, ctx: &mut Context<Self>) -> Self::Result {
        let (caller, answer) = oneshot::channel();
        self.waiting.insert(call, caller);
        self.timers.do_send(Schedule::after(DEADLINE).to_actor(&ctx.address(), call).key(call));

        let (client, reply) = (ctx.address(), backend(call));
        actix::spawn(async move { client.do_send(Reply(call, reply.await)) });
        Box::pin(async { answer.await.ok().flatten() })
    }
}

impl Handler<Reply> for Client {
    type Result = ();

    fn handle(&mut self, Reply(call, value): Reply, ctx: &mut Context<Self>) {
        self.timers.do_send(Cancel::key(&ctx.address(), call));
        self.answer(call, Some(value));
    }
}

impl Handler<Fired<u64>> for Client {
    type Result = ();

    fn handle(&mut self, deadline: Fired<u64>, _: &mut Context<Self>) {
        self.answer(deadline.into_payload(), None);
    }
}

#[actix::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let calls = (0..CALLS).map(|call| time::timeout(DEADLINE, backend(call)));
    let results = join_all(calls).await;
    let late = results.iter().filter(|result| result.is_err()).count();
    println!("futures: {} answered, {late} timed out", results.iter().flatten().count());

    let timers = TimerActor::builder().start()?;
    let client = Client { timers: timers.clone(), waiting: HashMap::new() }.start();
    let results = join_all((0..CALLS).map(|call| client.send(Call(call)))).await;
    let late = results.iter().filter(|result| matches!(result, Ok(None))).count();
    println!("actor: {} answered, {late} timed out", results.iter().flatten().flatten().count());

    println!("{} timers left", timers.send(Shutdown).await?.total().pending());
    Ok(())
}
