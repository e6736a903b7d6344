//! What the scheduler does and when, on the manual clock.

mod batches;
mod calendar;
mod changes;
mod delivery;
mod drop_in;
mod inspection;
mod keys;
mod own_timers;
mod pool_edges;
mod pool_room;
mod pool_shutdown;
mod pool_simulation;
mod pools;
mod refusals;
mod rig;
mod snoozes;
mod streams;
mod timing;
mod waiting;
