//! Tests on the real clock: the edge to the kernel, and what only shows in a whole process.
//!
//! None has a tight time limit. They wait for a condition, and give up after a long while.

mod alarm;
#[cfg(target_os = "linux")]
mod drop_in;
mod floods;
mod gateway;
mod mailboxes;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod resources;
#[cfg(target_os = "linux")]
mod soak;
mod spans;
mod support;
mod waits;
#[cfg(target_os = "linux")]
mod web;
