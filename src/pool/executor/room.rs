//! Who may add a job, and who hears when there is room again.
//!
//! | From | Needs | If there is none |
//! |---|---|---|
//! | a post | a place in the queue | waits in line, and is woken alone, with the place kept for it |
//! | a timer | a place in the queue, or that no other timer's job is queued | waits in the engine |
//! | an owner | a free worker, or that a worker has since taken another's job | waits with its owner, where another process can take it |
//!
//! The second conditions keep posts from starving timers, and both from starving stored jobs. An
//! owner asks through `owned`.

use std::{
    collections::BTreeMap,
    task::{Poll, Waker},
};

use super::{Executor, Phase, PoolState};
use crate::{engine::Feedback, pool::settings::WhenFull};

#[derive(Default)]
pub(super) struct Waiters {
    /// The engine has been told that there is no room.
    engine: bool,
    /// By ticket. A poster whose ticket is not here has a place kept for it.
    posts: BTreeMap<i64, Waker>,
    kept: usize,
    pub(super) owners: Vec<Waker>,
    /// How many jobs of timers and posts have been given to workers.
    pub(super) others_started: u64,
}

impl<T, V> Executor<T, V> {
    /// An owner asks for few jobs at a time, and they take no place from the others.
    fn places_taken(&self, state: &PoolState<T, V>) -> usize {
        state.queue.len() - state.queue.owned.len() + state.waiters.kept
    }

    pub(in crate::pool) fn is_full(&self, state: &PoolState<T, V>) -> bool {
        self.places_taken(state) >= self.settings.queue
    }

    fn takes_fire(&self, state: &PoolState<T, V>) -> bool {
        // Fires that fail can overfill the queue with their retries.
        let most = self.settings.queue.saturating_add(self.settings.workers);
        state.phase == Phase::Open
            && (!self.is_full(state)
                || state.queue.fires.ready.is_empty() && self.places_taken(state) < most
                || self.settings.when_full != WhenFull::Wait)
    }

    /// If not, the engine is signalled when there is.
    pub(in crate::pool) fn has_room_for_fire(&self) -> bool {
        let mut state = self.state.lock();
        state.waiters.engine = !self.takes_fire(&state);
        !state.waiters.engine
    }

    /// Ready with whether a poster finds the queue full. While it is pending, the poster has a
    /// ticket, which it must come back with or `leave_line`.
    pub(in crate::pool) fn poll_place(
        &self,
        state: &mut PoolState<T, V>,
        ticket: &mut Option<i64>,
        waker: &Waker,
    ) -> Poll<bool> {
        let may_wait = self.settings.when_full == WhenFull::Wait && state.phase == Phase::Open;
        match *ticket {
            None if !may_wait || !self.is_full(state) => Poll::Ready(self.is_full(state)),
            Some(number) if !state.waiters.posts.contains_key(&number) => {
                (*ticket, state.waiters.kept) = (None, state.waiters.kept - 1);
                Poll::Ready(false)
            }
            _ => {
                let ticket = *ticket.get_or_insert_with(|| state.queue.next_ticket());
                state.waiters.posts.insert(ticket, waker.clone());
                Poll::Pending
            }
        }
    }

    pub(in crate::pool) fn leave_line(&self, ticket: i64) {
        let mut state = self.state.lock();
        if state.waiters.posts.remove(&ticket).is_none() {
            state.waiters.kept -= 1;
            self.offer_room(&mut state);
        }
    }

    /// Call this after taking jobs out of the queue, freeing a worker, or closing the pool.
    pub(in crate::pool) fn offer_room(&self, state: &mut PoolState<T, V>) {
        let Waiters { engine, posts, owners, .. } = &state.waiters;
        if *engine || !posts.is_empty() || !owners.is_empty() {
            self.tell_waiters(state);
        }
    }

    fn tell_waiters(&self, state: &mut PoolState<T, V>) {
        while (state.phase != Phase::Open || !self.is_full(state))
            && let Some((_, poster)) = state.waiters.posts.pop_first()
        {
            state.waiters.kept += 1;
            poster.wake();
        }
        if state.waiters.engine && self.takes_fire(state) {
            state.waiters.engine = false;
            self.signal(Feedback::Room);
        }
        state.waiters.owners.drain(..).for_each(Waker::wake);
    }
}
