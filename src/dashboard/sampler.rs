//! The thread that gathers what is too slow for a page, or must be gathered while nobody looks.

use std::{io, pin::pin, sync::Arc, thread, time::Duration};

use futures::future::select;
use tokio::sync::oneshot;

use super::{
    state::DashboardState,
    trend::{STEP, Sample, step_of},
};
use crate::{actor::GetStats, observe::TopicStats};

/// It runs until the sender is dropped. It has its own runtime, so that it shares none with the
/// timers.
pub(super) fn start(state: Arc<DashboardState>) -> io::Result<oneshot::Sender<()>> {
    let (sender, dropped) = oneshot::channel();
    let (failed, started) = std::sync::mpsc::channel();
    thread::Builder::new().name("chime-dashboard".into()).spawn(move || {
        let runtime = match tokio::runtime::Builder::new_current_thread().enable_time().build() {
            Ok(runtime) => runtime,
            Err(error) => return drop(failed.send(error)),
        };
        drop(failed);
        let work = sample_process(&state);
        #[cfg(any(feature = "sqlite", feature = "postgres"))]
        let work = futures::future::join(work, async {
            let Some(store) = &state.store else { return };
            store.run(&state.timers).await;
        });
        runtime.block_on(select(pin!(work), dropped));
    })?;
    started.recv().map_or(Ok(sender), Err)
}

async fn sample_process(state: &DashboardState) {
    let mut before: Option<(TopicStats, u64)> = None;
    while let Ok(stats) = state.timers.send(GetStats).await {
        let (total, now) = (stats.total(), state.timers.wall_time());
        let pools = Vec::from_iter(state.pools.iter().map(|(_, read)| read()));
        let failed = total.undeliverable() + pools.iter().map(|it| it.failed()).sum::<u64>();
        if let Some((earlier, failed_earlier)) = before.replace((total.clone(), failed)) {
            let lateness =
                total.lateness().zip(earlier.lateness()).map(|(now, then)| now.since(then));
            let sample = Sample {
                done: total.fired().saturating_sub(earlier.fired()) as f64,
                failed: failed.saturating_sub(failed_earlier) as f64,
                backlog: Some(total.ready() + pools.iter().map(|it| it.queued()).sum::<u64>()),
                lateness: lateness.filter(|it| it.count() > 0).map(|it| it.percentile(99.0)),
            };
            state.trend.lock().step(step_of(now) - 1).add(&sample);
        }
        // Just after each step ends.
        let past = now.as_millisecond().rem_euclid(STEP * 1000);
        tokio::time::sleep(Duration::from_millis((STEP * 1000 - past + 10) as u64)).await;
    }
}
