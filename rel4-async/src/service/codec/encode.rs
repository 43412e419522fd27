//! From a value to bytes and handles.

use super::{EXPANSION, MAX_DEPTH, TOO_DEEP, TOO_MANY_ITEMS};
use crate::base::copy::append;
use crate::channel::Buffer;
use crate::protocol::handle::MAX_TRANSFER;
use crate::service::handle::{self, Handles, MARKER};
use crate::{Error, Result};
use alloc::vec::Vec;
use core::fmt::Display;
use postcard::ser_flavors::Flavor;
use serde::ser::{self, Serialize, Serializer};

type Step<T = ()> = postcard::Result<T>;

/// Writes `value` to `output`. Without `handles` it leaves the value's handles alone.
#[inline(always)]
pub fn encode<F: Flavor>(
    value: &impl Serialize,
    output: F,
    max_bytes: usize,
    handles: Option<&mut Handles>,
) -> Result<F::Output> {
    let mut encoder = Encoder {
        inner: postcard::Serializer { output },
        depth: 0,
        items_left: EXPANSION * max_bytes,
        handles,
        failure: None,
    };
    match value.serialize(&mut encoder) {
        Ok(()) => encoder.inner.output.finalize().map_err(|_| Error::Encoding),
        Err(_) => Err(encoder.failure.unwrap_or(Error::Encoding)),
    }
}

/// Writes to the end of a vector.
pub struct Append<'a>(pub &'a mut Vec<u8>);

impl Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> Step {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> Step {
        match *bytes {
            [byte] => self.0.push(byte),
            _ => append(self.0, bytes),
        }
        Ok(())
    }

    fn finalize(self) -> Step {
        Ok(())
    }
}

/// Writes to a buffer from this offset on, and must fill it exactly.
pub struct Fill<'a>(pub &'a mut Buffer, pub usize);

impl Flavor for Fill<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> Step {
        self.try_extend(&[byte])
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> Step {
        let written = match *bytes {
            // Most numbers are one byte, for which this needs no call of `memcpy`.
            [byte] => self.0.write(self.1, &[byte]),
            _ => self.0.write(self.1, bytes),
        };
        self.1 += bytes.len();
        written.map_err(|_| postcard::Error::SerializeBufferFull)
    }

    fn finalize(self) -> Step {
        (self.1 == self.0.len())
            .then_some(())
            .ok_or(postcard::Error::SerdeSerCustom)
    }
}

struct Encoder<'a, F: Flavor> {
    inner: postcard::Serializer<F>,
    depth: usize,
    /// An item takes at least a byte of the receiver's memory, so more could never be decoded.
    items_left: usize,
    handles: Option<&'a mut Handles>,
    /// What postcard's error stands for.
    failure: Option<Error>,
}

impl<F: Flavor> Encoder<'_, F> {
    #[cold]
    fn fail(&mut self, error: Error) -> postcard::Error {
        self.failure = Some(error);
        postcard::Error::SerdeSerCustom
    }

    #[inline(always)]
    fn descend(&mut self) -> Step<&mut Self> {
        if self.depth == MAX_DEPTH {
            return Err(self.fail(TOO_DEEP));
        }
        self.depth += 1;
        Ok(self)
    }

    #[inline(always)]
    fn ascend(&mut self) -> Step {
        self.depth -= 1;
        Ok(())
    }

    #[inline(always)]
    fn nested(&mut self, value: &(impl Serialize + ?Sized)) -> Step {
        value.serialize(self.descend()?)?;
        self.ascend()
    }

    #[inline]
    fn start_list(&mut self, length: Option<usize>) -> Step<&mut Self> {
        self.inner.serialize_seq(length)?;
        match self.items_left.checked_sub(length.unwrap_or(0)) {
            Some(left) => self.items_left = left,
            None => return Err(self.fail(TOO_MANY_ITEMS)),
        }
        self.descend()
    }

    #[inline]
    fn start_variant(&mut self, index: u32) -> Step<&mut Self> {
        self.inner.serialize_u32(index)?;
        self.descend()
    }

    #[cold]
    fn take_handle(&mut self) -> Step {
        if self
            .handles
            .as_ref()
            .is_some_and(|handles| handles.len() == MAX_TRANSFER)
        {
            let message = "a message carries at most 16 capabilities, shared memories and clients";
            return Err(self.fail(Error::InvalidInput(message)));
        }
        let handle =
            handle::take_outgoing(self.handles.is_some()).map_err(|error| self.fail(error))?;
        if let Some(handles) = &mut self.handles {
            handles.extend(handle);
        }
        Ok(())
    }
}

/// The list as bytes, if it is a `Vec<u8>` or a `[u8]`. serde would hand those over one by one.
#[allow(unsafe_code)]
#[inline(always)]
fn as_bytes<I>(list: &I) -> Option<&[u8]> {
    let (kind, list) = (typeid::of::<I>(), core::ptr::from_ref(list));
    // SAFETY: each cast is to the type that `I` is, up to a lifetime, and the result is borrowed for
    // no longer than `list` is.
    unsafe {
        if kind == typeid::of::<&Vec<u8>>() {
            Some(*list.cast::<&Vec<u8>>())
        } else if kind == typeid::of::<&[u8]>() {
            Some(*list.cast::<&[u8]>())
        } else {
            None
        }
    }
}

macro_rules! leave_to_postcard {
    ($($method:ident($type:ty))*) => {$(
        #[inline(always)]
        fn $method(self, value: $type) -> Step {
            self.inner.$method(value)
        }
    )*};
}

impl<F: Flavor> Serializer for &mut Encoder<'_, F> {
    type Ok = ();
    type Error = postcard::Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    leave_to_postcard! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u128(u128)
        serialize_f32(f32) serialize_f64(f64)
    }

    #[inline(always)]
    fn serialize_u32(self, value: u32) -> Step {
        self.serialize_u64(value.into())
    }

    /// postcard's own fills an array first, and then copies that.
    #[inline(always)]
    fn serialize_u64(self, mut value: u64) -> Step {
        let output = &mut self.inner.output;
        // Most numbers are short, and outside of the loop the compiler often knows where a byte goes.
        if value < 0x80 {
            return output.try_push(value as u8);
        }
        if value < 0x4000 {
            output.try_push(value as u8 | 0x80)?;
            return output.try_push((value >> 7) as u8);
        }
        while value >= 0x80 {
            output.try_push(value as u8 | 0x80)?;
            value >>= 7;
        }
        output.try_push(value as u8)
    }

    #[inline]
    fn is_human_readable(&self) -> bool {
        false
    }

    fn collect_str<T: Display + ?Sized>(self, value: &T) -> Step {
        self.inner.collect_str(value)
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, list: I) -> Step {
        if let Some(bytes) = as_bytes(&list) {
            return self.inner.serialize_bytes(bytes);
        }
        let mut items = list.into_iter();
        let (least, most) = items.size_hint();
        self.start_list(most.filter(|&most| most == least))?;
        items.try_for_each(|item| item.serialize(&mut *self))?;
        self.ascend()
    }

    #[inline]
    fn serialize_none(self) -> Step {
        self.inner.serialize_none()
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Step {
        self.inner.serialize_some(&())?;
        self.nested(value)
    }

    #[inline]
    fn serialize_unit(self) -> Step {
        Ok(())
    }

    #[inline]
    fn serialize_unit_struct(self, name: &'static str) -> Step {
        if name == MARKER {
            self.take_handle()
        } else {
            Ok(())
        }
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, index: u32, _: &'static str) -> Step {
        self.inner.serialize_u32(index)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Step {
        value.serialize(self)
    }

    #[inline]
    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        index: u32,
        _: &'static str,
        value: &T,
    ) -> Step {
        self.inner.serialize_u32(index)?;
        self.nested(value)
    }

    #[inline]
    fn serialize_seq(self, length: Option<usize>) -> Step<Self> {
        self.start_list(length)
    }

    #[inline]
    fn serialize_map(self, length: Option<usize>) -> Step<Self> {
        self.start_list(length)
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Step<Self> {
        self.descend()
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Step<Self> {
        self.descend()
    }

    #[inline]
    fn serialize_struct(self, _: &'static str, _: usize) -> Step<Self> {
        self.descend()
    }

    #[inline]
    fn serialize_tuple_variant(
        self,
        _: &'static str,
        index: u32,
        _: &'static str,
        _: usize,
    ) -> Step<Self> {
        self.start_variant(index)
    }

    #[inline]
    fn serialize_struct_variant(
        self,
        _: &'static str,
        index: u32,
        _: &'static str,
        _: usize,
    ) -> Step<Self> {
        self.start_variant(index)
    }
}

/// The parts of a compound value simply follow each other.
macro_rules! compounds {
    ($($trait:ident: $($method:ident($($key:ty)?)),+;)*) => {$(
        impl<F: Flavor> ser::$trait for &mut Encoder<'_, F> {
            type Ok = ();
            type Error = postcard::Error;

            $(
                #[inline(always)]
                fn $method<T: Serialize + ?Sized>(&mut self, $(_: $key,)? value: &T) -> Step {
                    value.serialize(&mut **self)
                }
            )+

            #[inline(always)]
            fn end(self) -> Step {
                self.ascend()
            }
        }
    )*};
}

compounds! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key(), serialize_value();
    SerializeStruct: serialize_field(&'static str);
    SerializeStructVariant: serialize_field(&'static str);
}
