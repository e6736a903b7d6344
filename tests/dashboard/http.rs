//! A dashboard on a loopback port, and a client that sends exactly what it is told to.

use actix_chime::dashboard::Dashboard;
use actix_web::{App, HttpServer, web};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

/// Nested, to show that the pages work under any path.
pub const ROOT: &str = "/admin/chime";

#[derive(Clone, Copy)]
pub struct Http {
    pub port: u16,
    /// It is sent with each request, unless it is empty.
    pub token: &'static str,
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

impl Http {
    /// It serves until the system stops.
    pub fn serve(dashboard: Dashboard) -> Http {
        Http::serve_after(dashboard, || ())
    }

    /// Its one worker, which has one blocking thread, calls `prepare` first.
    pub fn serve_after(dashboard: Dashboard, prepare: impl Fn() + Clone + Send + 'static) -> Http {
        let token = dashboard.link("").replace("?token=", "").leak();
        let app = move || {
            prepare();
            App::new().service(web::scope("/admin").service(dashboard.at("/chime/")))
        };
        let server = HttpServer::new(app).workers(1).worker_max_blocking_threads(1);
        let server = server.disable_signals().bind("127.0.0.1:0").unwrap();
        let port = server.addrs()[0].port();
        actix::spawn(server.run());
        Http { port, token }
    }

    pub async fn send(self, method: &str, path: &str, headers: &[&str], body: &str) -> Answer {
        let mut request = format!("{method} {ROOT}{path} HTTP/1.1\r\nconnection: close\r\n");
        if !headers.iter().any(|it| it.starts_with("host:")) {
            request += &format!("host: 127.0.0.1:{}\r\n", self.port);
        }
        if !self.token.is_empty() {
            request += &format!("authorization: Bearer {}\r\n", self.token);
        }
        request.extend(headers.iter().map(|it| format!("{it}\r\n")));
        request += &format!("content-length: {}\r\n\r\n{body}", body.len());
        let (mut stream, mut answer) =
            (TcpStream::connect(("127.0.0.1", self.port)).await.unwrap(), String::new());
        stream.write_all(request.as_bytes()).await.unwrap();
        stream.read_to_string(&mut answer).await.unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }

    pub async fn get(self, page: &str) -> Answer {
        self.send("GET", &format!("/{page}"), &[], "").await
    }

    pub async fn json(self, page: &str) -> serde_json::Value {
        let answer = self.send("GET", &format!("/{page}"), &["accept: application/json"], "").await;
        assert_eq!(answer.status, 200, "{page}: {}", answer.body);
        serde_json::from_str(&answer.body).unwrap()
    }
}
