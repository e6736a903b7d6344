//! The fires that wait for one receiver, in the order it gets them.

use std::{
    collections::{BTreeSet, VecDeque},
    iter::from_fn,
};

/// The longest sorted run. It bounds the cost of removing from the middle.
const RUN: usize = 4096;

/// Sorts by priority, then deadline, then the order of scheduling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    high: u64,
    low: u64,
    pub(super) index: u32,
}

impl Rank {
    /// `order` has 48 bits.
    #[inline]
    pub(super) fn new(priority: i8, deadline: u64, order: u64, index: u32) -> Self {
        let priority = u64::from(priority as u8 ^ 0x80);
        Rank { high: priority << 56 | deadline >> 8, low: deadline << 56 | order, index }
    }

    #[inline]
    pub(super) fn deadline(&self) -> u64 {
        self.high << 8 | self.low >> 56
    }
}

/// Fires mostly arrive sorted and leave at once, and then only touch `run`. A backlog goes to the
/// tree, which unlike a heap can give up a cancelled fire on the spot and never reallocates.
#[derive(Debug, Default)]
pub(super) struct Ready {
    run: VecDeque<Rank>,
    rest: BTreeSet<Rank>,
}

impl Ready {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.run.len() + self.rest.len()
    }

    #[inline]
    pub(super) fn push(&mut self, rank: Rank) {
        if self.run.len() < RUN && self.run.back().is_none_or(|last| *last <= rank) {
            self.run.push_back(rank);
        } else {
            self.rest.insert(rank);
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> Option<Rank> {
        match (self.run.front(), self.rest.first()) {
            (Some(run), Some(rest)) if rest < run => self.rest.pop_first(),
            (Some(_), _) => self.run.pop_front(),
            (None, _) => self.rest.pop_first(),
        }
    }

    /// Fills `indices` with those of the next fires, as far as there are any. Returns how many.
    #[inline]
    pub(super) fn peek(&self, indices: &mut [u32]) -> usize {
        let (mut run, mut rest) = (self.run.iter().peekable(), self.rest.iter().peekable());
        let next = from_fn(|| match run.peek() {
            Some(&first) => rest.next_if(|&other| other < first).or_else(|| run.next()),
            None => rest.next(),
        });
        indices.iter_mut().zip(next).map(|(index, rank)| *index = rank.index).count()
    }

    /// Returns whether it was there.
    pub(super) fn remove(&mut self, rank: &Rank) -> bool {
        match self.run.binary_search(rank) {
            Ok(at) => self.run.remove(at).is_some(),
            Err(_) => self.rest.remove(rank),
        }
    }

    /// Frees part of a queue that is no longer used. Returns whether any is left.
    pub(super) fn shed(&mut self) -> bool {
        (0..RUN).all(|_| self.rest.pop_last().is_some())
    }
}
