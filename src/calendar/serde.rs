//! A calendar as its text, in any format.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::any::Calendar;

/// Writes the text that `Display` prints.
impl Serialize for Calendar {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Reads the text that `FromStr` takes, with its refusals.
impl<'de> Deserialize<'de> for Calendar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Calendar, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
