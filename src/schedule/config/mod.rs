//! Schedules and retry policies in configuration files. docs/config.md describes the format, which
//! is supported for good and has nothing to do with how jobs are stored.
//!
//! `value` takes in whatever a format has, `table` hands that out field by field, and the others
//! give it meaning. Derived code would not do: in JSON its errors do not name the field, and it
//! knows one spelling of each name.

mod policies;
mod table;
mod times;
mod value;
mod when;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/config.md")]
struct ConfigManual;
