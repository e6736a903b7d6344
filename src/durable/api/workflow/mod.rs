//! Workflows: the futures of steps, waits and children, and dropping a handler that only waits.
//!
//! What a step is to do is decided in `journal/`. The files here commit, wait and run users' code.

mod children;
mod driver;
mod entered;
mod step;
mod until;
mod wait;
mod working;

pub use children::{Child, Children, StartFuture};
pub(super) use driver::drive;
pub use step::{Step, StepFuture};
pub use until::Until;
pub use wait::{Wait, WaitFuture};
