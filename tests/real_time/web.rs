//! The `web` example, driven over HTTP.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::Stdio,
    sync::mpsc,
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::{
    process::{fork_test, signal},
    support::{PATIENCE, ms},
};

#[expect(dead_code, reason = "its `main` reads arguments, which here are the test runner's")]
#[path = "../../examples/web.rs"]
mod example;

const IDLE: Duration = Duration::from_secs(3);

struct Server {
    child: std::process::Child,
    lines: mpsc::Receiver<String>,
    address: String,
}

impl Server {
    /// In the child process this is the server, and returns `None` when that has stopped.
    fn start() -> Option<Server> {
        let Some(mut child) = fork_test(Stdio::piped()) else {
            example::serve(0, IDLE).unwrap();
            return None;
        };
        let (stdout, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        let mut said = BufReader::new(stdout).lines().map_while(Result::ok);
        std::thread::spawn(move || said.try_for_each(|line| sender.send(line)));
        let mut server = Server { child, lines, address: String::new() };
        server.address = server.says("listening on http://");
        Some(server)
    }

    /// The rest of the next line that begins like this.
    fn says(&self, beginning: &str) -> String {
        let start = Instant::now();
        loop {
            let line = self.lines.recv_timeout(PATIENCE.saturating_sub(start.elapsed()));
            if let Some(rest) = line.expect(beginning).strip_prefix(beginning) {
                return rest.to_owned();
            }
        }
    }

    fn ask(&self, request: &str, body: &str) -> (u16, Value) {
        let (mut stream, length) = (TcpStream::connect(&self.address).unwrap(), body.len());
        let head = format!("Host: localhost\r\nConnection: close\r\nContent-Length: {length}");
        write!(stream, "{request} HTTP/1.1\r\n{head}\r\n\r\n{body}").unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or(body.into()))
    }

    fn status(&self, request: &str) -> u16 {
        self.ask(request, "").0
    }

    fn stops_on(mut self, stop: Signal, reminders_left: &str) {
        signal(&self.child, stop);
        self.says("last report");
        assert_eq!(self.says("stopped; reminders left: "), reminders_left);
        assert!(self.child.wait().unwrap().success());
    }
}

#[test]
fn reminders_are_set_listed_cancelled_and_delivered() {
    let Some(server) = Server::start() else { return };
    for key in ["kept", "cancelled", "tea"] {
        assert_eq!(server.ask(&format!("PUT /reminders/{key}?seconds=3600"), key).0, 201);
    }
    assert_eq!(server.status("DELETE /reminders/cancelled"), 204);
    assert_eq!(server.status("DELETE /reminders/cancelled"), 404);
    for seconds in ["-1", "soon", "1e18", "NaN"] {
        assert_eq!(server.status(&format!("PUT /reminders/kept?seconds={seconds}")), 400);
    }
    let listed = server.ask("GET /reminders", "").1;
    let keys: Vec<_> = listed.as_array().unwrap().iter().map(|it| it["key"].clone()).collect();
    assert_eq!(keys, ["kept", "tea"]);
    assert!((3000.0..=3600.0).contains(&listed[0]["seconds"].as_f64().unwrap()));

    assert_eq!(server.ask("PUT /reminders/tea?seconds=0.05", "two\nlines").0, 201);
    assert_eq!(server.says("reminder "), r#""two\nlines""#);
    let topics = &server.ask("GET /stats", "").1["topics"];
    let counts = ["pending", "fired", "cancelled"].map(|count| &topics["reminders"][count]);
    assert_eq!(counts, [1, 1, 2]);
    assert_eq!(topics["jobs"]["pending"], 1);
    server.stops_on(Signal::SIGTERM, "1");
}

#[test]
fn a_login_lasts_while_it_is_used() {
    let Some(server) = Server::start() else { return };
    assert_eq!(server.status("GET /logins/busy"), 401);
    assert_eq!(server.status("PUT /logins/busy"), 204);
    let start = Instant::now();
    assert_eq!(server.status("PUT /logins/idle"), 204);
    while !server.lines.try_iter().any(|line| line == r#"logged out "idle""#) {
        assert!(start.elapsed() < PATIENCE);
        assert_eq!(server.status("GET /logins/busy"), 204);
        std::thread::sleep(ms(50));
    }
    assert!(start.elapsed() >= IDLE);
    assert_eq!(server.status("GET /logins/idle"), 401);
    assert_eq!(server.status("GET /logins/busy"), 204);
    assert_eq!(server.says("heartbeat: "), "1 in");
    server.stops_on(Signal::SIGINT, "0");
}
