//! Connecting with `psql` and with a store, each in a process with the same variables and home.

use std::{env, fs, path::PathBuf, process::Command};

use actix_chime::{
    TimerActor,
    durable::{Jobs, Store, StoreError},
};
use tempfile::TempDir;

use crate::{
    place::{PATIENCE, QUICK},
    server::{Server, client, output_of},
    world::{WORK, secs},
};

#[actix::test]
#[ignore = "not a test: the process that `Home::connect` starts"]
async fn probe() {
    let Ok(location) = env::var("PROBE_STORE") else { return };
    let timers = TimerActor::builder().start().unwrap();
    let jobs = Jobs::builder(&timers, Store::postgres(location)).call_timeout(PATIENCE);
    let mut jobs = jobs.lease(secs(3)).poll(secs(3600)).poll_only().start().await;
    if let (Ok(started), Ok(file)) = (&jobs, env::var("PROBE_LOSES")) {
        fs::remove_file(file).unwrap();
        jobs = Err(error_once_idle(started).await);
    }
    match jobs {
        Ok(_) => println!("\nprobe: connected"),
        Err(error) => println!("\nprobe: {error}"),
    }
}

/// Leaves time for the connections to be closed, until a call fails on a new one.
async fn error_once_idle(jobs: &Jobs) -> StoreError {
    for _ in 0..20 {
        tokio::time::sleep(secs(3)).await;
        if let Err(error) = jobs.get(WORK, "key").await {
            return error;
        }
    }
    panic!("it goes on connecting");
}

/// A user's home folder, with an empty `.postgresql`, and the user's variables.
pub struct Home {
    folder: TempDir,
    pub variables: Vec<(&'static str, String)>,
}

impl Home {
    pub fn new() -> Home {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join(".postgresql")).unwrap();
        Home { folder, variables: Vec::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    #[track_caller]
    pub fn openssl(&self, arguments: &str) {
        output_of(Command::new("openssl").args(arguments.split(' ')).current_dir(&self.folder));
    }

    /// Makes `NAME.crt`, which is its own authority, and `NAME.key`, as PostgreSQL's manual does.
    pub fn self_signed(&self, name: &str, common_name: &str, options: &str) {
        let files = format!("-out {name}.crt -keyout {name}.key -subj /CN={common_name}");
        self.openssl(format!("req -new -x509 -days 2 -nodes -text {files} {options}").trim_end());
    }

    /// The same, signed by `issuer`. Without extensions it has version 1, before OpenSSL 3.2.
    pub fn issue(&self, name: &str, common_name: &str, issuer: &str, extensions: &str) {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -keyout {name}.key");
        self.openssl(&format!("req -new -nodes -out request {key} -subj /CN={common_name}"));
        self.write("extensions", extensions);
        let extend = if extensions.is_empty() { "" } else { " -extfile extensions" };
        let by = format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial");
        self.openssl(&format!("x509 -req -in request -days 2 {by} -out {name}.crt{extend}"));
    }

    /// A server with these certificates, and the key of the first.
    pub fn serve(&self, chain: &[&str], settings: &str, more: &[(&str, &str)]) -> Server {
        let certificates =
            String::from_iter(chain.iter().map(|it| self.read(&format!("{it}.crt"))));
        let key = self.read(&format!("{}.key", chain[0]));
        let files = [&[("server.crt", &*certificates), ("server.key", &key)], more].concat();
        Server::start(&format!("{QUICK}\nssl = on\n{settings}"), &files)
    }

    fn enter<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env_clear().env("HOME", self.folder.path()).envs(self.variables.clone());
        command.current_dir(&self.folder)
    }

    pub fn psql(&self, location: &str) -> Result<(), String> {
        let mut psql = client("psql");
        let output =
            self.enter(&mut psql).args(["-X", "-w", "-c", "SELECT", location]).output().unwrap();
        if output.status.success() {
            Ok(())
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into())
        }
    }

    pub fn connect(&self, location: &str) -> Result<(), String> {
        let mut probe = Command::new(env::current_exe().unwrap());
        probe.args(["beside_psql::probe", "--exact", "--ignored", "--nocapture"]);
        self.enter(&mut probe).env("PROBE_STORE", location);
        let said = String::from_utf8(output_of(&mut probe)).unwrap();
        match said.lines().find_map(|line| line.strip_prefix("probe: ")).expect(&said) {
            "connected" => Ok(()),
            error => Err(error.into()),
        }
    }

    #[track_caller]
    pub fn both_connect(&self, location: &str) {
        assert_eq!((self.psql(location), self.connect(location)), (Ok(()), Ok(())), "{location}");
    }

    #[track_caller]
    pub fn both_refuse(&self, location: &str, cause: &str) {
        assert!(self.psql(location).is_err(), "psql connects to {location}");
        self.refuses(location, cause);
    }

    #[track_caller]
    pub fn only_psql_connects(&self, location: &str, cause: &str) {
        assert_eq!(self.psql(location), Ok(()), "{location}");
        self.refuses(location, cause);
    }

    #[track_caller]
    pub fn refuses(&self, location: &str, cause: &str) {
        let error = self.connect(location).expect_err(location);
        assert!(error.contains(cause), "{location}: {error}");
    }
}

/// The server on loopback, under a name that is not looked up.
pub fn named(server: &Server, host: &str, parameters: &str) -> String {
    let url = server.url("postgres").replace("127.0.0.1", host);
    format!("{url}?hostaddr=127.0.0.1&{parameters}")
}
