//! A database that is a network's delay away.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

/// Each way, which makes a round trip 2 ms longer.
const DELAY: Duration = Duration::from_millis(1);

/// The URL of the same database behind a proxy that delays everything, for as long as the process lives.
pub fn delayed(url: &str) -> String {
    let server = url.split(['@', '/']).nth(3).expect("the URL has a user").to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let delayed = url.replace(&server, &listener.local_addr().unwrap().to_string());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(&server) else { return };
            pass_on(client.try_clone().unwrap(), server.try_clone().unwrap());
            pass_on(server, client);
        }
    });
    delayed
}

fn pass_on(mut from: TcpStream, mut to: TcpStream) {
    to.set_nodelay(true).unwrap();
    let (sender, chunks) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            sender.send((Instant::now() + DELAY, buffer[..count].to_vec())).ok();
        }
    });
    thread::spawn(move || {
        for (due, chunk) in chunks {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&chunk).ok();
        }
        to.shutdown(Shutdown::Both).ok();
    });
}
