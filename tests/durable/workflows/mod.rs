//! Workflows on either store, on the manual clock. `orders` runs them in real processes.

mod branches;
mod children;
mod deploys;
mod interruptions;
mod limits;
mod operating;
mod signals;
mod sleeps;
mod steps;

use actix_chime::durable::{JobName, Jobs, Signal, SignalName, StoreError};

const FLOW: JobName<u32, String> = JobName::new("flow").with_output();
const PING: SignalName<u32> = SignalName::new("ping");

fn ping(value: u32) -> Signal {
    Signal::new(FLOW, "a", PING, &value).unwrap()
}

async fn result(jobs: &Jobs) -> String {
    jobs.result(FLOW, "a").await.unwrap_or_else(|error| format!("{error:?}"))
}

/// Such as `charge Finished`.
async fn steps(jobs: &Jobs) -> Result<Vec<String>, StoreError> {
    let steps = jobs.steps(FLOW, "a").await?;
    Ok(steps.iter().map(|step| format!("{} {:?}", step.name(), step.state())).collect())
}
