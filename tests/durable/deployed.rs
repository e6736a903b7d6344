//! PostgreSQL as it is deployed: behind a pooler, on several hosts, on a socket, as a standby.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::{self, Command, Stdio},
};

use actix_chime::{
    Schedule, TimerActor,
    durable::{Jobs, Store, StoreError},
};
use futures::future::try_join_all;
use nix::sys::{prctl::set_pdeathsig, signal::Signal};
use tempfile::TempDir;

use crate::{
    child::Child,
    place::{QUICK, eventually},
    server::{NOBODY, PASSWORD, Server},
    world::*,
};

async fn open(location: &str) -> Result<Jobs, StoreError> {
    Jobs::builder(&TimerActor::builder().start().unwrap(), Store::postgres(location)).start().await
}

fn open_folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    folder
}

/// In transaction mode, with fewer backends than it has clients.
pub struct PgBouncer {
    process: process::Child,
    pub port: u16,
    _folder: TempDir,
}

impl PgBouncer {
    pub async fn before(server: &Server) -> Self {
        let (folder, port) =
            (open_folder(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port());
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = plain\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = 3\nserver_round_robin = 1\n",
            server.port
        );
        fs::write(folder.path().join("settings"), settings).unwrap();
        fs::write(folder.path().join("users"), format!("\"chime\" \"{PASSWORD}\"\n")).unwrap();
        let mut command = Command::new("pgbouncer");
        command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
        command.arg("settings").current_dir(&folder).stderr(Stdio::null());
        if nix::unistd::Uid::effective().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
        let process =
            command.spawn().expect("pgbouncer starts: on Debian, `apt-get install pgbouncer`");
        let bouncer = PgBouncer { process, port, _folder: folder };
        eventually("PgBouncer listens", async || TcpStream::connect(("127.0.0.1", port)).is_ok())
            .await;
        bouncer
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

#[actix::test]
async fn pgbouncer_in_transaction_mode_works_and_new_jobs_are_found_without_notices() {
    let (server, timers) = (Server::start(QUICK, &[]), TimerActor::builder().start().unwrap());
    let bouncer = PgBouncer::before(&server).await;
    for hint in ["", "?pgbouncer=true"] {
        let url = server
            .database()
            .await
            .replace(&format!(":{}/", server.port), &format!(":{}/", bouncer.port));
        let (url, log) = (url + hint, Log::default());
        let replica = || log.builder(&timers, Store::postgres(&url)).poll(secs(3600)).start();
        let (replicas, producer) =
            (try_join_all([replica(), replica()]).await.unwrap(), open(&url).await.unwrap());
        for round in 1..=4 {
            let store = |n| {
                producer.schedule(
                    WORK,
                    &format!("{round} {n}"),
                    Schedule::after(secs(0)),
                    &note(""),
                )
            };
            try_join_all((0..100).map(store)).await.unwrap();
            eventually("they have run", async || log.events().len() >= round * 100).await;
        }
        assert!(
            log.keys().len() == 400 && log.events().iter().all(|it| it.ends_with("#1 Finished"))
        );
        futures::future::join_all(replicas.iter().map(Jobs::shutdown_now)).await;
    }
}

#[actix::test]
async fn a_host_that_is_silent_or_a_standby_is_passed_over() {
    let (primary, standby) =
        (Server::start(QUICK, &[]), Server::start(QUICK, &[("standby.signal", "")]));
    let error = open(&standby.url("postgres")).await.unwrap_err().to_string();
    assert!(error.contains("standby"), "{error}");

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let ports =
        format!("{},{},{}", silent.local_addr().unwrap().port(), standby.port, primary.port);
    let hosts = format!(
        "host=127.0.0.1,127.0.0.1,127.0.0.1&port={ports}&connect_timeout=2&target_session_attrs=primary"
    );
    let jobs = open(&format!("postgres://chime:{PASSWORD}@/postgres?{hosts}")).await.unwrap();
    jobs.schedule(WORK, "key", Schedule::after(secs(9)), &note("")).await.unwrap();
}

#[actix::test]
async fn the_example_connects_with_what_psql_takes() {
    let folder = open_folder();
    let path = folder.path().display();
    let server = Server::start(&format!("{QUICK}\nunix_socket_directories = '{path}'"), &[]);
    let port = server.port;
    fs::write(folder.path().join(".pgpass"), format!("*:{port}:postgres:chime:{PASSWORD}\n"))
        .unwrap();
    for text in [
        format!("dbname=postgres user=chime host=127.0.0.1 port={port}"),
        format!("host={path} port={port} dbname=postgres user=chime sslmode=require"),
        format!("postgresql:///postgres?host={path}&port={port}&user=chime&schema=public"),
        "postgres://".into(),
    ] {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .env("HOME", folder.path())
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", port.to_string());
        command.env("PGUSER", "chime").env("PGDATABASE", "postgres");
        let mut child = Child::of(command, "reminders", &text);
        child.write("add tea 99\n");
        child.awaits("stored tea").await;
    }
}
