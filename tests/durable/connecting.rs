//! Names, variables, proxies and timeouts between a store and its server.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use actix_chime::{
    Schedule, TimerActor,
    durable::{Jobs, Store},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::Notify,
};

use crate::{
    beside_psql::Home,
    deployed::PgBouncer,
    place::{Kind, Place, QUICK, eventually},
    server::Server,
    world::*,
};

#[actix::test]
async fn the_old_variable_for_tls_is_honoured() {
    let (mut home, url) = (Home::new(), Place::new(Kind::Postgres).await.location);
    home.variables.push(("PGREQUIRESSL", "1".into()));
    home.both_refuse(&url, "does not support TLS");
    home.variables.push(("PGSSLMODE", "prefer".into()));
    home.both_connect(&url);
    home.variables.push(("PGSSLCERTMODE", "require".into()));
    home.refuses(&url, "sslcertmode");
}

#[actix::test]
async fn a_value_in_a_url_may_hold_an_at_sign() {
    let place = Place::new(Kind::Postgres).await;
    let url = format!("{}?application_name=mailer@web1", place.location);
    Home::new().both_connect(&url);
    let timers = TimerActor::builder().start().unwrap();
    let _jobs = Jobs::builder(&timers, Store::postgres(url)).start().await.unwrap();
    let named = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'mailer@web1'";
    assert!(place.sql().await.number(named).await > 0);
}

/// nss_wrapper gives the two processes a hosts file of their own.
#[test]
fn a_name_whose_first_address_is_silent_connects_to_the_second() {
    let (mut home, server) = (Home::new(), Server::start(QUICK, &[]));
    let silent = std::net::TcpListener::bind(("127.0.0.2", server.port)).unwrap();
    home.write("hosts", "127.0.0.2 localhost\n127.0.0.1 localhost\n");
    home.variables.push(("LD_PRELOAD", "libnss_wrapper.so".into()));
    home.variables.push(("NSS_WRAPPER_HOSTS", home.path("hosts").display().to_string()));
    home.both_connect(
        &(server.url("postgres").replace("127.0.0.1", "localhost") + "?connect_timeout=5"),
    );
    silent.set_nonblocking(true).unwrap();
    let tries = silent.incoming().take_while(Result::is_ok).count();
    assert!(
        tries >= 2,
        "the first address was not tried: on Debian, `apt-get install libnss-wrapper`"
    );
}

/// Passes connections on to a server, and can spoil the one that listens.
#[derive(Default)]
struct Proxy {
    listens: AtomicU32,
    /// Ends its session, and keeps the client's socket.
    cut: Notify,
    /// Whether the first one is made to listen to something else.
    deafens: bool,
}

impl Proxy {
    async fn start(self: &Arc<Self>, server: u16) -> u16 {
        let (listener, proxy) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), self.clone());
        let port = listener.local_addr().unwrap().port();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(proxy.clone().pass(client, server));
            }
        });
        port
    }

    async fn pass(self: Arc<Self>, mut client: TcpStream, server: u16) -> std::io::Result<()> {
        let mut server = TcpStream::connect(("127.0.0.1", server)).await?;
        let (mut up, mut down, mut is_listening) = (vec![0; 65_536], vec![0; 65_536], false);
        loop {
            tokio::select! {
                length = client.read(&mut up) => {
                    let bytes @ [_, ..] = &mut up[..length?] else { return Ok(()) };
                    if bytes.ends_with(b"LISTEN chime\0") {
                        is_listening = true;
                        if self.listens.fetch_add(1, SeqCst) == 0 && self.deafens {
                            bytes[bytes.len() - 2] = b'p';
                        }
                    }
                    server.write_all(bytes).await?;
                }
                length = server.read(&mut down) => {
                    let bytes @ [_, ..] = &down[..length?] else { return Ok(()) };
                    client.write_all(bytes).await?;
                }
                () = self.cut.notified(), if is_listening => break,
            }
        }
        drop(server);
        tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)
    }
}

#[actix::test]
async fn a_session_that_no_longer_listens_is_opened_again() {
    let (server, timers) = (Server::start(QUICK, &[]), TimerActor::builder().start().unwrap());
    for deafens in [false, true] {
        let (proxy, url) =
            (Arc::new(Proxy { deafens, ..Proxy::default() }), server.database().await);
        let port = proxy.start(server.port).await;
        let through = url.replace(&format!(":{}/", server.port), &format!(":{port}/"));
        let log = Log::default();
        let worker = log.builder(&timers, Store::postgres(through)).call_timeout(secs(5));
        let worker = worker.poll(secs(3600)).start().await.unwrap();
        let listening = "SELECT FROM pg_stat_activity WHERE datname = current_database() \
                         AND state = 'idle' AND query ~ 'LISTEN chim.$|pg_listening_channels'";
        let sql = crate::server::connect(&url).await;
        let listens = async |times| {
            proxy.listens.load(SeqCst) == times
                && !sql.query(listening, &[]).await.unwrap().is_empty()
        };
        eventually("it listens", async || listens(1).await).await;
        if !deafens {
            proxy.cut.notify_one();
        }
        // Any call has it ask the server, as a poll would.
        eventually("it listens again", async || {
            worker.get(WORK, "key").await.is_ok() && listens(2).await
        })
        .await;
        let producer = Jobs::builder(&timers, Store::postgres(url)).start().await.unwrap();
        producer.schedule(WORK, "key", Schedule::after(secs(0)), &note("")).await.unwrap();
        eventually("the job has run", async || log.keys() == ["key"]).await;
        worker.shutdown_now().await;
    }
}

#[actix::test]
async fn a_store_is_migrated_whatever_timeout_the_role_has() {
    let (server, timers) = (Server::start(QUICK, &[]), TimerActor::builder().start().unwrap());
    let bouncer = PgBouncer::before(&server).await;
    for port in [server.port, bouncer.port] {
        let place = Place::on(&server).await;
        let sql = place.sql().await;
        let database = place.location.rsplit('/').next().unwrap();
        // One statement now takes longer than the role's timeout, and than that of a call.
        sql.execute(&format!(
            "CREATE FUNCTION public.dawdle() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(6); END';
             CREATE EVENT TRIGGER slow ON ddl_command_start WHEN TAG IN ('CREATE VIEW') EXECUTE FUNCTION public.dawdle();
             ALTER ROLE chime IN DATABASE {database} SET statement_timeout = '1s'"
        ))
        .await;
        let url = place.location.replace(&format!(":{}/", server.port), &format!(":{port}/"));
        let jobs = Jobs::builder(&timers, Store::postgres(&url)).call_timeout(secs(5));
        jobs.start().await.unwrap().shutdown_now().await;

        // The application's own statements keep their timeout, on each of the pooler's backends.
        let application = crate::server::connect(&url).await;
        for _ in 0..6 {
            let setting = application.query_typed("SHOW statement_timeout", &[]).await.unwrap();
            assert_eq!(setting[0].get::<_, &str>(0), "1s");
        }
    }
}
