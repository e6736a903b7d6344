//! What was asked of the store, and what the replicas said they did. Times are those of `now`.

use std::{collections::HashMap, ops::Range};

use actix_chime::{CancelOutcome, durable::Scope};

use super::replica::LEASE;

pub const LEASE_US: i64 = LEASE.as_micros() as i64;

/// It takes two thirds of a lease without a commit to lose one. Half of that counts as silence.
pub const SILENCE_US: i64 = LEASE_US / 3;

pub struct Process {
    pub silences: Vec<Range<i64>>,
    /// It has been silent since.
    pub touched: i64,
}

/// One version of a job: as it was first stored, or after an edit.
#[derive(Debug, Clone, Copy)]
pub struct Version {
    /// Its first occurrence, if it repeats.
    pub due: i64,
    pub period: Option<i64>,
    pub sent: i64,
    /// Without an answer, it may or may not have been stored.
    pub acknowledged: Option<i64>,
}

#[derive(Debug, Default)]
pub struct Job {
    pub name: &'static str,
    pub group: Option<String>,
    /// Every occurrence must run, and they may overlap.
    pub is_burst: bool,
    pub versions: Vec<Version>,
    /// The answer, if one came, and when.
    pub cancel: Option<(Option<CancelOutcome>, i64)>,
    /// The attempts whose results a replica says it has recorded.
    pub recorded: Vec<u32>,
}

#[derive(Debug)]
pub struct Attempt {
    pub id: String,
    pub number: u32,
    pub key: String,
    pub version: usize,
    pub due: i64,
    pub missed: i64,
    pub process: usize,
    pub began: i64,
    pub ended: Option<i64>,
}

#[derive(Default)]
pub struct Ledger {
    pub jobs: HashMap<String, Job>,
    /// From when each was acknowledged until its end was asked for.
    pub pauses: Vec<(Scope, Range<i64>)>,
    /// The keys whose transactions the application rolled back.
    pub rolled_back: Vec<String>,
    /// The effects of the workflows and the items that were acknowledged.
    pub promised: Vec<String>,
    /// How often each effect has happened.
    pub effects: HashMap<String, i64>,
    pub processes: Vec<Process>,
    pub attempts: Vec<Attempt>,
    running: HashMap<(usize, String, u32), usize>,
}

impl Ledger {
    pub fn add_process(&mut self) -> usize {
        self.processes.push(Process { silences: Vec::new(), touched: super::replica::now() });
        self.processes.len() - 1
    }

    pub fn job(&mut self, key: &str) -> &mut Job {
        self.jobs.get_mut(key).expect("only our own jobs are in the store")
    }

    pub fn hear(&mut self, process: usize, line: &str) {
        let int = |text: &str| text.parse::<i64>().unwrap();
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["began", id, number, key, version, due, missed, at] => {
                let (id, number) = (id.to_owned(), int(number) as u32);
                self.running.insert((process, id.clone(), number), self.attempts.len());
                self.attempts.push(Attempt {
                    id,
                    number,
                    key: key.to_owned(),
                    version: int(version) as usize,
                    due: int(due),
                    missed: int(missed),
                    process,
                    began: int(at),
                    ended: None,
                });
            }
            ["ended", id, number, at] => {
                let index = self.running.remove(&(process, id.to_owned(), int(number) as u32));
                self.attempts[index.expect("an attempt ends once")].ended = Some(int(at));
            }
            ["recorded", key, number] => self.job(key).recorded.push(int(number) as u32),
            ["stored", key, at] => self.job(key).versions[0].acknowledged = Some(int(at)),
            ["gathered", item] => self.promised.push(item.to_owned()),
            ["touched", at] => {
                let process = &mut self.processes[process];
                if int(at) - process.touched > SILENCE_US {
                    process.silences.push(process.touched..int(at));
                }
                process.touched = int(at);
            }
            // The test runner's own.
            [""] | ["running", ..] | ["test", "child::main", "has", ..] => {}
            _ => panic!("a replica says: {line}"),
        }
    }

    /// Whether the attempt's replica was out of touch, or dead, between its claim and `by`.
    pub fn was_silent(&self, attempt: &Attempt, by: i64) -> bool {
        let (process, from) =
            (&self.processes[attempt.process], attempt.began.min(by) - SILENCE_US);
        process.touched + SILENCE_US < by
            || process.silences.iter().any(|it| it.start <= by && from <= it.end)
    }

    /// Whether the attempt can have lost its lease by then. A replica that froze with the job's row
    /// locked keeps the holder from renewing, so a long silence of another counts too.
    pub fn may_have_lost(&self, attempt: &Attempt, by: i64) -> bool {
        let mut silences = self.processes.iter().flat_map(|it| &it.silences);
        self.was_silent(attempt, by)
            || silences.any(|it| it.end.min(by) - it.start.max(attempt.began) > LEASE_US / 2)
    }
}
