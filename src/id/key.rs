//! Users' own names for timers.

use std::{
    any::Any,
    fmt,
    hash::{BuildHasher, Hash, Hasher},
    mem::ManuallyDrop,
    sync::LazyLock,
};

use smallbox::{SmallBox, smallbox, space::S1};

use super::{integer::Integer, key_types::KeyType};
use crate::panic::contain;

/// What can name a timer. Integers, strings, tuples and most newtypes qualify as they are.
///
/// Integers match at any width, and a `&'static str` matches a `String`. Other keys match only their
/// own type. Asking for a key of a type that its topic or actor has not used, where it has used
/// others, is an [`Error::KeyType`](crate::Error::KeyType). A key of up to 8 bytes needs no allocation.
pub trait TimerKey: Hash + Eq + Clone + fmt::Debug + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + fmt::Debug + Send + Sync + 'static> TimerKey for K {}

/// A [`TimerKey`] of any type, as events and listings show it. It can be used as a key again.
///
/// It prints and serializes as text: a `String` as it is, and any other key as `Debug` prints it.
pub struct Key {
    value: ManuallyDrop<SmallBox<dyn AnyKey, S1>>,
    /// Taken once, by the sender: the timer thread never runs users' `Hash`.
    hash: u32,
}

trait AnyKey: Any + fmt::Debug + Send + Sync {
    fn equals(&self, other: &dyn Any) -> bool;
    fn duplicate(&self) -> SmallBox<dyn AnyKey, S1>;
    fn key_type(&self) -> KeyType;
}

impl<K: TimerKey> AnyKey for K {
    fn equals(&self, other: &dyn Any) -> bool {
        match other.downcast_ref::<K>() {
            Some(other) => other == self,
            None => Integer::of(self).is_some_and(|value| Integer::of(other) == Some(value)),
        }
    }

    fn duplicate(&self) -> SmallBox<dyn AnyKey, S1> {
        smallbox!(self.clone())
    }

    fn key_type(&self) -> KeyType {
        if Integer::of(self).is_some() { KeyType::integer() } else { KeyType::of::<K>() }
    }
}

impl Key {
    #[inline]
    pub(crate) fn new<K: TimerKey>(key: K) -> Self {
        static HASHER: LazyLock<foldhash::quality::RandomState> = LazyLock::new(Default::default);
        let any: &dyn Any = &key;
        if let Some(key) = any.downcast_ref::<Key>() {
            return key.clone();
        }
        if let Some(text) = any.downcast_ref::<&'static str>() {
            return Key::new(String::from(*text));
        }
        let Some(integer) = Integer::of(any) else {
            return Key {
                hash: HASHER.hash_one(&key) as u32,
                value: ManuallyDrop::new(smallbox!(key)),
            };
        };
        // It is widened to 64 bits, so that `get` can lend it as any type up to that.
        let value: SmallBox<dyn AnyKey, S1> = match integer.bits {
            _ if size_of::<K>() > 8 => smallbox!(key),
            bits if integer.is_negative => smallbox!(bits as i64),
            bits => smallbox!(bits as u64),
        };
        Key { hash: HASHER.hash_one(integer.bits) as u32, value: ManuallyDrop::new(value) }
    }

    /// The key, if it is a `K`. Ask for a `String` to get a text key. An integer can be had as any
    /// integer type of up to 64 bits that holds its value, and as its own.
    pub fn get<K: TimerKey>(&self) -> Option<&K> {
        let value = &**self.value as &dyn Any;
        value.downcast_ref().or_else(|| Integer::narrow(value))
    }

    /// The hash of this key in the scope of one receiver.
    pub(crate) fn hash_for(&self, owner: u32) -> u32 {
        self.hash ^ owner.wrapping_mul(0x9e37_79b9)
    }

    pub(crate) fn key_type(&self) -> KeyType {
        AnyKey::key_type(&**self.value)
    }

    /// A copy, unless the key's `Clone` panics.
    pub(crate) fn try_clone(&self) -> Option<Key> {
        contain(|| self.clone()).ok()
    }
}

/// Keys are dropped in many places, some of them during a payload's panic, so this contains its own.
impl Drop for Key {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the only place that drops the value, and nothing uses it afterwards.
        let _ = contain(|| unsafe { ManuallyDrop::drop(&mut self.value) });
    }
}

impl Clone for Key {
    fn clone(&self) -> Self {
        Key { value: ManuallyDrop::new(AnyKey::duplicate(&**self.value)), hash: self.hash }
    }
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && AnyKey::equals(&**self.value, &**other.value as &dyn Any)
    }
}

impl Eq for Key {}

// Nothing ever pins the value inside.
impl Unpin for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u32(self.hash);
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        contain(|| fmt::Debug::fmt(&**self.value, f)).unwrap_or_else(|_| f.write_str("<panicked>"))
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.get::<String>() {
            Some(text) => f.pad(text),
            None => fmt::Debug::fmt(self, f),
        }
    }
}

#[cfg(feature = "serde")]
impl serde::Serialize for Key {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
