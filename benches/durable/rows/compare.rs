//! The rows that set rates or times side by side. Each side gets a new server or a new file, and the sides
//! take turns for some rounds.

use std::env;

use super::{Place, median, ours::Setup, peers, server::Server, sql::Sql, work::Load};

#[derive(Clone, Copy, PartialEq)]
pub enum Row {
    Run,
    Store,
    Start,
}

/// A rate or a time, and on PostgreSQL the WAL bytes and the writing transactions for each job.
type Figures = [f64; 3];

pub fn rounds() -> usize {
    env::var("CHIME_ROUNDS").map_or(3, |it| it.parse().expect("CHIME_ROUNDS is a number"))
}

/// Measures `count` jobs' worth of `work`, and what that cost the server.
async fn with_cost(place: &Place, count: usize, work: impl Future<Output = f64>) -> Figures {
    let sql = Sql::open(place).await;
    sql.settle().await;
    let before = sql.written().await;
    let (figure, after) = (work.await, sql.written().await);
    let [wal, commits] = [0, 1].map(|index| (after[index] - before[index]) as f64 / count as f64);
    [figure, wal, commits]
}

pub fn print(side: &str, rounds: &[Figures]) -> f64 {
    let [figure, wal, commits] =
        [0, 1, 2].map(|index| median(rounds.iter().map(|it| it[index]).collect()));
    let cost = (wal > 0.0).then(|| format!("  {wal:.0} B of WAL and {commits:.4} commits a job"));
    let all = Vec::from_iter(rounds.iter().map(|it| it[0]));
    println!("  {side:<20} {figure:>9.2}  {all:.2?}{}", cost.unwrap_or_default());
    figure
}

/// A rate must reach its target, and a time must stay within it.
pub fn verdict(ratio: f64, of: &str, target: f64, is_rate: bool) {
    let is_met = if is_rate { ratio >= target } else { ratio <= target };
    println!("  {ratio:.2} of {of}, target {target}: {}", if is_met { "met" } else { "MISSED" });
}

impl Row {
    /// How many jobs a side gets, or `None` if it is not in this row. The slower sides get fewer.
    fn count(self, load: Load, side: &str) -> Option<usize> {
        Some(match (self, load, side) {
            (_, Load::Service, "apalis") => return None,
            (Row::Start, ..) => 200,
            (Row::Store, Load::Service, "graphile-worker" | "river" | "awa") => 4000,
            (_, Load::Service, _) | (Row::Run, _, "apalis" | "awa") => 40_000,
            (Row::Run, _, "river") => 100_000,
            (Row::Store, _, "river") => 12_000,
            _ => 200_000,
        })
    }

    async fn ours(self, setup: Setup, is_postgres: bool) -> Figures {
        let server = is_postgres.then(|| Server::start("", &[]));
        let (place, count) =
            (&Place::new(server.as_ref()).await, self.count(setup.load, "ours").unwrap());
        match self {
            Row::Run => {
                setup.store_rate(place, count).await;
                with_cost(place, count, setup.run_rate(place, count)).await
            }
            Row::Store => with_cost(place, count, setup.store_rate(place, count)).await,
            Row::Start => with_cost(place, count, setup.start_time(place, count)).await,
        }
    }

    async fn peer(self, load: Load, peer: &str, count: usize) -> Figures {
        let server = Server::start("", &[]);
        let place = Place::empty(Some(&server)).await;
        let (before, measured) = match (self, load) {
            (Row::Run, Load::Empty) => ("store", "run"),
            (Row::Run, Load::Service) => ("service_fill", "service_run"),
            (Row::Store, Load::Empty) => ("open", "store"),
            (Row::Store, Load::Service) => ("open", "service_store"),
            (Row::Start, _) => ("open", "start"),
        };
        let step = |step| peers::step(peer, step, &place.location, count);
        step(before).await;
        with_cost(&place, count, async { step(measured).await[0] }).await
    }

    pub async fn alone(self, setup: Setup, is_postgres: bool) {
        let mut figures = Vec::new();
        for _ in 0..rounds() {
            figures.push(self.ours(setup, is_postgres).await);
        }
        print("ours", &figures);
    }

    pub async fn against_peers(self, load: Load, target: f64) {
        if env::var_os("CHIME_ALONE").is_some() {
            return self.alone(Setup::of(load), true).await;
        }
        peers::install();
        let peers = ["graphile-worker", "river", "apalis", "awa"].into_iter();
        let peers = peers.filter_map(|peer| Some((peer, self.count(load, peer)?, Vec::new())));
        let (mut own, mut peers) = (Vec::new(), Vec::from_iter(peers));
        for _ in 0..rounds() {
            own.push(self.ours(Setup::of(load), true).await);
            for (peer, count, figures) in &mut peers {
                figures.push(self.peer(load, peer, *count).await);
            }
        }
        let (ours, others) = (print("ours", &own), peers.iter().map(|it| print(it.0, &it.2)));
        let best = others.reduce(if self == Row::Start { f64::min } else { f64::max }).unwrap();
        verdict(ours / best, "the best peer", target, self != Row::Start);
    }

    /// Against ours with the same load, done the plain way.
    pub async fn against_plain(self, setup: Setup, is_postgres: bool, target: f64) {
        let (mut own, mut plain) = (Vec::new(), Vec::new());
        for _ in 0..rounds() {
            own.push(self.ours(setup, is_postgres).await);
            plain.push(self.ours(Setup::of(setup.load), is_postgres).await);
        }
        verdict(print("ours", &own) / print("plain", &plain), "plain", target, true);
    }
}
