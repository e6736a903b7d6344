//! Waiting, and actors made from closures.

use std::time::{Duration, Instant};

use actix::prelude::*;
use futures::channel::mpsc::{UnboundedReceiver, unbounded};

pub const HOUR: Duration = Duration::from_secs(3600);
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

pub async fn soon<F: IntoFuture>(future: F) -> F::Output {
    tokio::time::timeout(PATIENCE, future).await.expect("it took too long")
}

/// Blocks until a condition holds.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(ms(2));
    }
}

pub struct Probe<M: 'static>(Box<OnMessage<M>>);

type OnMessage<M> = dyn FnMut(M, &mut Context<Probe<M>>) + Send;

impl<M> Probe<M> {
    pub fn new(on_message: impl FnMut(M, &mut Context<Self>) + Send + 'static) -> Self {
        Probe(Box::new(on_message))
    }
}

impl<M: 'static> Actor for Probe<M> {
    type Context = Context<Self>;
}

impl<M: Message<Result = ()> + 'static> Handler<M> for Probe<M> {
    type Result = ();

    fn handle(&mut self, message: M, ctx: &mut Context<Self>) {
        self.0(message, ctx);
    }
}

/// An actor that passes on what it makes of each message.
pub fn relay<M: Message<Result = ()> + Send + 'static, T: Send + 'static>(
    part: impl Fn(M) -> T + Send + 'static,
) -> (Recipient<M>, UnboundedReceiver<T>) {
    let (sender, receiver) = unbounded();
    let probe = Probe::new(move |message, _| _ = sender.unbounded_send(part(message)));
    (probe.start().recipient(), receiver)
}
