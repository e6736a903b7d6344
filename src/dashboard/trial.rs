//! The box that tries a cron pattern or a recurrence rule.

use askama::{Template, filters::HtmlSafe};
use serde::Serialize;

use super::{text::RelativeTime, visit::Visit};
use crate::schedule::{Calendar, Dialect};

const DIALECTS: [Dialect; 4] = [Dialect::Crontab, Dialect::Quartz, Dialect::Spring, Dialect::Aws];

#[derive(Default, Template, Serialize)]
#[template(path = "trial.html")]
pub(super) struct CalendarTrial {
    pattern: String,
    zone: String,
    /// Each one's name, and whether it is chosen.
    #[serde(skip)]
    dialects: Vec<(String, bool)>,
    error: Option<String>,
    description: Option<String>,
    warnings: Vec<String>,
    /// In the calendar's own zone, and as an instant.
    runs: Vec<(String, RelativeTime)>,
}

impl HtmlSafe for CalendarTrial {}

impl CalendarTrial {
    pub(super) fn new(visit: &Visit) -> Self {
        let [pattern, zone, asked] = ["pattern", "zone", "dialect"].map(|it| visit.query.typed(it));
        let dialect = DIALECTS.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(asked));
        let mut trial = CalendarTrial {
            pattern: pattern.into(),
            zone: if zone.is_empty() && !pattern.is_empty() { "UTC" } else { zone }.into(),
            dialects: DIALECTS.map(|it| (it.to_string(), Some(it) == dialect)).into(),
            ..CalendarTrial::default()
        };
        if dialect.is_none() && !asked.is_empty() {
            trial.error = Some("the dialect is crontab, quartz, spring or aws".into());
        } else if !pattern.is_empty() {
            let calendar = match dialect {
                Some(dialect) => Calendar::with_dialect(pattern, &trial.zone, dialect),
                None => Calendar::new(pattern, &trial.zone),
            };
            match calendar {
                Err(error) => trial.error = Some(error.to_string()),
                Ok(calendar) => {
                    trial.description = Some(calendar.describe());
                    trial.warnings = calendar.warnings().iter().map(|it| it.to_string()).collect();
                    trial.runs.extend(calendar.runs_after(visit.now).take(6).map(|run| {
                        (run.strftime("%a %F %T %Z").to_string(), visit.relative(run.timestamp()))
                    }));
                }
            }
        }
        trial
    }
}
