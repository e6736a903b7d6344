//! The replicas that are alive.

use std::{env, process::Command};

use super::ledger::{Build, Ledger};
use crate::child::Child;

/// The first two are never killed, so that a leak in either build has time to show.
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
    pub fn start(build: Build, store: &str, ledger: &mut Ledger) -> Replica {
        let program = match build {
            Build::Released => env::var_os("CHIME_RELEASED_REPLICA").expect("a release's replica"),
            Build::New => env::current_exe().unwrap().into(),
        };
        let child = Child::of(Command::new(program), "soak replica", store);
        Replica { child, is_frozen: false, process: ledger.add_process(build) }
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
    /// The release makes the store, and this build migrates it.
    pub async fn start(store: &str, ledger: &mut Ledger) -> Fleet {
        let mut replicas = Vec::new();
        for build in [Build::Released, Build::New].into_iter().cycle().take(SIZE) {
            let replica = Replica::start(build, store, ledger);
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
