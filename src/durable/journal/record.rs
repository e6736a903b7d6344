//! Reading a run's steps, and writing them.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Display,
    sync::Arc,
    time::Duration,
};

use foldhash::{HashMap, HashSet};

use crate::{
    durable::{
        format::{
            FailurePlace, JobEnd, JobKey, Json, Micros, OWN_MARK, StepStage, StoredSignal,
            StoredStep, TakenSignals, check_label,
        },
        model::{Claim, StepNote, aside_key},
        sizes::{MAX_STEP_BYTES, MAX_STEPS},
    },
    job::{JobError, JobFailure, JobFailureKind, JobResult},
};

pub(crate) enum Progressed<V> {
    Done(V),
    /// Commit this, call [`Journal::saved`], and ask again.
    Save(Arc<StepNote>),
    Park(Parked),
    /// A wait could end. Ask again when no other is ending, since `select!` keeps the outcome of only one.
    AwaitTurn,
}

/// Any of these topics will do, once it has so many signals pending.
pub(super) type NeededSignals = Vec<(Arc<str>, u32)>;

/// What one step waits for.
#[derive(Debug, Clone, Default)]
pub(crate) struct Parked {
    pub(crate) until: Option<Micros>,
    pub(crate) topics: NeededSignals,
    pub(crate) can_hurry: bool,
    /// Why it waits for another try, and if that failure was in this attempt, the failure and the pause.
    pub(super) error: Option<String>,
    pub(super) failure: Option<(JobFailure, Duration)>,
}

impl Parked {
    /// Another step has received these endings, which count for a wait for all of their batch too.
    pub(crate) fn count_in(&mut self, taken: &TakenSignals) {
        for (_, needed) in self.topics.iter_mut().filter(|(topic, _)| *topic == taken.topic) {
            *needed = needed.saturating_sub(taken.numbers.len() as u32).max(1);
        }
    }
}

/// Ends the attempt for a mistake in the workflow, which no retry would mend.
pub(crate) fn halted(step: &str, why: impl Display) -> JobError {
    JobError::permanent(format!("step {step:?}: {why}"))
}

pub(crate) struct Journal {
    pub(super) steps: HashMap<Arc<str>, StoredStep>,
    /// The results that the application's transactions have committed.
    pub(super) committed: HashMap<Arc<str>, Json>,
    /// The steps that this attempt has come to, and the number of each.
    entered: HashMap<Arc<str>, u32>,
    /// Those that this attempt has saved.
    pub(super) fresh: HashSet<Arc<str>>,
    /// Those that have failed in this attempt: why, and whether their own transactions may have committed.
    pub(super) failures: HashMap<Arc<str>, (JobFailure, bool)>,
    /// For each wait that was reopened, the topics and the indexes of the children to retry.
    pub(super) reopened: HashMap<Arc<str>, Vec<(Arc<str>, u32)>>,
    /// Those that have not been received, by topic.
    pub(super) signals: HashMap<Arc<str>, VecDeque<StoredSignal>>,
    /// For each batch of children, the endings that have been received.
    pub(super) endings: HashMap<Arc<str>, BTreeMap<u32, JobEnd>>,
    /// The batches whose endings the run may still want, and the size of each.
    pub(super) open_batches: HashMap<Arc<str>, u32>,
    /// The job, and the key that it gets if it is set aside.
    pub(super) job: (JobKey, Option<Arc<str>>),
    pub(super) claimed_at: Micros,
    pub(super) is_hurried: bool,
    round: u32,
    /// As in a [`DropPlace`](crate::durable::format::DropPlace).
    pub(super) attempt: (u32, u32),
    /// The number after that of the last step which an earlier attempt has recorded.
    pub(super) recorded: u32,
    pub(super) next_number: u32,
    /// How many steps are stored or entered.
    count: usize,
    serial: u32,
    bytes: usize,
}

impl Journal {
    pub(crate) fn new(claim: &Claim) -> JobResult<Self> {
        let mut journal = Journal {
            steps: HashMap::default(),
            committed: HashMap::default(),
            entered: HashMap::default(),
            fresh: HashSet::default(),
            failures: HashMap::default(),
            reopened: HashMap::default(),
            signals: HashMap::default(),
            endings: HashMap::default(),
            open_batches: HashMap::default(),
            job: (claim.job.clone(), claim.gathers.then(|| aside_key(&claim.job, claim.run))),
            claimed_at: claim.at,
            is_hurried: claim.is_hurried,
            round: claim.round,
            attempt: (claim.round, claim.failures),
            recorded: 0,
            next_number: 0,
            count: 0,
            serial: 0,
            bytes: 0,
        };
        let Some(saved) = &claim.saved else { return Ok(journal) };
        for (name, value) in saved.steps.iter().filter(|(name, _)| !name.is_empty()) {
            journal.load(name, value).map_err(|cause| Journal::unreadable(name, cause))?;
        }
        for signal in &saved.signals {
            journal.signals.entry(signal.topic.clone()).or_default().push_back(signal.clone());
        }
        journal.reopen();
        journal.count = journal.steps.len();
        journal.bytes = journal.steps.values().map(StoredStep::weight).sum();
        journal.collect_endings();
        Ok(journal)
    }

    fn load(&mut self, name: &Arc<str>, value: &str) -> serde_json::Result<()> {
        if let Some(name) = name.strip_prefix(OWN_MARK) {
            self.committed.insert(name.into(), Json::parse(value)?);
        } else {
            let step: StoredStep = serde_json::from_str(value)?;
            self.recorded = self.recorded.max(step.number + 1);
            let places = [step.failed.map(|it| it.before), step.dropped.map(|it| it.before)];
            self.next_number =
                places.into_iter().flatten().fold(self.next_number.max(self.recorded), u32::max);
            self.steps.insert(name.clone(), step);
        }
        Ok(())
    }

    fn reopen(&mut self) {
        let earlier = self.steps.values().filter(|step| step.round < self.round);
        let last = earlier.map(|step| step.number).max();
        let is_open = |at: &mut FailurePlace| at.round < self.round && last < Some(at.before);
        for (name, step) in &mut self.steps {
            if step.failed.take_if(is_open).is_none() {
                continue;
            }
            if let StepStage::Failed { .. } = step.state {
                (step.state, step.failures) = (StepStage::Retrying { error: None, delay_us: 0 }, 0);
                continue;
            }
            step.state = StepStage::Waiting { until: None, topics: Vec::new() };
            let retried = self.reopened.entry(name.clone()).or_default();
            for (topic, endings) in &mut step.endings {
                let failed = endings.extract_if(.., |it| it.has_failed());
                retried.extend(failed.map(|ending| (topic.clone(), ending.0)));
            }
        }
    }

    /// Holds the run for a replica that can read what this step has recorded.
    pub(crate) fn unreadable(step: &str, cause: impl Display) -> JobError {
        let text = format!("what the step {step:?} has recorded does not fit it: {cause}");
        JobError::of(JobFailureKind::Unreadable, text)
    }

    /// Call this once for each step, before anything else is asked about it.
    pub(crate) fn enter(&mut self, name: &Arc<str>) -> JobResult {
        check_label(name, "its name").map_err(|why| halted(name, why))?;
        let stored = self.steps.get(name).map(|step| step.number);
        if self.entered.insert(name.clone(), stored.unwrap_or(self.next_number)).is_some() {
            return Err(halted(
                name,
                "its name is used twice in one run: in a loop, give each its own",
            ));
        } else if stored.is_some() {
            return Ok(());
        } else if self.count >= MAX_STEPS {
            return Err(halted(name, format!("a run has at most {MAX_STEPS} steps")));
        } else if self.bytes >= MAX_STEP_BYTES {
            return Err(halted(
                name,
                format!("the steps of a run hold at most {MAX_STEP_BYTES} bytes"),
            ));
        }
        (self.next_number, self.count) = (self.next_number + 1, self.count + 1);
        Ok(())
    }

    /// The step as it is to be, with nothing else changed.
    pub(super) fn step_in(&self, name: &Arc<str>, state: StepStage) -> StoredStep {
        let old = self.steps.get(name);
        StoredStep {
            number: self.entered[name],
            round: old.map_or(self.round, |it| it.round),
            began: old.and_then(|it| it.began),
            at: self.claimed_at,
            failures: old.map_or(0, |it| it.failures),
            state,
            failed: None,
            dropped: None,
            endings: old.map(|it| it.endings.clone()).unwrap_or_default(),
        }
    }

    pub(super) fn failure_place(&self) -> FailurePlace {
        FailurePlace { round: self.round, before: self.next_number }
    }

    /// Makes a step's new state the journal's own. The note has nothing else to commit yet.
    pub(super) fn write(&mut self, name: &Arc<str>, step: StoredStep) -> StepNote {
        let old = self.steps.insert(name.clone(), step.clone());
        self.bytes = self.bytes + step.weight() - old.map_or(0, |it| it.weight());
        self.fresh.insert(name.clone());
        self.serial += 1;
        let (takes, closes, messages) = Default::default();
        let (serial, total_bytes) = (self.serial, self.bytes);
        StepNote { serial, name: name.clone(), step, total_bytes, takes, closes, messages }
    }

    /// A step's note has been committed, when the store's clock read `at`.
    pub(crate) fn saved(&mut self, name: &str, at: Micros) {
        if let Some(step) = self.steps.get_mut(name) {
            (step.began, step.at) = (step.began.or(Some(at)), at);
        }
    }

    /// For a made-up run: has the time of a step's wait or retry come.
    pub(crate) fn skip_wait(&mut self, name: &str) {
        self.fresh.remove(name);
        self.failures.remove(name);
        self.claimed_at = self.claimed_at.max(self.steps[name].due().unwrap_or_default());
    }

    /// Whether a step's time had come at the claim. An operator can hurry that, if the step allows.
    pub(super) fn is_due(&self, name: &str, due: Option<Micros>, can_hurry: bool) -> bool {
        !self.fresh.contains(name)
            && (can_hurry && self.is_hurried || due.is_some_and(|due| due <= self.claimed_at))
    }
}
