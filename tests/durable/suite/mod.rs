//! What must hold on either store.

mod actions;
mod calendars;
mod calls;
mod clock_steps;
mod declared;
mod defaults;
mod draining;
mod edits;
mod failures;
mod fairness;
mod groups;
mod handlers;
mod history;
mod inherited_limits;
mod limits;
mod listings;
mod lookups;
mod moves;
mod names;
mod opening;
mod previews;
mod repeating;
mod replicas;
mod shared_pools;
mod stopping;
mod upkeep;
