//! An empty store of either kind, and a way behind the API's back to it.

use std::{
    sync::LazyLock,
    time::{Duration, Instant},
};

use actix_chime::durable::{Completion, Enqueue, Signal, Store};
use tempfile::TempDir;
use tokio_postgres::Client;

use crate::server::{Server, connect};

/// Only processes are killed, never the machine, so the tests need not wait for the disk.
pub const QUICK: &str = "fsync = off\nshared_buffers = 16MB";

/// Long enough for anything that is going to happen, on a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/durable/fixtures");

static SHARED: LazyLock<Server> =
    LazyLock::new(|| Server::start(&format!("{QUICK}\nmax_connections = 400"), &[]));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Sqlite,
    Postgres,
}

pub struct Place {
    /// A path or a URL.
    pub location: String,
    _folder: Option<TempDir>,
}

pub fn store(location: &str) -> Store {
    if location.contains("://") { Store::postgres(location) } else { Store::sqlite(location) }
}

impl Place {
    pub async fn new(kind: Kind) -> Place {
        if kind == Kind::Postgres {
            return Place::on(&SHARED).await;
        }
        let folder = tempfile::tempdir().unwrap();
        let location = folder.path().join("jobs.db").to_str().unwrap().to_owned();
        Place { location, _folder: Some(folder) }
    }

    pub async fn on(server: &Server) -> Place {
        Place { location: server.database().await, _folder: None }
    }

    /// A store as a release of this format left it, at `START`, when its replica died.
    pub async fn fixture(kind: Kind, format: u32) -> Place {
        let place = Place::new(kind).await;
        match kind {
            Kind::Sqlite => {
                _ = std::fs::copy(format!("{FIXTURES}/v{format}.sqlite"), &place.location).unwrap()
            }
            Kind::Postgres => {
                let dump =
                    std::fs::read_to_string(format!("{FIXTURES}/v{format}.postgres.sql")).unwrap();
                place.sql().await.execute(&dump).await;
            }
        }
        place
    }

    /// The same database, which this does not keep from being deleted.
    pub fn again(&self) -> Place {
        Place::at(&self.location)
    }

    pub fn at(location: &str) -> Place {
        Place { location: location.into(), _folder: None }
    }

    pub fn store(&self) -> Store {
        store(&self.location)
    }

    /// A connection of its own, on which the tables have no prefix in either store.
    pub async fn sql(&self) -> Sql {
        if !self.location.contains("://") {
            return Sql::Sqlite(rusqlite::Connection::open(&self.location).unwrap());
        }
        let client = connect(&self.location).await;
        client.batch_execute("SET search_path = chime, public").await.unwrap();
        Sql::Postgres(client)
    }
}

pub enum Sql {
    Sqlite(rusqlite::Connection),
    Postgres(Client),
}

pub const TABLES: [&str; 12] = [
    "jobs",
    "definitions",
    "steps",
    "signals",
    "history",
    "inbox",
    "refused_messages",
    "replicas",
    "controls",
    "turns",
    "samples",
    "migrations",
];

/// Gives each table the name that it has in SQLite. One in quotes is left as it is.
fn prefixed(sql: &str) -> String {
    const ENDS: [char; 7] = [' ', '\n', '.', ',', ';', '(', ')'];
    let is_table = |word: &str| TABLES.contains(&word.trim_end_matches(ENDS));
    sql.split_inclusive(ENDS)
        .map(|word| if is_table(word) { format!("chime_{word}") } else { word.into() })
        .collect()
}

impl Sql {
    pub async fn execute(&self, sql: &str) {
        self.try_execute(sql).await.unwrap();
    }

    pub async fn try_execute(&self, sql: &str) -> Result<(), String> {
        match self {
            Sql::Sqlite(db) => db.execute_batch(&prefixed(sql)).map_err(|it| it.to_string()),
            Sql::Postgres(client) => {
                client.batch_execute(sql).await.map_err(|it| format!("{it:?}"))
            }
        }
    }

    pub async fn number(&self, sql: &str) -> i64 {
        match self {
            Sql::Sqlite(db) => db.query_row(&prefixed(sql), [], |row| row.get(0)).unwrap(),
            Sql::Postgres(client) => client.query_one(sql, &[]).await.unwrap().get(0),
        }
    }

    /// Runs the statement of an `Enqueue`.
    pub async fn send(&self, job: &Enqueue) {
        self.run([job.sqlite_sql(), job.sql()], job.parameter()).await.unwrap();
    }

    pub async fn signal(&self, it: &Signal) {
        self.run([it.sqlite_sql(), it.sql()], it.parameter()).await.unwrap();
    }

    pub async fn complete(&self, it: &Completion) -> Result<(), String> {
        self.run([it.sqlite_sql(), it.sql()], it.parameter()).await
    }

    async fn run(&self, [sqlite, postgres]: [&str; 2], parameter: String) -> Result<(), String> {
        match self {
            Sql::Sqlite(db) => {
                db.execute(sqlite, [parameter]).map(drop).map_err(|it| it.to_string())
            }
            Sql::Postgres(client) => client
                .execute(postgres, &[&parameter])
                .await
                .map(drop)
                .map_err(|it| format!("{it:?}")),
        }
    }

    /// Cancels a job of the name `work` as an application would.
    pub async fn cancel(&self, key: &str) {
        self.execute(&match self {
            Sql::Sqlite(_) => {
                format!("INSERT INTO inbox (action, name, key) VALUES ('cancel', 'work', '{key}')")
            }
            Sql::Postgres(_) => format!("SELECT chime.cancel('work', '{key}')"),
        })
        .await;
    }

    /// The rows of a statement that gives one column of text.
    pub async fn texts(&self, sql: &str) -> Vec<String> {
        match self {
            Sql::Sqlite(db) => {
                let mut statement = db.prepare(&prefixed(sql)).unwrap();
                statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
            }
            Sql::Postgres(client) => {
                client.query(sql, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
            }
        }
    }

    /// Keeps every other connection from writing, until `ROLLBACK`.
    pub async fn lock(&self) {
        let is_file = matches!(self, Sql::Sqlite(_));
        self.execute(if is_file { "BEGIN IMMEDIATE" } else { "BEGIN; LOCK jobs" }).await;
    }

    /// Adds jobs of the name `work` that are long due, with SQL for the priority and payload of the `n`th.
    pub async fn fill(&self, count: u32, priority: &str, payload: &str) {
        let due = if let Sql::Sqlite(_) = self { "n" } else { "to_timestamp(n)" };
        let last = self.number("SELECT coalesce(max(id), 0) FROM definitions").await;
        self.execute(&format!(r#"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
               INSERT INTO definitions (spec, payload) SELECT '{{"v":3}}', {payload} FROM numbers;
               INSERT INTO jobs (id, name, key, state, priority, generation, next_at, wake_at)
               SELECT id, 'work', 'filled-' || n, 'scheduled', {priority}, n, {due}, {due}
               FROM (SELECT id, row_number() OVER (ORDER BY id) AS n FROM definitions WHERE id > {last}) AS new"#)).await;
    }

    /// How many jobs have a row.
    pub async fn rows(&self) -> i64 {
        let orphans = "SELECT (SELECT count(*) FROM definitions) - (SELECT count(*) FROM jobs)
                           + (SELECT count(*) FROM steps WHERE job_id NOT IN (SELECT id FROM jobs))
                           + (SELECT count(*) FROM signals WHERE job_id NOT IN (SELECT id FROM jobs))";
        assert_eq!(self.number(orphans).await, 0, "a definition, a step or a signal has no job");
        self.number("SELECT count(*) FROM jobs").await
    }
}

/// Waits, in real time, for what another process or a database server does.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}
