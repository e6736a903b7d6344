//! A WebSocket gateway on actix-ws: heartbeats, idle timeouts, deadlines for calls, and reconnects.
//!
//! Its timers need no set-up: each worker of the server starts a `TimerActor` on first use.
//!
//! `cargo run --example gateway -- [PORT]`, then connect to `ws://127.0.0.1:8080/`. Each text
//! message is a call to a backend, which the example also runs:
//!
//! | Send | The backend | You get |
//! |---|---|---|
//! | `work 100` | answers after 100 ms | `work 100: done` |
//! | `work 9000` | takes longer than the deadline | `work 9000: timed out` |
//! | `crash` | drops its connection, and the gateway makes a new one | `crash: backend lost` |

use std::{collections::HashMap, error::Error, net::SocketAddr, time::Duration};

use actix_chime::{Retry, time};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use actix_ws::{CloseCode, Message, MessageStream, Session};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
};

type Outcome = Result<(), Box<dyn Error>>;

/// How long things may take.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The time between pings.
    pub heartbeat: Duration,
    /// A client that sends nothing for this long, not even a pong, is closed.
    pub idle: Duration,
    /// The deadline of a call.
    pub call: Duration,
}

/// The most calls that one client has under way. Its next messages wait.
const CALLS: usize = 64;

/// A request, and where its answer goes.
type Call = (String, oneshot::Sender<String>);

struct Gateway {
    limits: Limits,
    backend: mpsc::Sender<Call>,
}

impl Gateway {
    async fn call(&self, request: String) -> String {
        if request.contains('\n') {
            return format!("{request}: a call is one line");
        }
        let (reply, answer) = oneshot::channel();
        // The deadline covers the wait for the backend to be there, too.
        let call = async {
            self.backend.send((request.clone(), reply)).await.ok()?;
            answer.await.ok()
        };
        match time::timeout(self.limits.call, call).await {
            Ok(Some(answer)) => format!("{request}: {answer}"),
            Ok(None) => format!("{request}: backend lost"),
            Err(_) => format!("{request}: timed out"),
        }
    }

    /// One client. When it returns, its timers and its calls' deadlines are cancelled.
    async fn serve_client(&self, mut session: Session, mut messages: MessageStream) -> Outcome {
        let mut heartbeat = time::interval(self.limits.heartbeat);
        heartbeat.set_missed_tick_behavior(time::MissedTickBehavior::Skip);
        let (mut idle, mut calls) = (time::sleep(self.limits.idle), FuturesUnordered::new());
        let code = loop {
            tokio::select! {
                message = messages.recv(), if calls.len() < CALLS => {
                    idle.reset(self.limits.idle);
                    match message {
                        Some(Ok(Message::Text(text))) => calls.push(self.call(text.trim().into())),
                        Some(Ok(Message::Ping(bytes))) => session.pong(&bytes).await?,
                        Some(Ok(Message::Pong(_))) => {}
                        Some(Ok(Message::Close(_))) | None => break CloseCode::Normal,
                        Some(_) => break CloseCode::Unsupported,
                    }
                }
                Some(answer) = calls.next() => session.text(answer).await?,
                _ = heartbeat.tick() => session.ping(b"").await?,
                () = &mut idle => break CloseCode::Away,
            }
        };
        Ok(session.close(Some(code.into())).await?)
    }
}

async fn accept(
    request: HttpRequest,
    body: web::Payload,
    gateway: web::Data<Gateway>,
) -> actix_web::Result<HttpResponse> {
    let (response, session, messages) = actix_ws::handle(&request, body)?;
    actix::spawn(async move { gateway.serve_client(session, messages).await.ok() });
    Ok(response)
}

/// Keeps a connection to the backend, for as long as there is a gateway.
async fn stay_connected(backend: SocketAddr, mut calls: mpsc::Receiver<Call>) {
    let backoff =
        Retry::attempts(u32::MAX).backoff(Duration::from_millis(50), Duration::from_secs(5));
    let mut failures = 0;
    while let Some(delay) = backoff.delay_after(failures) {
        time::sleep(delay).await;
        if let Ok(Ok(stream)) =
            time::timeout(Duration::from_secs(1), TcpStream::connect(backend)).await
        {
            println!("backend connected");
            let Err(error) = forward(stream, &mut calls, &mut failures).await else { break };
            println!("backend lost: {error}");
        }
        failures += 1;
    }
}

/// Sends calls as `NUMBER REQUEST`, and matches the answers. Those still open fail with it.
async fn forward(
    stream: TcpStream,
    calls: &mut mpsc::Receiver<Call>,
    failures: &mut u32,
) -> Outcome {
    let (reader, mut writer) = stream.into_split();
    let (mut answers, mut open, mut number) =
        (BufReader::new(reader).lines(), HashMap::new(), 0u64);
    loop {
        tokio::select! {
            call = calls.recv() => {
                let Some((request, reply)) = call else { return Ok(()) };
                // Its deadline may have passed while the backend was away.
                if !reply.is_closed() {
                    number += 1;
                    open.insert(number, reply);
                    writer.write_all(format!("{number} {request}\n").as_bytes()).await?;
                }
            }
            line = answers.next_line() => {
                let line = line?.ok_or("it closed the connection")?;
                let (number, answer) = line.split_once(' ').ok_or("an answer has no number")?;
                open.remove(&number.parse()?).map(|reply| reply.send(answer.into()));
                // Only an answer shows that it is well: one that accepts and dies is still failing.
                *failures = 0;
            }
        }
    }
}

/// The backend, for one connection.
async fn work(stream: TcpStream) -> Outcome {
    let (reader, mut writer) = stream.into_split();
    let (mut requests, mut working) = (BufReader::new(reader).lines(), FuturesUnordered::new());
    loop {
        tokio::select! {
            line = requests.next_line() => {
                let line = line?.ok_or("the gateway has gone")?;
                let (number, request) = line.split_once(' ').ok_or("a call has no number")?;
                if request == "crash" {
                    return Ok(());
                }
                let millis = request.strip_prefix("work ").and_then(|it| it.trim().parse::<u16>().ok());
                let answer = format!("{number} {}\n", millis.map_or("not understood", |_| "done"));
                let done = time::sleep(Duration::from_millis(millis.unwrap_or(0).into()));
                working.push(done.map(|()| answer));
            }
            Some(answer) = working.next() => writer.write_all(answer.as_bytes()).await?,
        }
    }
}

/// Starts the backend and the gateway. Returns the gateway's address, and the server to await.
pub async fn start(
    port: u16,
    limits: Limits,
) -> std::io::Result<(SocketAddr, actix_web::dev::Server)> {
    let (listener, (backend, calls)) =
        (TcpListener::bind("127.0.0.1:0").await?, mpsc::channel(1024));
    actix::spawn(stay_connected(listener.local_addr()?, calls));
    actix::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            work(stream).await.ok();
        }
    });
    let gateway = web::Data::new(Gateway { limits, backend });
    let app = move || App::new().app_data(gateway.clone()).route("/", web::get().to(accept));
    let server = HttpServer::new(app).shutdown_timeout(1).bind(("127.0.0.1", port))?;
    Ok((server.addrs()[0], server.run()))
}

#[actix::main]
async fn main() -> Outcome {
    let port = std::env::args().nth(1).map_or(Ok(8080), |port| port.trim().parse());
    let [heartbeat, idle, call] = [5, 15, 2].map(Duration::from_secs);
    let limits = Limits { heartbeat, idle, call };
    let (address, server) = start(port.map_err(|why| format!("PORT: {why}"))?, limits).await?;
    println!("listening on ws://{address}/");
    Ok(server.await?)
}
