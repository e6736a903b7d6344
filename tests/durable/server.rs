//! A throwaway PostgreSQL server on loopback.

use std::{
    env, fs,
    io::Write,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
};

use tokio_postgres::{Client, NoTls};

pub const PASSWORD: &str = "correct-horse";

/// The user and group `nobody`, for when the tests run as root, which PostgreSQL refuses.
pub const NOBODY: u32 = 65534;

/// Stops the server and deletes it when its input closes, as it does however the tests end.
const JANITOR: &str = r#"read _; "$0" stop -s -m immediate -D "$1/data"; rm -rf "$1""#;

pub struct Server {
    programs: PathBuf,
    folder: PathBuf,
    as_nobody: bool,
    pub port: u16,
    janitor: Option<Child>,
    databases: AtomicU32,
}

/// The folder that has these of PostgreSQL's programs: on `PATH`, or else Debian's newest.
fn programs(names: &[&str]) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut debian: Vec<_> = versions
        .filter_map(|it| {
            Some((it.file_name().to_str()?.parse::<u32>().ok()?, it.path().join("bin")))
        })
        .collect();
    debian.sort();
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(debian.into_iter().rev().map(|(_, folder)| folder))
        .find(|folder| names.iter().all(|name| folder.join(name).is_file()))
        .expect(
            "PostgreSQL's programs are neither on PATH nor under /usr/lib/postgresql: \
             install the server (on Debian, `apt-get install postgresql`)",
        )
}

/// One of PostgreSQL's client programs, with none of this process's variables.
pub fn client(program: &str) -> Command {
    let mut command = Command::new(programs(&[program]).join(program));
    command.env_clear();
    command
}

/// Runs a command to its end, and returns what it printed.
#[track_caller]
pub fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|cause| panic!("cannot run {command:?}: {cause}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

impl Server {
    /// Starts a server with these lines added to its configuration, and these files beside it.
    pub fn start(settings: &str, files: &[(&str, &str)]) -> Server {
        let programs = programs(&["initdb", "pg_ctl"]);
        let folder = tempfile::Builder::new().prefix("chime-pg").tempdir().unwrap().keep();
        let as_nobody = folder.metadata().unwrap().uid() == 0;
        let databases = AtomicU32::new(0);
        let mut server = Server { programs, folder, as_nobody, port: 0, janitor: None, databases };
        server.own(&server.folder);
        let mut janitor = server.command(Path::new("sh"));
        janitor.args(["-c", JANITOR]).arg(server.programs.join("pg_ctl")).arg(&server.folder);
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        server.janitor = Some(janitor.spawn().unwrap());

        server.put("password", PASSWORD);
        let init = "-D data -U chime --pwfile password -A scram-sha-256 -E UTF8 --locale C -N";
        server.run("initdb", init).unwrap();
        for (name, text) in files {
            server.put(&format!("data/{name}"), text);
        }
        server.configure("listen_addresses = '127.0.0.1'\nunix_socket_directories = ''");
        server.configure(settings);
        // Another process may take the port between the look and the start.
        let mut started = Ok(());
        for _ in 0..5 {
            server.port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            server.configure(&format!("port = {}", server.port));
            started = server.run("pg_ctl", "start -w -D data -l log");
            if started.is_ok() {
                break;
            }
        }
        started.unwrap();
        server
    }

    fn own(&self, path: &Path) {
        if self.as_nobody {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn put(&self, name: &str, text: &str) {
        let path = self.folder.join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        self.own(&path);
    }

    fn configure(&self, lines: &str) {
        let path = self.folder.join("data/postgresql.conf");
        writeln!(fs::OpenOptions::new().append(true).open(path).unwrap(), "{lines}").unwrap();
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("LC_ALL", "C");
        for (name, _) in
            env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG"))
        {
            command.env_remove(name);
        }
        if self.as_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn run(&self, program: &str, arguments: &str) -> Result<(), String> {
        let mut command = self.command(&self.programs.join(program));
        let output = command.args(arguments.split(' ')).output();
        let output = output.map_err(|cause| format!("cannot run {program}: {cause}"))?;
        let log = fs::read_to_string(self.folder.join("log")).unwrap_or_default();
        let errors = String::from_utf8_lossy(&output.stderr);
        output.status.success().then_some(()).ok_or(format!("{program} failed: {errors}{log}"))
    }

    pub fn stop(&self) {
        self.run("pg_ctl", "stop -w -D data -m fast").unwrap();
    }

    /// Stops without a checkpoint, as a crash would.
    pub fn crash(&self) {
        self.run("pg_ctl", "stop -w -D data -m immediate").unwrap();
    }

    pub fn recover(&self) {
        self.run("pg_ctl", "start -w -D data -l log").unwrap();
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://chime:{PASSWORD}@127.0.0.1:{}/{database}", self.port)
    }

    /// The URL of a new, empty database.
    pub async fn database(&self) -> String {
        let name = format!("db{}", self.databases.fetch_add(1, Ordering::Relaxed));
        let admin = connect(&self.url("postgres")).await;
        admin.batch_execute(&format!("CREATE DATABASE {name}")).await.unwrap();
        self.url(&name)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.janitor.take().map(|mut janitor| janitor.wait());
    }
}

/// A connection such as an application would have.
pub async fn connect(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}
