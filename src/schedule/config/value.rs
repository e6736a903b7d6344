//! A setting as it was written, in any format that says what kind each value is.

use std::{fmt, ops::RangeInclusive};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};

use crate::calendar::english::quote;

/// TOML hands over its own dates and times as a map with this key.
const TOML_TIME: &str = "$__toml_private_datetime";

/// What is wrong with a setting. It becomes the format's own error.
pub(super) type Mistake = String;

pub(super) enum Setting {
    Null,
    /// Also a number or a flag: formats disagree about which is which, and environment variables
    /// have only text.
    Text(String),
    List(Vec<Setting>),
    Table(Vec<(String, Setting)>),
}

impl Setting {
    pub(super) fn is_not(&self, expected: &str) -> Mistake {
        let found = match self {
            Setting::Null => "nothing".into(),
            Setting::Text(text) => quote(text.trim()),
            Setting::List(_) => "a list".into(),
            Setting::Table(_) => "a table".into(),
        };
        format!("expected {expected}, but found {found}")
    }

    pub(super) fn text(&self, expected: &str) -> Result<&str, Mistake> {
        self.untrimmed(expected).map(str::trim)
    }

    pub(super) fn untrimmed(&self, expected: &str) -> Result<&str, Mistake> {
        match self {
            Setting::Text(text) if !text.trim().is_empty() => Ok(text),
            _ => Err(self.is_not(expected)),
        }
    }

    pub(super) fn number<T>(&self, range: RangeInclusive<T>) -> Result<T, Mistake>
    where
        T: std::str::FromStr + PartialOrd + fmt::Display,
    {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        let number = self.text(&expected)?.parse().ok().filter(|it| range.contains(it));
        number.ok_or_else(|| self.is_not(&expected))
    }

    /// The meaning of one of some words.
    pub(super) fn word<T: Copy>(&self, words: &[(&str, T)], expected: &str) -> Result<T, Mistake> {
        let text = self.text(expected)?;
        let word = words.iter().find(|(word, _)| is_same_name(word, text));
        word.map(|&(_, meaning)| meaning).ok_or_else(|| self.is_not(expected))
    }

    pub(super) fn flag(&self) -> Result<bool, Mistake> {
        self.word(&[("true", true), ("false", false)], "`true` or `false`")
    }
}

/// `queue_one` is also `Queue One`, `queue-one` and `queueOne`.
pub(super) fn is_same_name(a: &str, b: &str) -> bool {
    let [a, b] = [a, b].map(|name| {
        let letters = name.chars().filter(|&c| !c.is_whitespace() && c != '_' && c != '-');
        letters.map(|c| c.to_ascii_lowercase())
    });
    a.eq(b)
}

/// Reads a setting and gives it meaning.
pub(super) fn read<'de, D: Deserializer<'de>, T>(
    deserializer: D,
    interpret: fn(Setting) -> Result<T, Mistake>,
) -> Result<T, D::Error> {
    deserializer.deserialize_any(Interpreter(interpret))
}

impl<'de> Deserialize<'de> for Setting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Setting, D::Error> {
        read(deserializer, Ok)
    }
}

/// It refuses while the format is still at the setting, so that the format can say where that is.
struct Interpreter<T>(fn(Setting) -> Result<T, Mistake>);

impl<T> Interpreter<T> {
    fn finish<E: de::Error>(self, setting: Setting) -> Result<T, E> {
        self.0(setting).map_err(E::custom)
    }
}

impl<'de, T> Visitor<'de> for Interpreter<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a number, a list or a table")
    }

    fn visit_unit<E: de::Error>(self) -> Result<T, E> {
        self.finish(Setting::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<T, E> {
        self.finish(Setting::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_any(self)
    }

    fn visit_bool<E: de::Error>(self, flag: bool) -> Result<T, E> {
        self.visit_str(&flag.to_string())
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
        self.visit_i128(number.into())
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_u128(number.into())
    }

    fn visit_i128<E: de::Error>(self, number: i128) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_u128<E: de::Error>(self, number: u128) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        self.finish(Setting::Text(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<T, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        self.finish(Setting::List(items.collect::<Result<_, _>>()?))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<T, A::Error> {
        let fields = std::iter::from_fn(|| map.next_entry().transpose());
        let mut fields: Vec<(String, Setting)> = fields.collect::<Result<_, _>>()?;
        match &fields[..] {
            [(key, _)] if key == TOML_TIME => self.finish(fields.remove(0).1),
            _ => self.finish(Setting::Table(fields)),
        }
    }
}
