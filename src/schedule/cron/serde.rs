//! Cron schedules in configuration files.

use std::fmt;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, MapAccess, Visitor, value::MapAccessDeserializer},
};

use super::{Cron, DEFAULT_ZONE};

/// Writes the text that `Display` prints.
impl Serialize for Cron {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Reads the text that `FromStr` takes, or a map of `pattern` and an optional `zone`, with the
/// refusals of [`Cron::new`].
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
}

struct TextOrMap;

impl<'de> Visitor<'de> for TextOrMap {
    type Value = Cron;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a cron pattern, or a map of `pattern` and `zone`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Cron, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Cron, A::Error> {
        let Parts { pattern, zone } = Parts::deserialize(MapAccessDeserializer::new(map))?;
        Cron::new(&pattern, zone.as_deref().unwrap_or(DEFAULT_ZONE)).map_err(de::Error::custom)
    }
}
