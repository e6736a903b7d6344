//! The syntax of iCalendar text (RFC 5545), as far as schedules and holidays need it.

mod component;
mod encoding;
mod lines;
mod property;
mod stamp;

pub(super) use component::{Component, Components};
pub(super) use encoding::decode;
pub(super) use property::Property;
pub(super) use stamp::Stamp;
