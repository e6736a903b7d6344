//! What a form can ask for, and the words for it.

use crate::durable::JobState;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Verb {
    RunNow,
    Retry,
    Pause,
    Resume,
    Reschedule,
    SetPriority,
    Backfill,
    StopBackfill,
    Dismiss,
    Cancel,
    Delete,
    Retire,
    SetLimit,
    ClearLimit,
}

use Verb::*;

impl Verb {
    /// Those that apply to jobs, in the order of their buttons.
    pub(super) const ON_JOBS: [Verb; 11] = [
        RunNow,
        Retry,
        Pause,
        Resume,
        Reschedule,
        SetPriority,
        Backfill,
        StopBackfill,
        Dismiss,
        Cancel,
        Delete,
    ];

    pub(super) fn parse(word: &str) -> Option<Verb> {
        let mut all = Verb::ON_JOBS.into_iter().chain([Retire, SetLimit, ClearLimit]);
        all.find(|verb| verb.word().eq_ignore_ascii_case(word))
    }

    /// In a form, as a command, in the past, and what it means.
    fn words(self) -> [&'static str; 4] {
        match self {
            RunNow => [
                "run_now",
                "Run",
                "Triggered",
                "A job that runs once does so now. A repeating one gets one more run.",
            ],
            Retry => {
                ["retry", "Retry", "Retried", "What failed runs again now, with all its attempts."]
            }
            Pause => [
                "pause",
                "Pause",
                "Paused",
                "Attempts that are running go on, and no other starts.",
            ],
            Resume => [
                "resume",
                "Resume",
                "Resumed",
                "What came due meanwhile follows each job's policy for missed runs.",
            ],
            Reschedule => [
                "reschedule",
                "Reschedule",
                "Rescheduled",
                "This moves the run that waits, or else the next one.",
            ],
            SetPriority => [
                "set_priority",
                "Reprioritize",
                "Reprioritized",
                "Lower goes first. It holds until the job is declared or scheduled again.",
            ],
            Backfill => [
                "backfill",
                "Backfill",
                "Began a backfill of",
                "Past occurrences run oldest first, each with its own due time.",
            ],
            StopBackfill => [
                "stop_backfill",
                "Stop backfill",
                "Stopped the backfill of",
                "No further run of it starts.",
            ],
            Dismiss => [
                "dismiss",
                "Dismiss",
                "Dismissed",
                "The failure is dropped, and can no longer be retried.",
            ],
            Cancel => [
                "cancel",
                "Cancel",
                "Cancelled",
                "Unfinished jobs are removed, and running attempts are told to stop. This cannot be undone.",
            ],
            Delete => [
                "delete",
                "Delete",
                "Deleted",
                "Jobs are removed in any state, with their payloads. This cannot be undone.",
            ],
            Retire => [
                "retire",
                "Retire",
                "Retired",
                "Declared jobs with a lower revision end for good, unless this process has declared them.",
            ],
            SetLimit => ["set_limit", "Set limit", "Set the limit of", ""],
            ClearLimit => ["clear_limit", "Clear", "Cleared the limit that was set for", ""],
        }
    }

    pub(super) fn word(self) -> &'static str {
        self.words()[0]
    }

    pub(super) fn command(self) -> &'static str {
        self.words()[1]
    }

    pub(super) fn past(self) -> &'static str {
        self.words()[2]
    }

    pub(super) fn meaning(self) -> &'static str {
        self.words()[3]
    }

    pub(super) fn label(self) -> String {
        match self {
            RunNow => "Run now".into(),
            SetPriority => "Priority…".into(),
            _ if self.needs_input() || self.is_destructive() => format!("{}…", self.command()),
            _ => self.command().into(),
        }
    }

    pub(super) fn is_destructive(self) -> bool {
        matches!(self, Dismiss | Cancel | Delete | Retire)
    }

    /// The fields that its question asks for.
    pub(super) fn inputs(self) -> &'static [&'static str] {
        match self {
            Reschedule => &["at", "zone"],
            SetPriority => &["priority"],
            Backfill => &["from", "to", "pace", "zone"],
            _ => &[],
        }
    }

    pub(super) fn needs_input(self) -> bool {
        !self.inputs().is_empty()
    }

    /// Whether its button is worth showing. The store decides what it does.
    pub(super) fn suits(self, state: JobState, keeps_failure: bool) -> bool {
        match self {
            Delete => true,
            Retry | Dismiss => keeps_failure,
            _ if matches!(state, JobState::Failed | JobState::Finished) => false,
            Resume => state == JobState::Paused,
            Pause => state != JobState::Paused,
            _ => true,
        }
    }
}
