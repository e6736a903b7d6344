//! `chime next`: when a schedule runs.

use actix_chime::{Calendar, jiff::Timestamp};
use serde_json::json;

use crate::{
    arguments::Next,
    output::{Outcome, Output, table},
};

pub fn print(next: &Next, output: Output) -> Outcome {
    let calendar = match next.dialect {
        Some(dialect) => Calendar::with_dialect(&next.schedule, &next.zone, dialect),
        None => Calendar::new(&next.schedule, &next.zone),
    }?;
    let runs = Vec::from_iter(
        calendar.runs_after(next.after.unwrap_or_else(Timestamp::now)).take(next.count.into()),
    );
    let warnings = Vec::from_iter(calendar.warnings().iter().map(ToString::to_string));
    warnings.iter().for_each(|warning| output.note(&format!("warning: {warning}")));
    let rows = runs
        .iter()
        .map(|run| [run.timestamp().to_string(), run.strftime("%a %F %T %:z %Z").to_string()]);
    let text = table([[calendar.describe()]])? + &table(rows)?;
    let times = Vec::from_iter(runs.iter().map(|run| run.timestamp()));
    output.show(
        &text,
        &json!({ "description": calendar.describe(), "warnings": warnings, "runs": times }),
    )?;
    Ok(!runs.is_empty())
}
