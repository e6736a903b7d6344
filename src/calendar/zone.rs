//! Finding a time zone by its name, and reading its clocks.

use std::sync::Arc;

use jiff::tz::{self, AmbiguousOffset, TimeZone, TimeZoneDatabase};
use windows_timezones::WindowsTimezone;

use super::{
    civil::{datetime_of, timestamp},
    english::quote,
};

pub(crate) const UTC: &str = "UTC";

#[derive(Debug, Clone)]
pub(crate) struct Zone {
    /// The canonical IANA name, or the `TZID` of a zone with a definition.
    pub(crate) name: String,
    pub(crate) rules: TimeZone,
    /// The `VTIMEZONE` of a zone that a calendar file defines.
    pub(super) definition: Option<Arc<str>>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(crate) enum UnknownZone {
    #[error("unknown time zone {0}: expected an IANA name such as Europe/Berlin")]
    Name(String),
    #[error(
        "time zone {0} cannot be found: no time zone database is installed; install tzdata, or \
         turn on the feature `tzdb-bundled`"
    )]
    NoDatabase(String),
}

impl Zone {
    pub(super) fn utc() -> Zone {
        Zone { name: UTC.into(), rules: TimeZone::UTC, definition: None }
    }

    pub(crate) fn named(name: &str) -> Result<Zone, UnknownZone> {
        Zone::named_in(tz::db(), name)
    }

    /// Also takes what calendar programs write: a Windows name, or an IANA name behind the maker's
    /// own path, as in `/mozilla.org/20050126_1/Europe/Berlin`.
    pub(super) fn of_tzid(id: &str) -> Result<Zone, UnknownZone> {
        if id.eq_ignore_ascii_case("tzone://Microsoft/Utc") {
            return Ok(Zone::utc());
        }
        if let Ok(windows) = id.parse::<WindowsTimezone>() {
            return Zone::named(windows.tzdb_id());
        }
        // An IANA name has up to three parts.
        let slashes = id.rmatch_indices('/').take(if id.starts_with('/') { 3 } else { 0 });
        let longest = slashes.filter_map(|(at, _)| Zone::named(&id[at + 1..]).ok()).last();
        longest.map_or_else(|| Zone::named(id), Ok)
    }

    fn named_in(database: &TimeZoneDatabase, name: &str) -> Result<Zone, UnknownZone> {
        /// Files that lie among the zones but name no place. The first two differ between machines.
        const NOT_ZONES: [&str; 3] = ["localtime", "posixrules", "Factory"];

        let name = name.trim_ascii();
        // Without a database jiff knows no name at all.
        if [UTC, "Etc/UTC", "GMT", "Etc/GMT"].iter().any(|utc| utc.eq_ignore_ascii_case(name)) {
            return Ok(Zone::utc());
        }
        if let Ok(rules) = database.get(name)
            && let Some(spelling) = rules.iana_name()
            && !NOT_ZONES.contains(&spelling)
        {
            // An old database may know a zone only by what is now an alias.
            let primary = rules.primary_iana_name().and_then(|name| database.get(name).ok());
            let name = primary.as_ref().and_then(TimeZone::iana_name).unwrap_or(spelling).into();
            return Ok(Zone { name, rules: primary.unwrap_or(rules), definition: None });
        }
        Err(match database.is_definitively_empty() {
            true => UnknownZone::NoDatabase(quote(name)),
            false => UnknownZone::Name(quote(name)),
        })
    }

    pub(super) fn offset_at(&self, instant: i64) -> i64 {
        self.rules.to_offset(timestamp(instant)).seconds().into()
    }

    pub(super) fn local_at(&self, instant: i64) -> i64 {
        instant + self.offset_at(instant)
    }

    /// Reads a local time that is skipped or repeated with the offset from before the change, as
    /// RFC 5545 does in section 3.3.5.
    pub(super) fn instant_of(&self, local: i64) -> i64 {
        let (AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { before: offset, .. }) =
            self.rules.to_ambiguous_timestamp(datetime_of(local)).offset();
        local - i64::from(offset.seconds())
    }

    /// The last change at or before `instant`.
    pub(super) fn last_change(&self, instant: i64) -> Option<i64> {
        Some(self.rules.preceding(timestamp(instant + 1)).next()?.timestamp().as_second())
    }

    /// The first change after `instant`.
    pub(super) fn next_change(&self, instant: i64) -> Option<i64> {
        Some(self.rules.following(timestamp(instant)).next()?.timestamp().as_second())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utc_needs_no_database() {
        let none = TimeZoneDatabase::none();
        for name in ["UTC", " utc\n", "Etc/UTC", "GMT"] {
            assert_eq!(Zone::named_in(&none, name).unwrap().name, "UTC");
        }
        let refusal = Zone::named_in(&none, "Europe/Berlin").unwrap_err().to_string();
        assert!(refusal.contains("install tzdata"), "{refusal}");
    }

    #[cfg(feature = "tzdb-bundled")]
    #[test]
    fn the_feature_compiles_the_zones_in() {
        let zone = Zone::named_in(&TimeZoneDatabase::bundled(), "europe/berlin").unwrap();
        assert_eq!((&*zone.name, zone.offset_at(0)), ("Europe/Berlin", 3600));
    }
}
