//! The runner's way from serving to its exit.

use std::time::{Duration, Instant};

use super::{
    Runner,
    held::Held,
    protocol::{CallSlot, Command},
};

/// No grace is longer, so that it can be added to an instant.
const LONGEST_GRACE: Duration = Duration::from_secs(100 * 365 * 86_400);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RunnerPhase {
    Serving,
    /// Running jobs have until then.
    Draining(Instant),
    /// They have been told to stop, and those that can be dropped are waited for.
    Stopping,
    /// One more transaction records what it can. What it cannot runs again when its lease is up.
    LastCommit {
        is_sent: bool,
        has_reported: bool,
    },
    /// The leases of the blocking jobs that outlast the shutdown are kept.
    Lingering,
    Exited,
}

impl Runner {
    pub(super) fn is_serving(&self) -> bool {
        self.phase == RunnerPhase::Serving
    }

    pub(super) fn begin_shutdown(&mut self, grace: Duration, now: Instant) {
        let at = now + grace.min(LONGEST_GRACE);
        self.phase = match self.phase {
            RunnerPhase::Serving => RunnerPhase::Draining(at),
            RunnerPhase::Draining(earlier) => RunnerPhase::Draining(earlier.min(at)),
            later => later,
        };
        self.withdraw_where(|_| true, now);
    }

    /// Takes the next step, if its time has come. Returns whether it did.
    pub(super) fn advance_shutdown(&mut self, now: Instant) -> bool {
        let in_pool = || self.claims.held.iter().filter(|(_, held)| held.is_in_pool());
        let is_drained = self.claims.held.is_empty() && !self.is_calling();
        let can_be_dropped = |(_, held): (_, &Held)| !held.blocks;
        self.phase = match self.phase {
            RunnerPhase::Draining(at) if at <= now || is_drained => {
                self.commands.extend(in_pool().map(|(&token, _)| Command::Stop(token)));
                self.commands.push_back(Command::AwaitDrops);
                RunnerPhase::Stopping
            }
            RunnerPhase::Stopping if self.drops_overdue || !in_pool().any(can_be_dropped) => {
                RunnerPhase::LastCommit { is_sent: false, has_reported: false }
            }
            RunnerPhase::Lingering if self.timers_gone || in_pool().next().is_none() => {
                RunnerPhase::LastCommit { is_sent: false, has_reported: true }
            }
            RunnerPhase::LastCommit { .. } if self.is_calling() => return false,
            RunnerPhase::LastCommit { is_sent: false, has_reported } => {
                (self.renew_at, self.most_ops) = (now, Default::default());
                self.begin_transaction(CallSlot::Main, None, now);
                RunnerPhase::LastCommit { is_sent: true, has_reported }
            }
            // The rest did not fit in that transaction.
            RunnerPhase::LastCommit { .. }
                if self.failures == 0 && self.claims.unsent.len() > 0 =>
            {
                self.begin_transaction(CallSlot::Main, None, now);
                self.phase
            }
            RunnerPhase::LastCommit { is_sent: true, has_reported } => {
                let running = in_pool().count();
                if !has_reported {
                    self.unfinished.running = running;
                    self.unfinished.unrecorded = self.claims.held.len() - running;
                    self.commands.push_back(Command::Stopped(self.unfinished));
                }
                if running > 0 && !has_reported {
                    RunnerPhase::Lingering
                } else {
                    self.commands.push_back(Command::Exit);
                    RunnerPhase::Exited
                }
            }
            _ => return false,
        };
        true
    }
}
