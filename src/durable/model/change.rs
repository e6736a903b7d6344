//! What follows from a change to a job, beyond its own row.

use std::sync::Arc;

use crate::durable::format::{JobKey, MessageBody, RunKey, StoredSignal, Successor};

/// They take effect in this order, in the transaction that writes the row.
#[derive(Debug, Clone)]
pub(crate) enum SideEffect {
    /// A row of the table `steps`: its run, its name and its value.
    SaveStep(RunKey, Arc<str>, Arc<str>),
    DeleteSteps(RunKey),
    AddSignal(StoredSignal),
    /// A run has received the signals with these numbers.
    TakeSignals(Vec<i64>),
    /// No run wants the endings of these children any more.
    DropTopic(Arc<str>),
    /// The job will not receive the signals that it was sent. They go among the refused messages.
    ReturnSignals,
    /// Another job is changed only through the inbox, so that each op still locks one job.
    Send(JobKey, MessageBody),
    /// A successor is full of gathered items, and is to be stored under a key of its own.
    Overflow(Box<Successor>),
    /// Some process waits for the job's result, and should look again.
    AnnounceEnd,
}
