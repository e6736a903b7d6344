//! The `gateway` example, driven by a WebSocket client.

use std::time::{Duration, Instant};

use actix_chime::{GetStats, TimerActor, Timers};
use futures::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_tungstenite::{
    MaybeTlsStream, WebSocketStream,
    tungstenite::{Message, protocol::frame::coding::CloseCode},
};

use crate::support::{HOUR, ms, soon};

#[path = "../../examples/gateway.rs"]
mod example;

type Client = WebSocketStream<MaybeTlsStream<TcpStream>>;

async fn connect(heartbeat: Duration, idle: Duration, call: Duration) -> (Timers, Client) {
    let (timers, limits) =
        (TimerActor::builder().start().unwrap(), example::Limits { heartbeat, idle, call });
    actix_chime::time::set_default(&timers).unwrap();
    let (address, server) = example::start(0, limits).await.unwrap();
    actix::spawn(server);
    (timers, soon(tokio_tungstenite::connect_async(format!("ws://{address}/"))).await.unwrap().0)
}

/// The next message that is not a ping. The client answers those as it reads them.
async fn receive(client: &mut Client) -> Message {
    soon(async {
        loop {
            match client.next().await.unwrap().unwrap() {
                Message::Ping(_) => {}
                message => return message,
            }
        }
    })
    .await
}

async fn call(client: &mut Client, request: &str) -> String {
    client.send(request.into()).await.unwrap();
    receive(client).await.to_string()
}

#[actix::test]
async fn a_client_that_answers_pings_outlives_the_idle_timeout() {
    let ((_timers, mut client), start) = (connect(ms(50), ms(2000), HOUR).await, Instant::now());
    while start.elapsed() < ms(3000) {
        assert!(soon(client.next()).await.unwrap().unwrap().is_ping());
    }
    assert_eq!(call(&mut client, "work 1").await, "work 1: done");
}

#[actix::test]
async fn a_silent_client_is_closed_and_leaves_no_timer() {
    let (timers, mut client) = connect(HOUR, ms(500), HOUR).await;
    assert!(soon(client.next()).await.unwrap().unwrap().is_ping());
    let start = Instant::now();
    assert_eq!(call(&mut client, "work 1").await, "work 1: done");
    assert!(timers.send(GetStats).await.unwrap().total().accepted() > 0);
    let Message::Close(Some(close)) = receive(&mut client).await else { panic!("not closed") };
    assert!(close.code == CloseCode::Away && start.elapsed() >= ms(500));
    soon(async { while timers.send(GetStats).await.unwrap().total().pending() > 0 {} }).await;
}

#[actix::test]
async fn a_slow_call_times_out_and_holds_up_no_other() {
    let ((_timers, mut client), start) = (connect(HOUR, HOUR, ms(2000)).await, Instant::now());
    client.send("work 60000".into()).await.unwrap();
    assert_eq!(call(&mut client, " work 5\r\n").await, "work 5: done");
    assert_eq!(call(&mut client, "play").await, "play: not understood");
    assert_eq!(call(&mut client, "work 1\n9 crash").await, "work 1\n9 crash: a call is one line");
    assert_eq!(receive(&mut client).await.to_string(), "work 60000: timed out");
    assert!(start.elapsed() >= ms(2000));
}

#[actix::test]
async fn the_gateway_reconnects_to_its_backend_after_a_longer_wait_each_time() {
    let ((_timers, mut client), start) = (connect(HOUR, HOUR, HOUR).await, Instant::now());
    for _ in 0..3 {
        assert_eq!(call(&mut client, "crash").await, "crash: backend lost");
    }
    assert_eq!(call(&mut client, "work 1").await, "work 1: done");
    // Jitter takes at most half off 50, 100 and 200 ms.
    assert!(start.elapsed() >= ms(175));
}
