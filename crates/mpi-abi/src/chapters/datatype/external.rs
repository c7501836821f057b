//! The portable representation "external32": big-endian, with sizes that the standard fixes.

use std::ptr::NonNull;

use super::pack::advance;
use super::{Predefined, Type, too_many};
use crate::abi::*;
use crate::arg::{Buffer, Count, Integer, Out, Slice};
use crate::error::Result;

/// How many bytes are converted at once. Every word divides it.
const PIECE: usize = 4096;

/// One number, of which a complex value has two.
#[derive(Clone, Copy)]
struct Word {
    native: usize,
    external: usize,
    format: Format,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    /// The low bytes, which widen with zeros.
    Bits,
    /// The low bytes, which widen with their sign.
    Signed,
    /// 80 bits of x87 here, and IEEE binary128 outside.
    Extended,
}

impl Word {
    fn of(basic: &Predefined) -> Self {
        let native = basic.size() / if basic.is_complex() { 2 } else { 1 };
        let (external, format) = match basic.handle {
            MPI_LONG => (4, Format::Signed),
            MPI_UNSIGNED_LONG => (4, Format::Bits),
            MPI_WCHAR => (2, Format::Bits),
            MPI_LONG_DOUBLE | MPI_C_LONG_DOUBLE_COMPLEX | MPI_CXX_LONG_DOUBLE_COMPLEX
                if cfg!(target_arch = "x86_64") =>
            {
                (native, Format::Extended)
            }
            _ => (native, Format::Bits),
        };
        Self {
            native,
            external,
            format,
        }
    }

    fn export(self, native: &[u8], external: &mut [u8]) {
        let mut bytes = [0; 16];
        bytes[..self.native].copy_from_slice(native);
        let value = match self.format {
            Format::Extended => binary128_from_x87(u128::from_le_bytes(bytes)),
            _ => u128::from_le_bytes(bytes),
        };
        external.copy_from_slice(&value.to_be_bytes()[16 - self.external..]);
    }

    fn import(self, external: &[u8], native: &mut [u8]) {
        let negative = self.format == Format::Signed && external[0] >= 0x80;
        let mut bytes = [if negative { 0xff } else { 0 }; 16];
        bytes[16 - self.external..].copy_from_slice(external);
        let value = match self.format {
            Format::Extended => x87_from_binary128(u128::from_be_bytes(bytes)),
            _ => u128::from_be_bytes(bytes),
        };
        native.copy_from_slice(&value.to_le_bytes()[..self.native]);
    }
}

const _: () = assert!(cfg!(target_endian = "little"));

// The two formats have the same sign and exponent. x87 stores its leading one, and then 49 bits fewer.
const X87_FRACTION: u128 = (1 << 63) - 1;
const LOST_BITS: u32 = 49;

fn binary128_from_x87(bits: u128) -> u128 {
    (bits >> 64) << 112 | (bits & X87_FRACTION) << LOST_BITS
}

/// Rounds to the nearest, and a tie to even.
fn x87_from_binary128(bits: u128) -> u128 {
    const INFINITY: u128 = 0x7fff << 112;
    let (sign, magnitude) = (bits >> 127, bits & u128::MAX >> 1);
    let kept = magnitude >> LOST_BITS;
    let kept = match magnitude > INFINITY {
        true => kept | 1 << 62,
        false => (magnitude + (1 << (LOST_BITS - 1)) - 1 + (kept & 1)) >> LOST_BITS,
    };
    let exponent = kept >> 63;
    sign << 79 | exponent << 64 | u128::from(exponent != 0) << 63 | kept & X87_FRACTION
}

pub(super) fn size_of(predefined: &Predefined) -> usize {
    if let Some(pair) = predefined.pair() {
        return pair
            .map(|part| size_of(Predefined::named(part)))
            .iter()
            .sum();
    }
    let word = Word::of(predefined);
    predefined.size().checked_div(word.native).unwrap_or(0) * word.external
}

fn external_len(name: Slice<u8>, count: Count, datatype: Type) -> Result<usize> {
    if name.value != b"external32" {
        return Err(name.error(MPI_ERR_UNSUPPORTED_DATAREP, "must be \"external32\""));
    }
    let len = count
        .unsigned(MPI_ERR_COUNT)?
        .checked_mul(datatype.find()?.external_size());
    len.ok_or_else(|| too_many(count))
}

/// Gives `convert` each piece of the data: its word, its offset in the native stream, room for it
/// in native form, and its place in `external`.
fn for_each_piece(
    count: Count,
    datatype: Type,
    external: NonNull<[u8]>,
    mut convert: impl FnMut(Word, usize, &mut [u8], NonNull<[u8]>),
) -> Result {
    let (mut room, mut offset, mut next) = ([0; PIECE], 0, external.cast::<u8>());
    Ok(datatype
        .layout()?
        .for_each_basic(count.value as usize, |basic, values| {
            let (word, end) = (
                Word::of(Predefined::of(basic)),
                offset + values * basic.size,
            );
            while offset < end {
                let native = &mut room[..PIECE.min(end - offset)];
                let len = native.len() / word.native * word.external;
                convert(
                    word,
                    offset,
                    native,
                    NonNull::slice_from_raw_parts(next, len),
                );
                offset += native.len();
                // SAFETY: the pieces add up to the length of `external`.
                next = unsafe { next.add(len) };
            }
        })?)
}

pub(crate) fn pack(
    name: Slice<u8>,
    input: Buffer,
    count: Count,
    datatype: Type,
    output: Buffer,
    size: Count,
    position: Out<impl Integer>,
) -> Result {
    let data = datatype.region(input, count)?;
    let external = advance(output, size, position, external_len(name, count, datatype)?)?;
    for_each_piece(
        count,
        datatype,
        external,
        |word, offset, native, mut external| {
            // SAFETY: both buffers are valid for the call, and the standard keeps them apart.
            let external = unsafe {
                data.pack(offset, native);
                external.as_mut()
            };
            for (from, to) in native
                .chunks(word.native)
                .zip(external.chunks_mut(word.external))
            {
                word.export(from, to);
            }
        },
    )
}

pub(crate) fn unpack(
    name: Slice<u8>,
    input: Buffer,
    size: Count,
    position: Out<impl Integer>,
    output: Buffer,
    count: Count,
    datatype: Type,
) -> Result {
    let data = datatype.region(output, count)?;
    let external = advance(input, size, position, external_len(name, count, datatype)?)?;
    for_each_piece(
        count,
        datatype,
        external,
        |word, offset, native, external| {
            // SAFETY: as in `pack`.
            let external = unsafe { external.as_ref() };
            for (from, to) in external
                .chunks(word.external)
                .zip(native.chunks_mut(word.native))
            {
                word.import(from, to);
            }
            // SAFETY: as in `pack`.
            unsafe { data.unpack(offset, native) };
        },
    )
}

pub(crate) fn size(
    name: Slice<u8>,
    count: Count,
    datatype: Type,
    size: Out<impl Integer>,
) -> Result {
    size.put_size(external_len(name, count, datatype)?)
}
