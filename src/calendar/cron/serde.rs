//! Cron schedules in configuration files.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::{Cron, Dialect};
use crate::calendar::zone::UTC;

/// Writes the text that `Display` prints.
impl Serialize for Cron {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Reads the text that `FromStr` takes, or a map of `pattern` and an optional `zone` and
/// `dialect`, with the refusals of [`Cron::new`].
impl<'de> Deserialize<'de> for Cron {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Cron, D::Error> {
        // Compact formats often cannot say what comes next, and hold only what `serialize` wrote.
        if deserializer.is_human_readable() {
            deserializer.deserialize_any(TextOrMap)
        } else {
            deserializer.deserialize_str(TextOrMap)
        }
    }
}

// Without `deny_unknown_fields`, a misspelt `zone` would mean UTC.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Parts {
    pattern: String,
    zone: Option<String>,
    dialect: Option<Dialect>,
}

struct TextOrMap;

impl<'de> Visitor<'de> for TextOrMap {
    type Value = Cron;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a cron pattern, or a map of `pattern`, `zone` and `dialect`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Cron, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Cron, A::Error> {
        let Parts { pattern, zone, dialect } = Parts::deserialize(MapAccessDeserializer::new(map))?;
        Cron::read(&pattern, zone.as_deref().unwrap_or(UTC), dialect).map_err(de::Error::custom)
    }
}

/// Writes the name in lower case.
impl Serialize for Dialect {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Reads the name in any letter case.
impl<'de> Deserialize<'de> for Dialect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Dialect, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
