//! What goes into the runner, and what comes out.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{notes::SavedSender, unfinished::Unfinished};
use crate::{
    durable::{
        error::StoreError,
        format::{Json, Micros},
        model::{Claim, Notes},
        store::{InboxPage, InboxScan, Outlook, Pruned},
        transaction::{Announcement, Applied, Transaction},
    },
    observe::Event,
    pool::{Report, Room},
};

pub(crate) enum Input {
    Announced(Announcement),
    /// A call of this process has committed, and so holds no lock any more.
    Unlocked,
    /// What has become of an attempt.
    Attempt {
        token: i64,
        report: Report,
    },
    /// An attempt has reported its progress, or a checkpoint or a step whose commit it is to hear of.
    Noted {
        token: i64,
        notes: Notes,
        saved: Option<SavedSender>,
    },
    /// An attempt has this result, and is about to report that it has succeeded.
    Returned {
        token: i64,
        output: Json,
    },
    Answered(Result<StoreReply, StoreError>, CallSlot),
    Shutdown {
        grace: Duration,
    },
    /// The `TimerActor` has stopped.
    TimersGone,
    /// The attempts that a shutdown has dropped have had their time to be gone.
    DropsOverdue,
}

pub(crate) enum Command {
    /// It must be answered, and no other uses its slot until then.
    Call(StoreCall, CallSlot),
    /// Queues an attempt, which must be reported on. With `start_by`, it may go back unstarted.
    Submit {
        claim: Claim,
        start_by: Option<Instant>,
    },
    /// Takes an attempt out of its pool's queue and reports it as not started, if it is still there.
    Withdraw(i64),
    /// Sets an attempt's cancellation signal.
    Tell(i64),
    /// The same, and drops the attempt if it is asynchronous.
    Stop(i64),
    Publish(Event),
    /// A pool has shut down, so this replica no longer runs its names.
    PoolClosed,
    /// Asks for `DropsOverdue` after a while of real time.
    AwaitDrops,
    /// The shutdown is over, though blocking attempts may go on.
    Stopped(Unfinished),
    Exit,
}

/// At most one call is under way in each. The second and third are for a backlog of quick jobs, and the last
/// for many updates.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallSlot {
    Main,
    Claims,
    MoreClaims,
    MoreEndings,
}

impl CallSlot {
    pub(crate) const ALL: [CallSlot; 4] =
        [CallSlot::Main, CallSlot::Claims, CallSlot::MoreClaims, CallSlot::MoreEndings];
}

/// One for each slot.
pub(crate) type BySlot<T> = [T; CallSlot::ALL.len()];

#[derive(Debug, Clone)]
pub(crate) enum StoreCall {
    Transact(Arc<Transaction>),
    Poll,
    ListInbox(InboxScan),
    Prune { from: Micros, most: usize },
}

#[derive(Debug)]
pub(crate) enum StoreReply {
    Applied(Box<Applied>),
    Outlook(Outlook),
    Inbox(InboxPage),
    Pruned(Pruned),
}

/// How the runner asks the pools for room. It is a call and not a `Command`, since the answer would be
/// out of date by the time that it came.
pub(crate) trait Pools {
    /// If there is none, the runner must be polled again when there may be.
    fn room(&mut self, pool: usize, ahead: usize) -> Room;

    /// Nothing waits for room in this pool any more.
    fn stop_waiting(&mut self, pool: usize);
}

/// The longest time between the heartbeats of a replica that is not quiet.
pub(crate) const LONGEST_BEAT: Duration = Duration::from_secs(10);

pub(crate) fn is_long_poll(poll: Duration) -> bool {
    poll > LONGEST_BEAT
}
