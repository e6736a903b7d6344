//! What a program is made of.
//!
//! tokio does not say in which order it wakes tasks with equal deadlines. So times are counted in
//! *units* of one millisecond for each task, and each task keeps to its own millisecond of a unit.

use fastrand::Rng;
use tokio::time::MissedTickBehavior;

/// With four, a tick can be late by less than tokio's tolerance of 5 ms, or by more.
pub const TASKS: usize = 4;

/// A time in units from the start of a step. It may be in the past.
pub type Offset = i32;

#[derive(Debug, Clone)]
pub enum Step {
    Sleep(u32),
    SleepUntil(Offset),
    /// Moves the sleep that the task keeps.
    Reset(Offset),
    AwaitKept,
    Tick,
    NewInterval {
        start: Option<Offset>,
        period: u32,
    },
    OnMissed(MissedTickBehavior),
    /// `reset_at`, or with `None`, `reset`.
    ResetInterval(Option<Offset>),
    ResetIntervalAfter(u32),
    ResetIntervalNow,
    /// Passes this many messages through a channel that is always ready.
    Busy(u32),
    /// The same in a `select!` with a new sleep for each message, first or last, until either ends.
    BusyUntil {
        messages: u32,
        deadline: Offset,
        sleep_first: bool,
    },
    /// This many sleeps that have ended already.
    Spin(u32),
    /// Sends this many messages to the next task, and sleeps for a unit.
    Send(u32),
    /// Takes what the task before sends, until none has come for this long.
    Receive(u32),
    Timeout(u32, Box<Step>),
    TimeoutAt(Offset, Box<Step>),
    /// A `select!` of the kept sleep, a tick and another step.
    Select(Box<Step>),
    Race(Box<Step>, Box<Step>),
    Join(Box<Step>, Box<Step>),
}

#[derive(Debug, Clone)]
pub struct Program {
    pub tasks: Vec<Vec<Step>>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Entry {
    pub task: usize,
    pub step: usize,
    pub ended_ms: u128,
    pub yields: u32,
    pub result: String,
}

impl Program {
    pub fn random(seed: u64) -> Program {
        let random = &mut Rng::with_seed(seed);
        Program { tasks: (0..TASKS).map(|_| (0..25).map(|_| any(random)).collect()).collect() }
    }
}

fn offset(random: &mut Rng) -> Offset {
    random.i32(-3..8)
}

fn any(random: &mut Rng) -> Step {
    use MissedTickBehavior::*;
    match random.u8(..22) {
        0 | 1 => Step::Reset(offset(random)),
        2 => Step::AwaitKept,
        3..=6 => Step::Tick,
        7 => Step::NewInterval {
            start: random.bool().then(|| offset(random)),
            period: random.u32(1..5),
        },
        8 | 9 => Step::OnMissed([Burst, Delay, Skip][random.usize(..3)]),
        10 => match random.u8(..3) {
            0 => Step::ResetInterval(random.bool().then(|| offset(random))),
            1 => Step::ResetIntervalAfter(random.u32(..5)),
            _ => Step::ResetIntervalNow,
        },
        11 => Step::Send(random.u32(1..300)),
        12 => Step::Receive(random.u32(..8)),
        13..=15 => Step::Select(Box::new(standalone(random, 1))),
        _ => standalone(random, 3),
    }
}

/// A step that uses nothing which its task keeps, and so can run beside others.
fn standalone(random: &mut Rng, depth: u8) -> Step {
    let inner = |random: &mut Rng| Box::new(standalone(random, depth - 1));
    match random.u8(..if depth == 0 { 6 } else { 11 }) {
        0 | 1 => Step::Sleep(random.u32(..8)),
        2 => Step::SleepUntil(offset(random)),
        3 => Step::Busy(random.u32(..400)),
        4 => Step::BusyUntil {
            messages: random.u32(..400),
            deadline: random.i32(-1..2),
            sleep_first: random.bool(),
        },
        5 => Step::Spin(random.u32(..300)),
        6 | 7 => Step::Timeout(random.u32(..5), inner(random)),
        8 => Step::TimeoutAt(offset(random), inner(random)),
        9 => Step::Race(inner(random), inner(random)),
        _ => Step::Join(inner(random), inner(random)),
    }
}
