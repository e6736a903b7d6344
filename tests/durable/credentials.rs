//! Passwords and certificates that change under a running process, or that are in no file.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use actix_chime::{
    TimerActor,
    durable::{Jobs, PostgresConfig, Store, StoreError},
};
use tokio_postgres::Client;

use crate::{
    beside_psql::{Home, named},
    place::{PATIENCE, QUICK, eventually},
    server::{PASSWORD, Server, connect},
    world::*,
};

async fn open(store: Store) -> Result<Jobs, StoreError> {
    let timers = TimerActor::builder().start().unwrap();
    Jobs::builder(&timers, store).call_timeout(PATIENCE).start().await
}

/// Ends the store's connections, and waits until new ones work, or else fail for this cause.
async fn reconnect(jobs: &Jobs, admin: &Client, cause: Option<&str>) {
    let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name LIKE 'actix-chime%'";
    eventually("they have ended", async || admin.query(end, &[]).await.unwrap().is_empty()).await;
    eventually(cause.unwrap_or("it connects"), async || {
        match (jobs.get(WORK, "key").await, cause) {
            (Err(StoreError::Unavailable(why) | StoreError::Rejected(why)), Some(cause)) => {
                why.contains(cause)
            }
            (result, cause) => result.is_ok() && cause.is_none(),
        }
    })
    .await;
}

#[actix::test]
async fn a_rotated_password_is_read_from_its_file() {
    let (home, server) = (Home::new(), Server::start(QUICK, &[]));
    let admin = connect(&server.url("postgres")).await;
    let url = server.url("postgres").replace(&format!(":{PASSWORD}"), "");
    let url = format!("{url}?passfile={}", home.path("passwords").display());
    home.write("passwords", &format!("*:*:*:chime:{PASSWORD}"));
    let jobs = open(Store::postgres(url)).await.unwrap();

    admin.batch_execute("ALTER ROLE chime PASSWORD 'new'").await.unwrap();
    reconnect(&jobs, &admin, Some("password authentication failed")).await;
    home.write("passwords", "*:*:*:chime:new");
    reconnect(&jobs, &admin, None).await;
}

/// Takes client certificates for the database `db0`.
async fn certifying(home: &Home) -> Server {
    home.self_signed("root", "root", "");
    home.issue("leaf", "db.test", "root", "subjectAltName = DNS:db.test");
    home.issue("client", "chime", "root", "basicConstraints = CA:FALSE");
    let rules = "host postgres all 127.0.0.1/32 scram-sha-256\nhostssl db0 all 127.0.0.1/32 cert";
    let files = [("ca", &*home.read("root.crt")), ("pg_hba.conf", rules)];
    let server = home.serve(&["leaf"], "ssl_ca_file = 'ca'", &files);
    server.database().await;
    server
}

#[actix::test]
async fn rotated_certificates_are_read_from_their_files() {
    let home = Home::new();
    let server = certifying(&home).await;
    let admin = connect(&server.url("postgres")).await;
    let files = "dbname=db0&sslmode=verify-full&sslrootcert=~root.crt&sslcert=~client.crt&sslkey=~client.key";
    let url = named(&server, "db.test", &files.replace('~', home.path("").to_str().unwrap()));
    let jobs = open(Store::postgres(url)).await.unwrap();

    home.issue("client", "another", "root", "basicConstraints = CA:FALSE");
    reconnect(&jobs, &admin, Some("certificate authentication failed")).await;
    fs::remove_file(home.path("client.key")).unwrap();
    reconnect(&jobs, &admin, Some("sslkey")).await;
    home.issue("client", "chime", "root", "basicConstraints = CA:FALSE");
    reconnect(&jobs, &admin, None).await;
    home.self_signed("root", "another", "");
    reconnect(&jobs, &admin, Some("UnknownIssuer")).await;
}

#[actix::test]
async fn a_callback_gives_each_connection_its_password() {
    let server = Server::start(QUICK, &[]);
    let admin = connect(&server.url("postgres")).await;
    let token = Arc::new(Mutex::new(Some(Ok(PASSWORD))));
    let vault = token.clone();
    let config = PostgresConfig::from_url(server.url("postgres")).password_with(move |host| {
        let (token, host) = (*vault.lock().unwrap(), host.to_owned());
        async move {
            tokio::task::yield_now().await;
            let token = token.expect("the vault breaks");
            token.map(String::from).map_err(|why: &str| format!("{why} for {host}"))
        }
    });
    let jobs = open(Store::postgres_with(config)).await.unwrap();

    admin.batch_execute("ALTER ROLE chime PASSWORD 'new'").await.unwrap();
    for (answer, cause) in [
        (Some(Err("no token")), Some("the password callback failed: no token for 127.0.0.1")),
        (None, Some("the password callback panicked")),
        (Some(Ok("new")), None),
    ] {
        *token.lock().unwrap() = answer;
        reconnect(&jobs, &admin, cause).await;
    }
}

#[actix::test]
async fn a_configuration_needs_no_escapes_and_no_files() {
    let home = Home::new();
    let server = certifying(&home).await;
    let (admin, password) = (connect(&server.url("postgres")).await, "a@b/c?d=e&f %41\\");
    admin.batch_execute(&format!("ALTER ROLE chime PASSWORD '{password}'")).await.unwrap();
    let at = |host| {
        let config = PostgresConfig::new().host(host).parameter("hostaddr", "127.0.0.1");
        config.port(server.port).user("chime").root_certificates(home.read("root.crt"))
    };
    let connect = async |config| {
        open(Store::postgres_with(config)).await.map(drop).map_err(|it| it.to_string())
    };

    assert_eq!(connect(at("db.test").dbname("postgres").password(password)).await, Ok(()));
    let certified = at("db.test")
        .dbname("db0")
        .client_certificate(home.read("client.crt"), home.read("client.key"));
    assert_eq!(connect(certified).await, Ok(()));
    assert!(connect(at("other.test")).await.unwrap_err().contains("not valid for name"));
    assert!(
        connect(at("db.test").parameter("sslmod", "disable")).await.unwrap_err().contains("sslmod")
    );
}
