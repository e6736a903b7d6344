//! Where a job stands: as it is stored, and as users see it.

/// Where a stored job stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum JobState {
    /// It waits for its time, or for a worker.
    Scheduled,
    /// A replica has claimed it.
    Running,
    /// An attempt failed, and it waits for the next.
    Retrying,
    /// It failed for good, and will not run unless it is retried.
    Failed,
    /// It has run for the last time, and its key is still remembered.
    Finished,
    /// The job itself is [paused](crate::durable::Action::Pause). A pause of its name or its group
    /// leaves its state as it is.
    Paused,
    /// It is a workflow that sleeps, or waits for a signal or for its children. It holds no worker.
    Waiting,
}

impl JobState {
    /// Every state, in the order of a job's life.
    pub const ALL: &[JobState] = &[
        JobState::Scheduled,
        JobState::Running,
        JobState::Waiting,
        JobState::Retrying,
        JobState::Paused,
        JobState::Failed,
        JobState::Finished,
    ];

    /// One word for it.
    ///
    /// ```
    /// assert_eq!(actix_chime::durable::JobState::Retrying.as_str(), "retrying");
    /// ```
    pub fn as_str(self) -> &'static str {
        Stage::of(self).as_str()
    }
}

/// The `state` column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Scheduled,
    Running,
    Retrying,
    Failed,
    Finished,
    Paused,
    Waiting,
    /// Cancelled while it ran. Users do not see the row, which goes when that run ends.
    Cancelled,
}

impl Stage {
    /// Those that users see.
    pub(crate) const VISIBLE: [Stage; 7] = [
        Stage::Scheduled,
        Stage::Running,
        Stage::Retrying,
        Stage::Failed,
        Stage::Finished,
        Stage::Paused,
        Stage::Waiting,
    ];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Stage::Scheduled => "scheduled",
            Stage::Running => "running",
            Stage::Retrying => "retrying",
            Stage::Failed => "failed",
            Stage::Finished => "finished",
            Stage::Paused => "paused",
            Stage::Waiting => "waiting",
            Stage::Cancelled => "cancelled",
        }
    }

    /// The column is a summary that each write computes again, so an unknown word does no harm.
    pub(crate) fn parse(text: &str) -> Self {
        let mut stages = Stage::VISIBLE.into_iter().chain([Stage::Cancelled]);
        stages.find(|stage| stage.as_str() == text).unwrap_or(Stage::Scheduled)
    }

    pub(crate) fn of(state: JobState) -> Self {
        Stage::VISIBLE
            .into_iter()
            .find(|stage| stage.state() == state)
            .expect("each state has a stage")
    }

    pub(crate) fn state(self) -> JobState {
        match self {
            Stage::Scheduled => JobState::Scheduled,
            Stage::Running | Stage::Cancelled => JobState::Running,
            Stage::Retrying => JobState::Retrying,
            Stage::Failed => JobState::Failed,
            Stage::Finished => JobState::Finished,
            Stage::Paused => JobState::Paused,
            Stage::Waiting => JobState::Waiting,
        }
    }
}

/// Which jobs a listing or a bulk action is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Filter {
    All,
    Stage(Stage),
    /// Jobs that keep a failure, whether or not their schedules go on.
    Failures,
    Declared,
}
