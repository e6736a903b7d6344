//! The fires that wait for one receiver, in the order it gets them.

use std::{
    collections::{BTreeSet, VecDeque},
    iter::from_fn,
};

/// The longest sorted run. It bounds the cost of removing from the middle.
const RUN: usize = 4096;

/// Sorts by priority, then deadline, then the order of scheduling.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    high: u64,
    low: u64,
    pub(crate) index: u32,
}

impl Rank {
    /// `order` has 48 bits.
    pub(crate) fn new(priority: i8, deadline: u64, order: u64, index: u32) -> Self {
        let priority = u64::from(priority as u8 ^ 0x80);
        Rank { high: priority << 56 | deadline >> 8, low: deadline << 56 | order, index }
    }

    pub(crate) fn deadline(&self) -> u64 {
        self.high << 8 | self.low >> 56
    }
}

/// Fires mostly arrive sorted and leave at once, and then only touch `run`. A sorted backlog goes
/// on in `later`, at the same cost, so that falling behind does not slow the queue down. The rest go
/// to the tree, which unlike a heap can give up a cancelled fire on the spot and never reallocates.
///
/// Invariant: `run` and then `later` are one sorted sequence, and if `later` has runs none is empty.
#[derive(Debug, Default)]
pub(crate) struct Ready {
    run: VecDeque<Rank>,
    later: VecDeque<VecDeque<Rank>>,
    rest: BTreeSet<Rank>,
}

impl Ready {
    pub(crate) fn is_empty(&self) -> bool {
        self.run.is_empty() && self.rest.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.run.len() + self.later.iter().map(VecDeque::len).sum::<usize>() + self.rest.len()
    }

    pub(crate) fn push(&mut self, rank: Rank) {
        let run = self.later.back_mut().unwrap_or(&mut self.run);
        if run.back().is_some_and(|last| *last > rank) {
            self.rest.insert(rank);
        } else if run.len() < RUN {
            run.push_back(rank);
        } else {
            let mut run = VecDeque::with_capacity(RUN);
            run.push_back(rank);
            self.later.push_back(run);
        }
    }

    pub(crate) fn pop(&mut self) -> Option<Rank> {
        let rank = match (self.run.front(), self.rest.first()) {
            (Some(run), Some(rest)) if rest < run => self.rest.pop_first(),
            (Some(_), _) => self.run.pop_front(),
            (None, _) => self.rest.pop_first(),
        };
        self.refill();
        rank
    }

    /// Restores the invariant after a fire has left `run`.
    fn refill(&mut self) {
        if self.run.is_empty()
            && let Some(run) = self.later.pop_front()
        {
            self.run = run;
        }
    }

    /// Fills `indices` with those of the next fires, as far as there are any. Returns how many.
    pub(crate) fn peek(&self, indices: &mut [u32]) -> usize {
        let mut run = self.run.iter().chain(self.later.iter().flatten()).peekable();
        let mut rest = self.rest.iter().peekable();
        let next = from_fn(|| match run.peek() {
            Some(&first) => rest.next_if(|&other| other < first).or_else(|| run.next()),
            None => rest.next(),
        });
        indices.iter_mut().zip(next).map(|(index, rank)| *index = rank.index).count()
    }

    /// Returns whether it was there.
    pub(crate) fn remove(&mut self, rank: &Rank) -> bool {
        let found = match self.later.partition_point(|run| run[0] <= *rank).checked_sub(1) {
            Some(at) => self.remove_later(at, rank),
            None => remove_from(&mut self.run, rank),
        };
        self.refill();
        found || self.rest.remove(rank)
    }

    /// Gives memory back, or a few fires left over from many cancels would each keep a whole run.
    fn remove_later(&mut self, at: usize, rank: &Rank) -> bool {
        let run = &mut self.later[at];
        let found = remove_from(run, rank);
        if run.is_empty() {
            self.later.remove(at);
        } else if run.len() < run.capacity() / 4 {
            run.shrink_to(2 * run.len());
        }
        found
    }

    /// Frees part of a queue that is no longer used. Returns whether any may be left.
    pub(crate) fn free_some(&mut self) -> bool {
        self.later.pop_back().is_some() || (0..RUN).all(|_| self.rest.pop_last().is_some())
    }
}

fn remove_from(run: &mut VecDeque<Rank>, rank: &Rank) -> bool {
    run.binary_search(rank).is_ok_and(|at| run.remove(at).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(priority: i8, number: usize) -> Rank {
        Rank::new(priority, number as u64, 0, number as u32)
    }

    #[test]
    fn agrees_with_a_sorted_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut ready, mut model, mut pushed, mut longest) =
            (Ready::default(), BTreeSet::new(), 0usize, 0);
        for _ in 0..120 {
            let count = random.usize(1..3 * RUN);
            match random.u8(..4) {
                0 | 1 => {
                    for number in pushed..pushed + count {
                        let rank = rank(-i8::from(number % 50 == 0), number);
                        ready.push(rank);
                        model.insert(rank);
                    }
                    pushed += count;
                }
                2 => (0..count).for_each(|_| assert_eq!(ready.pop(), model.pop_first())),
                _ => {
                    let first = random.usize(..=pushed);
                    for number in first..first + count {
                        for rank in [rank(0, number), rank(-1, number)] {
                            assert_eq!(ready.remove(&rank), model.remove(&rank));
                        }
                    }
                }
            }
            let mut next = vec![0; RUN + 10];
            let count = ready.peek(&mut next);
            assert!(model.iter().take(RUN + 10).map(|rank| &rank.index).eq(&next[..count]));
            assert_eq!(ready.len(), model.len());
            assert_eq!(ready.is_empty(), model.is_empty());
            longest = longest.max(ready.later.len());
        }
        assert!(longest > 3, "the backlog never grew");
        assert!(from_fn(|| ready.pop()).eq(model));
    }

    #[test]
    fn a_sorted_backlog_needs_no_tree_and_shrinks_with_cancels() {
        let mut ready = Ready::default();
        (0..10 * RUN).for_each(|number| ready.push(rank(0, number)));
        assert!(ready.rest.is_empty());
        for number in (0..10 * RUN).filter(|number| number % RUN != 0) {
            assert!(ready.remove(&rank(0, number)));
        }
        assert_eq!(ready.len(), 10);
        assert!(ready.later.iter().map(VecDeque::capacity).sum::<usize>() < 100);
    }
}
