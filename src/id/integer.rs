//! Integer keys, which are one key whatever their width.

use std::any::{Any, TypeId};

/// An integer's value: whether it is negative, and its bits in two's complement.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Integer {
    pub(super) is_negative: bool,
    pub(super) bits: u128,
}

macro_rules! integers {
    ($($integer:ty),*) => {
        impl Integer {
            /// `None` unless it is of a primitive integer type.
            #[inline(always)]
            pub(super) fn of(value: &dyn Any) -> Option<Integer> {
                $(if let Some(&value) = value.downcast_ref::<$integer>() {
                    let is_negative = u128::try_from(value).is_err();
                    return Some(Integer { is_negative, bits: value as u128 });
                })*
                None
            }

            /// Whether `K` is a primitive integer type that can hold it.
            #[inline]
            fn fits<K: 'static>(self) -> bool {
                $(TypeId::of::<K>() == TypeId::of::<$integer>() && match self.is_negative {
                    true => <$integer>::try_from(self.bits as i128).is_ok(),
                    false => <$integer>::try_from(self.bits).is_ok(),
                })||*
            }
        }
    };
}

integers!(u64, i64, usize, isize, u32, i32, u16, i16, u8, i8, u128, i128);

impl Integer {
    /// An integer as a `K`, if that can hold its value and is no wider than its own type.
    #[inline]
    pub(super) fn narrow<K: 'static>(value: &dyn Any) -> Option<&K> {
        let spare = size_of_val(value).checked_sub(size_of::<K>())?;
        let offset = if cfg!(target_endian = "big") { spare } else { 0 };
        // SAFETY: both are primitive integers, and a `K` is no larger. Their sizes are powers of
        // two, so the low bytes of `value` are aligned for a `K`, and any bits are a valid one.
        let low = || unsafe { &*std::ptr::from_ref(value).byte_add(offset).cast::<K>() };
        Integer::of(value)?.fits::<K>().then(low)
    }
}
