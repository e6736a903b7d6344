//! Every interleaving of a wait's owner and the `TimerActor`, on the crate's own source.
//!
//! loom also fails a run in which both touch the waker without one being ordered after the other.

#[expect(dead_code, reason = "listings are not modelled")]
#[path = "../src/actor/cells/cell.rs"]
mod cell;
#[path = "../src/actor/cells/changes.rs"]
mod changes;

mod sync {
    use std::task::Waker;

    pub use loom::{
        cell::UnsafeCell,
        sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence},
    };

    /// The actor's waker is registered before the alarm is published, so the models only ask
    /// whether it was woken.
    pub struct AtomicWaker(std::sync::Mutex<Option<Waker>>);

    impl AtomicWaker {
        pub fn new() -> Self {
            AtomicWaker(None.into())
        }

        pub fn register(&self, waker: &Waker) {
            *self.0.lock().unwrap() = Some(waker.clone());
        }

        pub fn take(&self) -> Option<Waker> {
            self.0.lock().unwrap().take()
        }

        pub fn wake(&self) {
            self.take().into_iter().for_each(Waker::wake);
        }
    }
}

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    task::{Wake, Waker},
};

use cell::{Announce, Due, Found, WaitCell, WakeCause};
use changes::{Changes, Closed, END};
use loom::thread;

#[derive(Default)]
struct Task(AtomicU32);

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn task() -> (Arc<Task>, Waker) {
    let task = Arc::<Task>::default();
    (task.clone(), task.into())
}

fn due(deadline: u64) -> Due {
    Due { class: 0, deadline }
}

struct Table {
    cells: [WaitCell; 2],
    changes: Changes,
}

impl Table {
    fn new() -> Arc<Self> {
        Arc::new(Table { cells: Default::default(), changes: Changes::new() })
    }

    /// Cell 0 waits for this deadline, and the actor has filed it and sleeps until then.
    fn with_wait(deadline: u64, task: Waker, actor: &Waker) -> Arc<Self> {
        let table = Table::new();
        table.set(0, deadline, task).unwrap();
        assert_eq!(table.take_changes(), [(0, deadline)]);
        assert!(table.changes.sleep([Some(deadline), None, None], actor));
        table
    }

    fn announce(&self, announce: Announce, index: u32, deadline: u64) -> Result<(), Closed> {
        self.changes.announce(announce, (&self.cells[index as usize], index), Some((0, deadline)))
    }

    fn set(&self, index: u32, deadline: u64, task: Waker) -> Result<(), Closed> {
        // SAFETY: each model gives a cell one owner, which sets it only when new or unset.
        let announce = unsafe { self.cells[index as usize].set(due(deadline), task, false) };
        self.announce(announce, index, deadline)
    }

    fn unset(&self) -> Result<Option<Waker>, ()> {
        // SAFETY: cell 0 has one owner, which has set it.
        unsafe { self.cells[0].unset() }
    }

    /// The cells that the actor files, with their deadlines.
    fn take_changes(&self) -> Vec<(u32, u64)> {
        let (mut index, mut filed) = (self.changes.take(), Vec::new());
        while index != END {
            let cell = &self.cells[index as usize];
            let next = cell.next_changed.load(Relaxed);
            if let Found::Waiting(due) = cell.take_change() {
                filed.push((index, due.deadline));
            }
            index = next;
        }
        filed
    }

    /// The actor looks at cell 0. Returns when it must look again, and whether it was abandoned.
    fn look(&self, ends: impl Fn(Due) -> Option<WakeCause>) -> (Option<u64>, bool) {
        match self.cells[0].end_if(ends) {
            Found::Nothing => (None, false),
            Found::Waiting(due) => (Some(due.deadline), false),
            Found::Ended { waker, abandoned, .. } => {
                waker.unwrap().wake();
                (None, abandoned)
            }
        }
    }

    fn look_at(&self, now: u64) -> (Option<u64>, bool) {
        self.look(|due| (due.deadline <= now).then_some(WakeCause::Deadline))
    }

    /// Whether the actor, having last asked to look again at `next`, looks at cell 0 in time.
    fn is_filed_by(&self, next: Option<u64>, deadline: u64) -> bool {
        let changed = self.take_changes().first().map(|filed| filed.1);
        changed.or(next).is_some_and(|at| at <= deadline)
    }
}

fn race<A: 'static, B>(
    table: &Arc<Table>,
    actor: impl FnOnce(&Table) -> A + 'static,
    owner: impl FnOnce(&Table) -> B,
) -> (A, B) {
    let shared = table.clone();
    let (actor, owner) = (thread::spawn(move || actor(&shared)), owner(table));
    (actor.join().unwrap(), owner)
}

#[test]
fn a_wait_is_cancelled_or_woken_and_its_cell_has_one_owner() {
    loom::model(|| {
        let (task, waker) = task();
        let table = Table::with_wait(10, waker, Waker::noop());
        let ((_, abandoned), unset) = race(&table, |it| it.look_at(10), Table::unset);
        assert_eq!(task.0.load(Relaxed), u32::from(!matches!(unset, Ok(Some(_)))));
        assert_eq!(abandoned, unset.is_err());
    });
}

#[test]
fn the_next_wait_in_a_cell_is_neither_early_nor_lost() {
    for next in [5, 10, 20] {
        loom::model(move || {
            let (second, waker) = task();
            let table = Table::with_wait(10, task().1, Waker::noop());
            let reuse = |it: &Table| it.unset().map(|_| it.set(0, next, waker).unwrap());
            let ((again, _), reused) = race(&table, |it| it.look_at(10), reuse);
            match second.0.load(Relaxed) {
                0 => assert!(reused.is_err() || table.is_filed_by(again, next)),
                wakes => assert!(wakes == 1 && next <= 10),
            }
        });
    }
}

#[test]
fn a_move_takes_effect_or_says_that_it_came_too_late() {
    for (now, to) in [(10, 20), (7, 20), (7, 8), (7, 5)] {
        loom::model(move || {
            let (task, waker) = task();
            let table = Table::with_wait(10, waker, Waker::noop());
            let move_it = |it: &Table| {
                it.cells[0].move_to(due(to), false).map(|announce| it.announce(announce, 0, to))
            };
            let ((again, _), moved) = race(&table, move |it| it.look_at(now), move_it);
            let was_woken = task.0.load(Relaxed) == 1;
            assert_eq!(table.cells[0].woken().is_some(), was_woken);
            match moved {
                Some(_) if was_woken => assert!(to <= now),
                Some(_) => assert!(table.is_filed_by(again, to)),
                None => assert!(was_woken),
            }
        });
    }
}

#[test]
fn the_actor_does_not_sleep_past_a_new_deadline() {
    loom::model(|| {
        let ((actor, waker), table) = (task(), Table::new());
        let sleep = move |it: &Table| it.changes.sleep([Some(100), None, None], &waker);
        let (sleeps, ()) = race(&table, sleep, |it| it.set(0, 50, task().1).unwrap());
        assert!(!sleeps || actor.0.load(Relaxed) == 1);
    });
}

#[test]
fn a_cell_that_is_still_listed_wakes_the_actor_for_an_earlier_deadline() {
    loom::model(|| {
        let ((actor, waker), table) = (task(), Table::new());
        table.set(0, 200, task().1).unwrap();
        let turn = move |it: &Table| {
            let alarm = it.take_changes().first().map(|filed| filed.1);
            it.changes.sleep([alarm, None, None], &waker).then_some(alarm)
        };
        let (sleeps_until, ()) = race(&table, turn, |it| {
            it.announce(it.cells[0].move_to(due(50), false).unwrap(), 0, 50).unwrap();
        });
        assert!(sleeps_until.is_none_or(|at| at == Some(50)) || actor.0.load(Relaxed) == 1);
    });
}

#[test]
fn changes_from_two_threads_all_arrive() {
    loom::model(|| {
        let table = Table::new();
        let other = table.clone();
        let other = thread::spawn(move || other.set(1, 20, task().1).unwrap());
        let (mut filed, ()) =
            race(&table, Table::take_changes, |it| it.set(0, 10, task().1).unwrap());
        other.join().unwrap();
        filed.extend(table.take_changes());
        filed.sort_unstable();
        assert_eq!(filed, [(0, 10), (1, 20)]);
    });
}

#[test]
fn a_wait_that_is_set_as_the_actor_stops_is_woken_or_refused() {
    for is_filed in [false, true] {
        loom::model(move || {
            let (task, waker) = task();
            let table = match is_filed {
                true => Table::with_wait(10, Waker::noop().clone(), Waker::noop()),
                false => Table::new(),
            };
            assert!(!is_filed || table.unset().is_ok());
            let stop = |it: &Table| {
                it.changes.close();
                it.look(|_| Some(WakeCause::Stopped));
            };
            let ((), set) = race(&table, stop, |it| it.set(0, 20, waker));
            if set.is_ok() {
                assert_eq!(
                    (task.0.load(Relaxed), table.cells[0].woken()),
                    (1, Some(WakeCause::Stopped))
                );
            }
        });
    }
}
