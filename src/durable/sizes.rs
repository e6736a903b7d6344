//! The sizes past which a job is refused.

/// The most bytes in a job's name.
pub const MAX_NAME: usize = 128;

/// The most bytes in a group's name.
pub const MAX_GROUP: usize = 256;

/// The most bytes in a checkpoint's JSON: 64 KiB.
pub const MAX_CHECKPOINT: usize = 64 * 1024;

/// The most bytes in a key.
pub const MAX_KEY: usize = 512;

/// The most bytes in a payload's JSON: 256 KiB.
pub const MAX_PAYLOAD: usize = 256 * 1024;

/// The most bytes in the JSON of a job's result, or of a step's: 256 KiB.
pub const MAX_RESULT: usize = 256 * 1024;

/// The most steps in one run of a workflow. Each sleep, wait and start of children is a step.
pub const MAX_STEPS: usize = 25_000;

/// The most children that one step starts.
pub const MAX_CHILDREN: usize = 10_000;

/// The most signals that a job has been sent and has not received.
pub const MAX_SIGNALS: usize = 1000;

/// The most bytes that the steps of one run hold.
pub(crate) const MAX_STEP_BYTES: usize = 64 << 20;

/// The most bytes in the payloads of one step's children, and in the signals and the children's results that
/// wait for one job.
pub(crate) const MAX_PENDING_BYTES: usize = 16 << 20;

/// The most steps of one run whose children have not all been awaited.
pub(crate) const MAX_OPEN_STARTS: usize = 1000;

/// The most children that those steps have. Cancelling their parent sends each a message, in one commit.
pub(crate) const MAX_OPEN_CHILDREN: usize = 50_000;
