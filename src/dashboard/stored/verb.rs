//! What a form can ask for, and the words for it.

use crate::durable::{JobInfo, JobState};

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
    SendSignal,
    EditPayload,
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
        let mut all = Verb::ON_JOBS.into_iter().chain([
            Retire,
            SetLimit,
            ClearLimit,
            SendSignal,
            EditPayload,
        ]);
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
            SendSignal => {
                ["signal", "Send a signal to", "Sent a signal to", "Its workflow receives it once."]
            }
            EditPayload => [
                "replace_payload",
                "Replace the payload of",
                "Replaced the payload of",
                "Its run keeps its id, its checkpoint and its steps. Retry it next.",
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
            SendSignal => "Send a signal…".into(),
            EditPayload => "Edit payload…".into(),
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
            SendSignal => &["signal", "value"],
            EditPayload => &["payload"],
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
            Resume => matches!(state, JobState::Paused | JobState::Running),
            Pause => state != JobState::Paused,
            _ => true,
        }
    }

    /// The same, for one job.
    pub(super) fn suits_job(self, job: &JobInfo) -> bool {
        match self {
            _ if job.is_stopping() => false,
            Pause | Resume if job.paused_at().is_some() != (self == Resume) => false,
            Backfill if job.next_times(2).len() < 2 => false,
            StopBackfill => job.backfill_next().is_some(),
            Dismiss if job.pending_signals() > 0 && job.error().is_some() => true,
            SendSignal => job.state() != JobState::Finished,
            EditPayload => job.error().is_some() && job.state() != JobState::Running,
            _ => self.suits(job.state(), job.failed_at().is_some()),
        }
    }
}
