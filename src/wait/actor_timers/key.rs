//! The key of one of an actor's own timers.

use std::hash::{Hash, Hasher};

use crate::id::{Key, KeyType, TimerKey};

/// A key, which unlike a `Key` needs no allocation if it is a literal.
#[derive(Debug, Clone)]
pub(super) enum OwnKey {
    Literal(&'static str),
    Other(Key),
}

impl OwnKey {
    pub(super) fn new(key: impl TimerKey) -> Self {
        match (&key as &dyn std::any::Any).downcast_ref::<&str>() {
            Some(text) => OwnKey::Literal(text),
            None => OwnKey::Other(Key::new(key)),
        }
    }

    pub(super) fn key_type(&self) -> KeyType {
        match self {
            OwnKey::Literal(_) => KeyType::of::<String>(),
            OwnKey::Other(key) => key.key_type(),
        }
    }

    fn text(&self) -> Option<&str> {
        match self {
            OwnKey::Literal(text) => Some(text),
            OwnKey::Other(key) => key.get::<String>().map(String::as_str),
        }
    }
}

impl PartialEq for OwnKey {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (OwnKey::Literal(text), OwnKey::Literal(other)) => {
                std::ptr::eq(*text, *other) || text == other
            }
            (OwnKey::Other(key), OwnKey::Other(other)) => key == other,
            _ => self.text() == other.text(),
        }
    }
}

impl Eq for OwnKey {}

impl Hash for OwnKey {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match (self.text(), self) {
            (None, OwnKey::Other(key)) => key.hash(state),
            (text, _) => text.hash(state),
        }
    }
}
