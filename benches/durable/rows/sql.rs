//! A way behind the API's back to either store.

use jiff::Timestamp;

use super::{Place, reminder, server::connect};

pub enum Sql {
    Sqlite(rusqlite::Connection),
    Postgres(tokio_postgres::Client),
}

impl Sql {
    pub async fn open(place: &Place) -> Sql {
        if place.is_file() {
            return Sql::Sqlite(rusqlite::Connection::open(&place.location).unwrap());
        }
        let client = connect(&place.location).await;
        client.batch_execute("SET search_path = chime").await.unwrap();
        Sql::Postgres(client)
    }

    /// A table's name follows `chime.`, as it does in PostgreSQL.
    pub async fn execute(&self, sql: &str) {
        match self {
            Sql::Sqlite(db) => db.execute_batch(&sql.replace("chime.", "chime_")).unwrap(),
            Sql::Postgres(client) => client.batch_execute(sql).await.unwrap(),
        }
    }

    pub async fn number(&self, sql: &str) -> i64 {
        match self {
            Sql::Sqlite(db) => {
                db.query_row(&sql.replace("chime.", "chime_"), [], |row| row.get(0)).unwrap()
            }
            Sql::Postgres(client) => client.query_one(sql, &[]).await.unwrap().get(0),
        }
    }

    pub async fn count(&self, state: &str) -> usize {
        self.number(&format!("SELECT count(*) FROM chime.jobs WHERE state = '{state}'")).await
            as usize
    }

    /// How far PostgreSQL has got with its WAL, in bytes, and with the ids of transactions that write.
    pub async fn written(&self) -> [i64; 2] {
        if let Sql::Sqlite(_) = self {
            return [0; 2];
        }
        let wal = "SELECT (pg_current_wal_insert_lsn() - '0/0')::int8";
        [self.number(wal).await, self.number("SELECT txid_current()").await]
    }

    /// Leaves no work from before for a measurement to pay for.
    pub async fn settle(&self) {
        let steps: &[_] = match self {
            Sql::Sqlite(_) => &["PRAGMA wal_checkpoint(TRUNCATE)"],
            Sql::Postgres(_) => &["VACUUM ANALYZE", "CHECKPOINT"],
        };
        for step in steps {
            self.execute(step).await;
        }
    }

    /// Stores many jobs at once, in an empty store.
    pub async fn fill(&self, count: usize, due: Timestamp) {
        let payload = serde_json::to_string(&reminder(0)).unwrap();
        let at = match self {
            Sql::Sqlite(_) => format!("{} + n", due.as_microsecond()),
            Sql::Postgres(_) => format!("timestamptz '{due}' + n * interval '1 us'"),
        };
        self.execute(&format!(
            r#"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
               INSERT INTO chime.definitions (spec, payload) SELECT '{{"v":3}}', '{payload}' FROM numbers;
               INSERT INTO chime.jobs (id, name, key, state, priority, generation, next_at, wake_at)
               SELECT n, 'remind', 'user-' || n, 'scheduled', 0, n, {at}, {at}
               FROM (SELECT id AS n FROM chime.definitions) AS numbers"#
        ))
        .await;
        self.settle().await;
    }
}
