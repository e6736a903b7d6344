//! A workflow as a simulated pool runs it: the real journal, under a program that is a list of steps.

use std::{sync::Arc, time::Duration};

use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::{
    durable::{
        format::{ChildBatch, JobEnd, Json, MessageBody, Micros, Moment},
        journal::{Journal, Progressed, Suspension, WaitSource, Waited, Worked},
        model::{Claim, Notes},
        runner::Input,
    },
    job::{JobError, Outcome},
};

pub(super) const CHILDREN: usize = 3;

const STEPS: [&str; 7] = ["work 1", "sleep", "signal 1", "work 2", "signal 2", "start", "children"];

pub(super) enum FlowEvent {
    /// This step's body has run.
    Ran(&'static str),
    /// The handler was given this for a step.
    Given(&'static str, String),
    Saves(Input),
    Ends(Outcome),
}

pub(super) struct Flow {
    pub(super) claim: Claim,
    journal: Journal,
    step: usize,
    saving: Option<oneshot::Receiver<Micros>>,
    /// What the body of the current step has come to, if that is still to be saved.
    outcome: Option<Outcome<Json>>,
    batch: Option<ChildBatch>,
}

impl Flow {
    pub(super) fn new(claim: Claim) -> Self {
        let mut journal = Journal::new(&claim).unwrap();
        journal.enter(&STEPS[0].into()).unwrap();
        Flow { claim, journal, step: 0, saving: None, outcome: None, batch: None }
    }

    /// `None` while it waits for a commit.
    pub(super) fn advance(&mut self) -> Option<FlowEvent> {
        let Some(&step) = STEPS.get(self.step) else {
            return Some(FlowEvent::Ends(Outcome::Finished(())));
        };
        match self.saving.as_mut().map(oneshot::Receiver::try_recv) {
            Some(Err(TryRecvError::Empty)) => return None,
            Some(Err(TryRecvError::Closed)) => {
                return Some(waits(Suspension { until: Some(Micros(0)), ..Suspension::default() }));
            }
            Some(Ok(at)) => self.journal.saved(step, at),
            None => {}
        }
        self.saving = None;
        Some(match self.ask(&step.into()) {
            Progressed::Done(None) => FlowEvent::Ran(step),
            Progressed::Done(Some(value)) => {
                self.step += 1;
                STEPS.get(self.step).inspect(|&&next| self.journal.enter(&next.into()).unwrap());
                FlowEvent::Given(step, value)
            }
            Progressed::Save(note) => {
                let (saved, saving) = oneshot::channel();
                self.saving = Some(saving);
                let notes = Notes { steps: vec![note], ..Notes::default() };
                FlowEvent::Saves(Input::Noted {
                    token: self.claim.token,
                    notes,
                    saved: Some(saved),
                })
            }
            Progressed::AwaitTurn => unreachable!("each wait has the turn"),
            Progressed::Park(parked) => waits(Suspension::of([(&step.into(), &parked)])),
        })
    }

    /// It is done with `None` once it has run a body.
    fn ask(&mut self, name: &Arc<str>) -> Progressed<Option<String>> {
        let now = self.claim.at;
        let (sources, until) = match &**name {
            "work 1" | "work 2" => return self.work(name),
            "start" => {
                let child = MessageBody {
                    payload: Some(r#""s3""#.into()),
                    ..MessageBody::of(MessageBody::ENQUEUE)
                };
                let started = self.journal.start(
                    name,
                    (self.claim.token as u64, false),
                    ("hook", vec![child; CHILDREN]),
                );
                return map(started.unwrap(), |batch| {
                    self.batch.insert(batch).prefix.to_string().into()
                });
            }
            "sleep" => (vec![], Some(Moment::AfterUs(1_000_000))),
            "children" => {
                (vec![WaitSource::Children { batch: self.batch.clone().unwrap(), all: true }], None)
            }
            _ => (vec![WaitSource::Signal { topic: "news".into(), check: |_| Ok(()) }], None),
        };
        map(self.journal.wait((name, true), &sources, Ok(until), now).unwrap(), |waited| {
            Some(match waited {
                Waited::Elapsed => String::new(),
                Waited::Signal(_, value) => value.get().into(),
                Waited::Children(_, ends) => {
                    ends.iter().filter(|it| matches!(it.1, JobEnd::Finished(_))).count().to_string()
                }
            })
        })
    }

    /// A step's result is the token of the attempt that ran it. `work 2` fails once.
    fn work(&mut self, name: &Arc<str>) -> Progressed<Option<String>> {
        if let Some(outcome) = self.outcome.take() {
            return Progressed::Save(self.journal.worked(name, outcome, self.claim.at, false));
        }
        map(self.journal.work(name).unwrap(), |worked| match worked {
            Worked::Run { failures } => {
                let (error, delay) =
                    (JobError::new("no luck").into_failure(), Duration::from_millis(300));
                self.outcome = Some(match (&**name, failures) {
                    ("work 2", 0) => Outcome::Retry { error, delay },
                    _ => Outcome::Finished(Json::of(&self.claim.token).unwrap()),
                });
                None
            }
            Worked::Finished(result) => Some(result.get().into()),
            Worked::Failed(error) => unreachable!("{error}"),
        })
    }
}

fn map<V, W>(progressed: Progressed<V>, map: impl FnOnce(V) -> W) -> Progressed<W> {
    match progressed {
        Progressed::Done(value) => Progressed::Done(map(value)),
        Progressed::Save(note) => Progressed::Save(note),
        Progressed::Park(parked) => Progressed::Park(parked),
        Progressed::AwaitTurn => Progressed::AwaitTurn,
    }
}

fn waits(suspension: Suspension) -> FlowEvent {
    FlowEvent::Ends(Outcome::Waiting(suspension.into_error().into_failure()))
}
