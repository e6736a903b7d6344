//! Topics, and the scopes that keys belong to.

use std::{
    fmt,
    hash::{Hash, Hasher},
    marker::PhantomData,
    sync::Arc,
};

use actix::{Actor, Addr, Message, Recipient};

use crate::{engine::KeySpace, id::Name};

/// A name and a payload type. Each subscriber gets every fire of its timers.
///
/// A topic needs no registering: two values with one name are one topic. While it is in use, its
/// name with another payload type is refused. Until its first subscriber comes, it keeps its fires.
///
/// ```
/// # use actix_chime::Topic;
/// const IDLE: Topic<u64> = Topic::new("idle");
/// assert_eq!(IDLE.name(), "idle");
/// assert_eq!(IDLE, Topic::named(String::from("idle")));
/// ```
pub struct Topic<T> {
    pub(crate) name: Name,
    payload: PhantomData<fn(T) -> T>,
}

impl<T> Topic<T> {
    /// The topic with this name.
    pub const fn new(name: &'static str) -> Self {
        Topic { name: Name::Literal(name), payload: PhantomData }
    }

    /// The topic with a name that is made at run time. Keep it or clone it, which saves a look-up
    /// for each message.
    pub fn named(name: impl Into<Arc<str>>) -> Self {
        Topic { name: Name::Shared(name.into()), payload: PhantomData }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl<T> Clone for Topic<T> {
    fn clone(&self) -> Self {
        Topic { name: self.name.clone(), payload: PhantomData }
    }
}

impl<T> PartialEq for Topic<T> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl<T> Eq for Topic<T> {}

impl<T> Hash for Topic<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl<T> fmt::Debug for Topic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.name).finish()
    }
}

/// What a key is unique within: a [`Topic`], or the `Addr` or `Recipient` of a direct timer.
pub trait KeyScope: sealed::HasScope {}

pub(super) mod sealed {
    #[derive(Debug)]
    pub struct Within(pub(in crate::actor) super::KeySpace);

    pub trait HasScope {
        fn scope(&self) -> Within;
    }
}

impl<S: sealed::HasScope> KeyScope for S {}

impl<T> sealed::HasScope for Topic<T> {
    fn scope(&self) -> sealed::Within {
        sealed::Within(KeySpace::Topic(self.name.clone()))
    }
}

impl<A: Actor> sealed::HasScope for Addr<A> {
    fn scope(&self) -> sealed::Within {
        sealed::Within(KeySpace::Receiver(identity(self)))
    }
}

impl<M: Message<Result: Send> + Send> sealed::HasScope for Recipient<M> {
    fn scope(&self) -> sealed::Within {
        sealed::Within(KeySpace::Receiver(identity(self)))
    }
}

/// The address of an actor's mailbox, which is what `Addr` and `Recipient` both hash. It is not
/// reused while any handle to the actor exists, weak ones included.
pub(super) fn identity(handle: &impl Hash) -> usize {
    struct First(Option<usize>);

    impl Hasher for First {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = self.0.or(bytes.try_into().ok().map(usize::from_ne_bytes));
        }

        fn finish(&self) -> u64 {
            self.0.unwrap_or(0) as u64
        }
    }

    let mut hasher = First(None);
    handle.hash(&mut hasher);
    hasher.finish() as usize
}
