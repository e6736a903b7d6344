//! Messages from the application's transactions: what they mean, and whom they hold up.

mod meaning;
mod open_transactions;
mod refusals;
mod same_rows;
