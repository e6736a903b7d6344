//! The box that tries a cron pattern or a recurrence rule.

use actix_web::web;
use askama::{Template, filters::HtmlSafe};
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::timeout;

use super::{
    text::RelativeTime,
    visit::{PAGE_PATIENCE, Visit},
};
use crate::calendar::{Calendar, Dialect};

#[derive(Clone, Default, Template, Serialize)]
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
    runs: Vec<TrialRun>,
}

#[derive(Clone, Serialize)]
struct TrialRun {
    due_time: RelativeTime,
    /// The same in the calendar's own zone.
    local: String,
}

impl HtmlSafe for CalendarTrial {}

impl CalendarTrial {
    /// A rule can take long to read, and anybody who may look can send one. So it is read away from
    /// the application's workers, and one at a time.
    pub(super) async fn new(visit: &Visit) -> Self {
        let [pattern, zone, asked] = ["pattern", "zone", "dialect"].map(|it| visit.query.typed(it));
        let dialect = asked.parse::<Dialect>().ok();
        let form = CalendarTrial {
            pattern: pattern.into(),
            zone: if zone.is_empty() && !pattern.is_empty() { "UTC" } else { zone }.into(),
            dialects: Dialect::ALL.map(|it| (it.to_string(), Some(it) == dialect)).into(),
            ..CalendarTrial::default()
        };
        if dialect.is_none() && !asked.is_empty() {
            return form.refused("the dialect is crontab, quartz, spring, aws or chime");
        } else if pattern.is_empty() || visit.is_refresh() {
            return form;
        }
        let (trial, now) = (form.clone(), visit.now);
        let tried = timeout(PAGE_PATIENCE, async {
            let turn = visit.state.trial_turn.clone().lock_owned().await;
            web::block(move || {
                let _turn = turn;
                trial.tried(dialect, now)
            })
            .await
        });
        let tried = tried.await.ok().and_then(Result::ok);
        tried.unwrap_or_else(|| form.refused("this rule, or one before it, took too long to read"))
    }

    fn tried(self, dialect: Option<Dialect>, now: Timestamp) -> Self {
        let calendar = match dialect {
            Some(dialect) => Calendar::with_dialect(&self.pattern, &self.zone, dialect),
            None => Calendar::new(&self.pattern, &self.zone),
        };
        let calendar = match calendar {
            Ok(calendar) => calendar,
            Err(error) => return self.refused(error),
        };
        let runs = calendar.runs_after(now).take(6).map(|run| TrialRun {
            due_time: RelativeTime { at: run.timestamp(), now },
            local: run.strftime("%a %F %T %Z").to_string(),
        });
        CalendarTrial {
            description: Some(calendar.describe()),
            warnings: calendar.warnings().iter().map(|it| it.to_string()).collect(),
            runs: runs.collect(),
            ..self
        }
    }

    fn refused(self, cause: impl ToString) -> Self {
        CalendarTrial { error: Some(cause.to_string()), ..self }
    }
}
