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
