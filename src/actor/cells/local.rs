//! Each thread's own free cells and counts, so that threads do not contend for them.

use std::{
    cell::{Cell, RefCell},
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU32, AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
};

use super::changes::END;

/// Only the thread that has claimed it writes to it. The next thread takes it over as it is.
#[derive(Debug)]
#[repr(align(128))]
pub(super) struct Local {
    claimed: AtomicBool,
    pub(super) accepted: Counter,
    pub(super) cancelled: Counter,
    /// The list that cells are taken from and returned to, and its length.
    pub(super) free: AtomicU32,
    pub(super) free_len: AtomicU32,
    /// A full list in reserve, so that a thread at the edge of one does not trade at each step.
    pub(super) reserve: AtomicU32,
}

/// A count with one writer, which so needs no atomic addition.
#[derive(Debug, Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(super) fn increment(&self) {
        self.0.store(self.0.load(Relaxed) + 1, Release);
    }

    pub(super) fn get(&self) -> u64 {
        self.0.load(Acquire)
    }
}

/// The `Local`s of one table.
#[derive(Debug)]
pub(super) struct Locals {
    /// Unique in the process.
    number: u64,
    all: boxcar::Vec<Arc<Local>>,
}

struct LocalHandle {
    table: u64,
    index: usize,
    local: Arc<Local>,
}

impl Drop for LocalHandle {
    fn drop(&mut self) {
        RECENT.set(NO_CLAIM);
        self.local.claimed.store(false, Release);
    }
}

const NO_CLAIM: (u64, *const Local) = (u64::MAX, std::ptr::null());

thread_local! {
    /// The table and the `Local` of the claim that this thread used last.
    static RECENT: Cell<(u64, *const Local)> = const { Cell::new(NO_CLAIM) };
    static CLAIMS: RefCell<Vec<LocalHandle>> = const { RefCell::new(Vec::new()) };
}

impl Locals {
    pub(super) fn new() -> Self {
        static NUMBER: AtomicU64 = AtomicU64::new(0);
        Locals { number: NUMBER.fetch_add(1, Relaxed), all: boxcar::Vec::new() }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Local> {
        self.all.iter().map(|(_, local)| &**local)
    }

    /// `work` must not run users' code, which could come back here.
    #[inline]
    pub(super) fn with<R>(&self, work: impl FnOnce(&Local) -> R) -> R {
        let (table, local) = RECENT.get();
        let mut lent = None;
        let local = match table == self.number {
            // SAFETY: it is one of `self.all`, which is borrowed and never drops one.
            true => unsafe { &*local },
            false => self.claim(&mut lent),
        };
        work(local)
    }

    /// A thread that is ending cannot keep a claim, and is lent one.
    #[cold]
    fn claim(&self, lent: &mut Option<LocalHandle>) -> &Local {
        let kept = CLAIMS.try_with(|claims| {
            let mut claims = claims.borrow_mut();
            let at =
                claims.iter().position(|claim| claim.table == self.number).unwrap_or_else(|| {
                    claims.retain(|claim| Arc::strong_count(&claim.local) > 1);
                    claims.push(self.new_claim());
                    claims.len() - 1
                });
            RECENT.set((self.number, Arc::as_ptr(&claims[at].local)));
            claims[at].index
        });
        &self.all[kept.unwrap_or_else(|_| lent.insert(self.new_claim()).index)]
    }

    fn new_claim(&self) -> LocalHandle {
        let unclaimed = self.all.iter().find(|(_, local)| !local.claimed.swap(true, Acquire));
        let index = unclaimed.map(|(index, _)| index).unwrap_or_else(|| {
            self.all.push(Arc::new(Local {
                claimed: AtomicBool::new(true),
                accepted: Counter::default(),
                cancelled: Counter::default(),
                free: AtomicU32::new(END),
                free_len: AtomicU32::new(0),
                reserve: AtomicU32::new(END),
            }))
        });
        LocalHandle { table: self.number, index, local: self.all[index].clone() }
    }
}
