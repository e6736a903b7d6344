//! The points of the dashboard's charts, for both stores.
//!
//! The history cannot give them all: it does not say how many jobs were waiting, and a busy name's
//! entries are pruned within minutes. So each dashboard saves what it has counted, and reads what
//! the others have saved. Where two differ, the higher figure stays.

use crate::durable::format::Micros;

/// What happened in one step of time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SampleRow {
    /// When the step began.
    pub(crate) at_us: i64,
    pub(crate) finished: i64,
    pub(crate) failed: i64,
    pub(crate) lateness_us: Option<i64>,
    pub(crate) backlog: Option<i64>,
}

const FIGURES: [&str; 4] = ["finished", "failed", "lateness_us", "backlog"];

/// The statements that delete the samples before `kept_from`, and save these. `rows` are in order of time,
/// so that two dashboards lock them in the same order, and there is at least one.
pub(super) fn save(table: &str, rows: &[SampleRow], kept_from: Micros) -> [String; 2] {
    let or_null = |figure: Option<i64>| figure.map_or("NULL".into(), |it| it.to_string());
    let values = Vec::from_iter(rows.iter().map(|row| {
        let (lateness, backlog) = (or_null(row.lateness_us), or_null(row.backlog));
        format!("({}, {}, {}, {lateness}, {backlog})", row.at_us, row.finished, row.failed)
    }));
    let is_higher = |figure: &str| format!("excluded.{figure} > coalesce(old.{figure}, -1)");
    let raise = |figure| {
        format!(
            "{figure} = CASE WHEN {} THEN excluded.{figure} ELSE old.{figure} END",
            is_higher(figure)
        )
    };
    let insert = format!(
        "INSERT INTO {table} AS old (at_us, {}) VALUES {} ON CONFLICT (at_us) DO UPDATE SET {} WHERE {}",
        FIGURES.join(", "),
        values.join(", "),
        FIGURES.map(raise).join(", "),
        FIGURES.map(is_higher).join(" OR "),
    );
    [format!("DELETE FROM {table} WHERE at_us < {}", kept_from.0), insert]
}

/// The statement that reads the samples from a time on, with the columns of a [`SampleRow`].
pub(super) fn read(table: &str, from: Micros) -> String {
    format!(
        "SELECT at_us, {} FROM {table} WHERE at_us >= {} ORDER BY at_us",
        FIGURES.join(", "),
        from.0
    )
}
