//! What needs a person. The dashboard, the command line and the metrics all read it from here.

mod checks;
mod concern;
mod failures;
mod report;

pub use concern::{Concern, ConcernKind, Severity};
pub use failures::FailureGroup;
pub use report::Health;
