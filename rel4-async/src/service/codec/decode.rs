//! From a peer's bytes and handles to a value.

use super::{EXPANSION, MAX_DEPTH, TOO_DEEP, TOO_DEEP_FOR_STACK, TOO_MANY_ITEMS};
use crate::base::copy::append;
use crate::base::{context, thread};
use crate::service::handle::{self, Handles, MARKER};
use crate::{Error, Result};
use alloc::vec::Vec;
use core::any::TypeId;
use core::mem::{self, ManuallyDrop};
use postcard::de_flavors::Slice;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IntoDeserializer, Visitor};

type Step<T> = postcard::Result<T>;

/// Up to this depth nothing is measured, which keeps flat arguments fast. Only a list, a map or a
/// recursive type can be much larger than its type shows, and those are measured.
const SHALLOW: usize = 3;

pub struct Decoded<'de, T> {
    pub value: T,
    /// The bytes after it.
    pub rest: &'de [u8],
    /// The memory that it takes on the heap, beside the bytes of its strings.
    pub item_bytes: usize,
}

#[inline(always)]
pub fn decode<'de, T: Deserialize<'de>>(
    bytes: &'de [u8],
    max_bytes: usize,
    handles: Option<&mut Handles>,
) -> Result<Decoded<'de, T>> {
    let (room, heap_before) = (EXPANSION * max_bytes, heap_bytes());
    let mut decoder = Decoder {
        inner: postcard::Deserializer::from_bytes(bytes),
        length: bytes.len(),
        depth: 0,
        last_frame: 0,
        largest_frame: 0,
        room,
        heap_limit: heap_before + (room + bytes.len()) as i64,
        handles,
        failure: &Error::Encoding,
    };
    let value = T::deserialize(&mut decoder).map_err(|_| *decoder.failure)?;
    // In this form the compiler sees that it is 0 for a value that allocates nothing.
    let allocated = usize::try_from(heap_bytes() - heap_before).unwrap_or(0);
    let measured = allocated.saturating_sub(bytes.len()).min(room);
    Ok(Decoded {
        value,
        item_bytes: measured.max(room - decoder.room),
        rest: decoder.inner.finalize().unwrap_or_default(),
    })
}

/// What this thread has allocated. It stays 0 on the host.
#[inline(always)]
fn heap_bytes() -> i64 {
    context().heap_bytes.get()
}

struct Decoder<'a, 'de> {
    inner: postcard::Deserializer<'de, Slice<'de>>,
    length: usize,
    depth: usize,
    /// Where the stack was at the last check, and the most that it has grown between two.
    last_frame: usize,
    largest_frame: usize,
    /// The memory that the items of further lists and maps may take.
    room: usize,
    /// The most that [`heap_bytes`] may reach. No type shows what a box or a map's nodes take.
    heap_limit: i64,
    handles: Option<&'a mut Handles>,
    /// What postcard's error stands for.
    failure: &'static Error,
}

impl<'de> Decoder<'_, 'de> {
    #[cold]
    fn fail(&mut self, error: &'static Error) -> postcard::Error {
        self.failure = error;
        postcard::Error::SerdeDeCustom
    }

    #[inline(always)]
    fn read<T: Deserialize<'de>>(&mut self) -> Step<T> {
        T::deserialize(&mut self.inner)
    }

    /// postcard's own is a call, for which the whole decoder has to be in memory. That costs more than
    /// the rest of decoding a few numbers.
    #[inline(always)]
    fn read_varint(&mut self, bits: u32) -> Step<u64> {
        // Most numbers are short, and the loop costs twice as much for each byte.
        let first = u64::from(self.read::<u8>()?);
        if first < 0x80 {
            return Ok(first);
        }
        let second = u64::from(self.read::<u8>()?);
        if second < 0x80 {
            return Ok(first & 0x7f | second << 7);
        }
        let (mut value, mut shift) = (first & 0x7f | (second & 0x7f) << 7, 14);
        loop {
            let byte = u64::from(self.read::<u8>()?);
            if shift + 7 > bits && byte >> (bits - shift) != 0 {
                return Err(postcard::Error::DeserializeBadVarint);
            }
            value |= (byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
            shift += 7;
        }
    }

    #[inline(always)]
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Step<T>) -> Step<T> {
        if self.depth >= SHALLOW {
            self.check_level(size_of::<T>())?;
        }
        self.depth += 1;
        let value = read(self);
        self.depth -= 1;
        value
    }

    /// Whether there is room for one more level, whose value has this size.
    #[inline(never)]
    fn check_level(&mut self, value_bytes: usize) -> Step<()> {
        if self.depth == MAX_DEPTH {
            return Err(self.fail(&TOO_DEEP));
        }
        let (stack, here) = (&thread::current().stack, 0u8);
        let here = (&raw const here).addr();
        let frame = mem::replace(&mut self.last_frame, here).saturating_sub(here);
        self.largest_frame = self.largest_frame.max(frame);
        // The eighth is for a level that is larger than all before it, and for the heap's own calls.
        let needed = self.largest_frame.max(3 * value_bytes) + stack.len() / 8;
        if stack.contains(&here) && here - stack.start < needed {
            return Err(self.fail(&TOO_DEEP_FOR_STACK));
        }
        self.check_heap()
    }

    #[inline(always)]
    fn check_heap(&mut self) -> Step<()> {
        if heap_bytes() > self.heap_limit {
            return Err(self.fail(&TOO_MANY_ITEMS));
        }
        Ok(())
    }

    /// Counts the memory of `count` items. One of no size still takes time, and counts as `EXPANSION`.
    #[inline]
    fn reserve<T>(&mut self, count: usize) -> Step<()> {
        let size = if size_of::<T>() == 0 {
            EXPANSION
        } else {
            size_of::<T>()
        };
        match self.room.checked_sub(count.saturating_mul(size)) {
            Some(room) => self.room = room,
            None => return Err(self.fail(&TOO_MANY_ITEMS)),
        }
        Ok(())
    }

    /// Reads a `Vec<u8>` with one copy, if that is what `V` would build byte by byte.
    #[allow(unsafe_code)]
    #[inline(always)]
    fn read_bytes<V: Visitor<'de>>(&mut self) -> Option<Step<V::Value>> {
        let mut probe = None;
        _ = Vec::<u8>::deserialize(VisitorProbe(&mut probe));
        if probe != Some(typeid::of::<V>()) || typeid::of::<V::Value>() != typeid::of::<Vec<u8>>() {
            return None;
        }
        Some(self.read::<&[u8]>().map(|bytes| {
            let mut vector = ManuallyDrop::new(Vec::new());
            append(&mut vector, bytes);
            // SAFETY: the value's type is `Vec<u8>`, as just checked, and the original is not dropped.
            unsafe { mem::transmute_copy::<Vec<u8>, V::Value>(&vector) }
        }))
    }
}

/// Notes the type of the visitor that it is given, which serde does not export.
struct VisitorProbe<'a>(&'a mut Option<TypeId>);

impl<'de> Deserializer<'de> for VisitorProbe<'_> {
    type Error = postcard::Error;

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Step<V::Value> {
        *self.0 = Some(typeid::of::<V>());
        Err(postcard::Error::WontImplement)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct enum identifier ignored_any
    }
}

macro_rules! leave_to_postcard {
    ($($method:ident)*) => {$(
        #[inline(always)]
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
            self.inner.$method(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Decoder<'_, 'de> {
    type Error = postcard::Error;

    leave_to_postcard! {
        deserialize_any deserialize_identifier deserialize_ignored_any deserialize_unit deserialize_bool
        deserialize_char deserialize_str deserialize_string deserialize_bytes deserialize_byte_buf
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128
        deserialize_u8 deserialize_u16 deserialize_u128
        deserialize_f32 deserialize_f64
    }

    #[inline(always)]
    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
        visitor.visit_u32(self.read_varint(u32::BITS)? as u32)
    }

    #[inline(always)]
    fn deserialize_u64<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
        visitor.visit_u64(self.read_varint(u64::BITS)?)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
        match self.read()? {
            false => visitor.visit_none(),
            true => self.nested(|decoder| visitor.visit_some(decoder)),
        }
    }

    #[inline]
    fn deserialize_unit_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Step<V::Value> {
        if name == MARKER {
            handle::put_incoming(
                self.handles
                    .as_mut()
                    .and_then(|handles| handles.pop_front()),
            );
        }
        visitor.visit_unit()
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Step<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
        if let Some(bytes) = self.read_bytes::<V>() {
            return bytes;
        }
        let left = self.read()?;
        self.nested(|decoder| {
            visitor.visit_seq(Items {
                decoder,
                left,
                uncounted: left,
                is_tuple: false,
            })
        })
    }

    #[inline]
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Step<V::Value> {
        let left = self.read()?;
        self.nested(|decoder| {
            visitor.visit_map(Items {
                decoder,
                left,
                uncounted: left,
                is_tuple: false,
            })
        })
    }

    #[inline(always)]
    fn deserialize_tuple<V: Visitor<'de>>(self, left: usize, visitor: V) -> Step<V::Value> {
        self.nested(|decoder| {
            visitor.visit_seq(Items {
                decoder,
                left,
                uncounted: 0,
                is_tuple: true,
            })
        })
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        length: usize,
        visitor: V,
    ) -> Step<V::Value> {
        self.deserialize_tuple(length, visitor)
    }

    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Step<V::Value> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Step<V::Value> {
        visitor.visit_enum(self)
    }
}

/// The rest of a list, a map or a tuple.
struct Items<'b, 'a, 'de> {
    decoder: &'b mut Decoder<'a, 'de>,
    left: usize,
    /// Only the first item shows the type, and so how much memory they all take.
    uncounted: usize,
    is_tuple: bool,
}

impl<'de> Items<'_, '_, 'de> {
    #[inline(always)]
    fn next<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Step<Option<T::Value>> {
        if self.left == 0 {
            return Ok(None);
        }
        self.left -= 1;
        if self.uncounted != 0 {
            self.decoder
                .reserve::<T::Value>(mem::take(&mut self.uncounted))?;
        }
        if !self.is_tuple {
            self.decoder.check_heap()?;
        }
        seed.deserialize(&mut *self.decoder).map(Some)
    }

    /// A list is allocated by this, before its first item is counted.
    #[inline]
    fn hint(&self) -> Option<usize> {
        Some(self.left).filter(|&left| left <= self.decoder.length)
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, '_, 'de> {
    type Error = postcard::Error;

    #[inline(always)]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Step<Option<T::Value>> {
        self.next(seed)
    }

    #[inline]
    fn size_hint(&self) -> Option<usize> {
        self.hint()
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, '_, 'de> {
    type Error = postcard::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Step<Option<K::Value>> {
        self.next(seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Step<V::Value> {
        self.decoder
            .reserve::<V::Value>((size_of::<V::Value>() != 0).into())?;
        seed.deserialize(&mut *self.decoder)
    }

    fn size_hint(&self) -> Option<usize> {
        self.hint()
    }
}

impl<'de> de::EnumAccess<'de> for &mut Decoder<'_, 'de> {
    type Error = postcard::Error;
    type Variant = Self;

    #[inline]
    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Step<(V::Value, Self)> {
        let index = self.read_varint(u32::BITS)? as u32;
        Ok((seed.deserialize(index.into_deserializer())?, self))
    }
}

impl<'de> de::VariantAccess<'de> for &mut Decoder<'_, 'de> {
    type Error = postcard::Error;

    #[inline]
    fn unit_variant(self) -> Step<()> {
        Ok(())
    }

    #[inline]
    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Step<T::Value> {
        self.nested(|decoder| seed.deserialize(decoder))
    }

    #[inline]
    fn tuple_variant<V: Visitor<'de>>(self, length: usize, visitor: V) -> Step<V::Value> {
        self.deserialize_tuple(length, visitor)
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Step<V::Value> {
        self.deserialize_tuple(fields.len(), visitor)
    }
}
