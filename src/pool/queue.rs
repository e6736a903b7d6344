//! The jobs that wait: for a worker, or for their next attempt.
//!
//! The three kinds share one order, and are kept apart for what each needs: a post is never taken
//! out of turn, and the jobs of timers can be cancelled by timer, or all at once.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::{
    job::{Job, QueuePlace},
    timers::PoolTimer,
};
use crate::id::TimerId;

type Retrying<T, V> = BTreeMap<QueuePlace, (Job<T, V>, PoolTimer)>;

pub(super) struct Queue<T, V> {
    /// By priority, each in ticket order. An emptied line is kept for its buffer.
    posts: BTreeMap<i8, VecDeque<Job<T, V>>>,
    post_count: usize,
    retrying_posts: Retrying<T, V>,
    pub(super) fires: TimerJobs<T, V>,
    pub(super) owned: BTreeMap<QueuePlace, Job<T, V>>,
    tickets: i64,
}

pub(super) struct TimerJobs<T, V> {
    pub(super) ready: BTreeMap<QueuePlace, Job<T, V>>,
    retrying: Retrying<T, V>,
    by_timer: BTreeSet<(TimerId, QueuePlace)>,
}

impl<T, V> TimerJobs<T, V> {
    pub(super) fn new() -> Self {
        TimerJobs { ready: BTreeMap::new(), retrying: BTreeMap::new(), by_timer: BTreeSet::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.by_timer.len()
    }

    fn take(&mut self, (id, place): (TimerId, QueuePlace)) -> Option<Job<T, V>> {
        self.by_timer.remove(&(id, place));
        self.ready.remove(&place).or_else(|| Some(self.retrying.remove(&place)?.0))
    }

    /// Takes any one of them.
    pub(super) fn take_one(&mut self) -> Option<Job<T, V>> {
        self.take(*self.by_timer.first()?)
    }

    pub(super) fn take_one_of(&mut self, timer: TimerId) -> Option<Job<T, V>> {
        let first = (timer, QueuePlace { priority: i8::MIN, ticket: 0 });
        self.take(*self.by_timer.range(first..).next().filter(|(id, _)| *id == timer)?)
    }
}

impl<T, V> Queue<T, V> {
    pub(super) fn new() -> Self {
        let (posts, retrying_posts, owned) = Default::default();
        Queue { posts, post_count: 0, retrying_posts, fires: TimerJobs::new(), owned, tickets: 0 }
    }

    /// How many wait for a worker.
    pub(super) fn ready(&self) -> usize {
        self.post_count + self.fires.ready.len() + self.owned.len()
    }

    pub(super) fn len(&self) -> usize {
        self.post_count + self.retrying_posts.len() + self.fires.len() + self.owned.len()
    }

    pub(super) fn next_ticket(&mut self) -> i64 {
        self.tickets += 1;
        self.tickets
    }

    /// Puts a job of a timer or a post last in its priority.
    #[inline(always)]
    pub(super) fn push(&mut self, mut job: Job<T, V>) {
        job.place.ticket = self.next_ticket();
        if job.from_timer {
            self.fires.by_timer.insert((job.id, job.place));
            self.fires.ready.insert(job.place, job);
        } else {
            self.post_count += 1;
            self.posts.entry(job.place.priority).or_default().push_back(job);
        }
    }

    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<Job<T, V>> {
        let line = self.posts.values_mut().find(|line| !line.is_empty());
        let post = line.as_ref().map(|line| line[0].place);
        if !self.fires.ready.is_empty() || !self.owned.is_empty() {
            let fire = self.fires.ready.first_key_value().map(|(&place, job)| (job.id, place));
            let owned = self.owned.first_key_value().map(|(&place, _)| place);
            let first = [post, fire.map(|it| it.1), owned].into_iter().flatten().min();
            if first != post {
                return if first == owned {
                    self.owned.remove(&owned?)
                } else {
                    self.fires.take(fire?)
                };
            }
        }
        let job = line?.pop_front();
        self.post_count -= 1;
        job
    }

    /// Keeps a job until `take_retry` is called with the place that `timer` is given.
    pub(super) fn hold(&mut self, mut job: Job<T, V>, timer: impl FnOnce(QueuePlace) -> PoolTimer) {
        job.place.ticket = self.next_ticket();
        let (place, timer) = (job.place, timer(job.place));
        self.fires.by_timer.extend(job.from_timer.then_some((job.id, place)));
        let retrying =
            if job.from_timer { &mut self.fires.retrying } else { &mut self.retrying_posts };
        retrying.insert(place, (job, timer));
    }

    pub(super) fn take_retry(&mut self, place: QueuePlace) -> Option<Job<T, V>> {
        match self.fires.retrying.get(&place) {
            Some((job, _)) => self.fires.take((job.id, place)),
            None => Some(self.retrying_posts.remove(&place)?.0),
        }
    }

    pub(super) fn take_retries(&mut self) -> Vec<Job<T, V>> {
        let places =
            Vec::from_iter(self.retrying_posts.keys().chain(self.fires.retrying.keys()).copied());
        places.into_iter().filter_map(|place| self.take_retry(place)).collect()
    }
}
