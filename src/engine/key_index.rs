//! From a key's hash to its timer's index.
//!
//! This is not a `HashMap` for three reasons: a lookup can be prefetched, growing runs none of the
//! user's code, and a large index grows one small shard at a time, so it never stalls the actor.

use crate::wheel::prefetch;

const SHARD_BITS: u32 = 10;
/// The number of keys at which one shard becomes many.
const SPLIT_AT: usize = 8192;

#[derive(Debug, Clone, Copy, PartialEq)]
struct Cell {
    hash: u32,
    index: u32,
}

const VACANT: Cell = Cell { hash: 0, index: u32::MAX };

/// Open addressing with linear probing. At least a quarter of the cells are vacant.
#[derive(Debug, Default, Clone)]
struct Shard {
    cells: Box<[Cell]>,
    len: usize,
}

#[derive(Debug, Default)]
pub(super) struct KeyIndex {
    /// None, one, or `1 << SHARD_BITS`.
    shards: Vec<Shard>,
}

impl Shard {
    /// The positions that a hash may be at, in order.
    fn probe(&self, hash: u32) -> impl Iterator<Item = (usize, Cell)> {
        let mask = self.cells.len().wrapping_sub(1);
        (0..self.cells.len())
            .map(move |step| (hash as usize + step) & mask)
            .map(|at| (at, self.cells[at]))
            .take_while(|(_, cell)| cell.index != VACANT.index)
    }

    fn insert(&mut self, cell: Cell) {
        if self.len * 4 >= self.cells.len() * 3 {
            self.grow();
        }
        let at = cell.hash as usize + self.probe(cell.hash).count();
        self.cells[at & (self.cells.len() - 1)] = cell;
        self.len += 1;
    }

    #[cold]
    fn grow(&mut self) {
        let cells = vec![VACANT; (self.cells.len() * 2).max(4)].into();
        let old = std::mem::replace(self, Shard { cells, len: 0 });
        old.cells.iter().filter(|&&cell| cell != VACANT).for_each(|&cell| self.insert(cell));
    }

    /// Closes the hole by moving later cells back, so that churn leaves no tombstones.
    #[inline]
    fn remove(&mut self, cell: Cell) {
        let Some((mut hole, _)) = self.probe(cell.hash).find(|&(_, found)| found == cell) else {
            return;
        };
        let mask = self.cells.len() - 1;
        let mut at = (hole + 1) & mask;
        while self.cells[at] != VACANT {
            let from_home = at.wrapping_sub(self.cells[at].hash as usize) & mask;
            if from_home >= at.wrapping_sub(hole) & mask {
                self.cells[hole] = self.cells[at];
                hole = at;
            }
            at = (at + 1) & mask;
        }
        self.cells[hole] = VACANT;
        self.len -= 1;
    }
}

impl KeyIndex {
    fn shard_of(&self, hash: u32) -> usize {
        (hash >> (32 - SHARD_BITS)) as usize & self.shards.len().wrapping_sub(1)
    }

    /// The timers whose keys have this hash.
    #[inline]
    pub(super) fn candidates(&self, hash: u32) -> impl Iterator<Item = u32> {
        static NONE: std::sync::LazyLock<Shard> = std::sync::LazyLock::new(Shard::default);
        let shard = self.shards.get(self.shard_of(hash)).unwrap_or_else(|| &NONE);
        shard.probe(hash).filter(move |(_, cell)| cell.hash == hash).map(|(_, cell)| cell.index)
    }

    pub(super) fn prefetch(&self, hash: u32) {
        if let Some(shard) = self.shards.get(self.shard_of(hash)) {
            let home = hash as usize & shard.cells.len().wrapping_sub(1);
            // A probe often runs on into the next cache line.
            shard.cells.get(home).inspect(|cell| prefetch(*cell));
            shard.cells.get(home.wrapping_add(5)).inspect(|cell| prefetch(*cell));
        }
    }

    pub(super) fn insert(&mut self, hash: u32, index: u32) {
        match &self.shards[..] {
            [] => self.shards.push(Shard::default()),
            [only] if only.len == SPLIT_AT => self.split(),
            _ => {}
        }
        let shard = self.shard_of(hash);
        self.shards[shard].insert(Cell { hash, index });
    }

    #[cold]
    fn split(&mut self) {
        let old = std::mem::replace(&mut self.shards, vec![Shard::default(); 1 << SHARD_BITS]);
        for cell in old[0].cells.iter().filter(|&&cell| cell != VACANT) {
            self.insert(cell.hash, cell.index);
        }
    }

    #[inline]
    pub(super) fn remove(&mut self, hash: u32, index: u32) {
        let shard = self.shard_of(hash);
        self.shards[shard].remove(Cell { hash, index });
    }

    /// Frees part of an index that is no longer used. Returns whether there was any.
    pub(super) fn free_some(&mut self) -> bool {
        let mut cells = 0;
        while cells < 4 * SPLIT_AT
            && let Some(shard) = self.shards.pop()
        {
            cells += shard.cells.len().max(1);
        }
        cells > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_exactly_what_it_holds_through_collisions_growth_and_the_split() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut keys, mut live) = (KeyIndex::default(), Vec::new());
        for index in 0..40_000 {
            let hash = if index % 50 == 0 { u32::MAX - random.u32(..4) } else { random.u32(..) };
            keys.insert(hash, index);
            live.push((hash, index));
            if index % 3 == 0 {
                let (hash, index) = live.swap_remove(random.usize(..live.len()));
                keys.remove(hash, index);
                assert!(keys.candidates(hash).all(|found| found != index));
            }
        }
        assert_eq!(keys.shards.iter().map(|shard| shard.len).sum::<usize>(), live.len());
        for (hash, index) in live {
            assert_eq!(keys.candidates(hash).filter(|&found| found == index).count(), 1);
        }
    }
}
