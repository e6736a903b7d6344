//! The replicas that are alive.

use super::ledger::Ledger;
use crate::child::Child;

/// The first two are never killed, so that a leak has time to show.
pub const SURVIVORS: [usize; 2] = [0, 1];
pub const SIZE: usize = 4;

pub struct Replica {
    pub child: Child,
    pub is_frozen: bool,
    /// Its place among the ledger's processes.
    process: usize,
}

pub struct Fleet(pub Vec<Replica>);

impl Replica {
    pub fn start(store: &str, ledger: &mut Ledger) -> Replica {
        let child = Child::start("soak replica", store);
        Replica { child, is_frozen: false, process: ledger.add_process() }
    }

    pub fn listen(&self, ledger: &mut Ledger) {
        self.child.take_lines().iter().for_each(|line| ledger.hear(self.process, line));
    }

    pub async fn kill(&mut self) {
        assert!(self.child.is_alive(), "a replica has ended by itself");
        self.child.kill().await;
    }
}

impl Fleet {
    pub async fn start(store: &str, ledger: &mut Ledger) -> Fleet {
        let mut replicas = Vec::new();
        for _ in 0..SIZE {
            let replica = Replica::start(store, ledger);
            replica.child.awaits("touched ").await;
            replicas.push(replica);
        }
        Fleet(replicas)
    }

    pub async fn stop(self, ledger: &mut Ledger) {
        for mut replica in self.0 {
            replica.kill().await;
            replica.listen(ledger);
        }
    }
}
