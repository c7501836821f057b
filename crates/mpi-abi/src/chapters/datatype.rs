//! The predefined datatypes.

use std::ffi::c_int;

use collectives::Element;

use crate::abi::*;
use crate::arg::{Arg, Buffer, Cells, Integer, Out};
use crate::error::{Error, Result};

pub(crate) type Type = Arg<MPI_Datatype>;

pub(crate) struct Datatype {
    handle: MPI_Datatype,
    /// The bytes of data in one element.
    size: u8,
    /// The distance between elements, which is also what one takes in a message.
    extent: u8,
    pub(crate) arithmetic: Arithmetic,
    pub(crate) name: &'static str,
}

/// Which predefined operations apply, and how.
#[derive(Clone, Copy)]
pub(crate) enum Arithmetic {
    None,
    Native(Element),
    /// Only the bitwise operations.
    Bits,
    /// Only the logical operations.
    Logical(Element),
    LongDouble,
    LongDoubleComplex,
    LongDoubleInt,
}

macro_rules! datatypes {
    ($($($handle:ident)+ = $size:literal $(in $extent:literal)?, $arithmetic:expr;)+) => {{
        use Arithmetic::*;
        use Element::*;
        let mut table = [const { Option::None }; 256];
        $(
            let (size, extent, arithmetic) = ($size, *[$($extent,)? $size].first().unwrap(), $arithmetic);
            $(
                assert!(table[slot($handle)].is_none());
                let name = stringify!($handle);
                table[slot($handle)] = Some(Datatype { handle: $handle, size, extent, arithmetic, name });
            )+
        )+
        table
    }};
}

/// The low byte tells the handles apart, but for the pairs, which have the top bit set.
const fn slot(handle: MPI_Datatype) -> usize {
    (handle.0 | (handle.0 >> 24) & 0x80) as u8 as usize
}

const CHAR: Element = if std::ffi::c_char::MIN == 0 {
    Element::U8
} else {
    Element::I8
};

static DATATYPES: [Option<Datatype>; 256] = datatypes! {
    MPI_LB MPI_UB = 0, None;
    MPI_BYTE = 1, Bits;
    MPI_PACKED = 1, None;
    MPI_WCHAR = 4, None;
    // The standard defines no operation on characters, but programs expect MPICH's arithmetic.
    MPI_CHAR MPI_CHARACTER = 1, Native(CHAR);
    MPI_SIGNED_CHAR MPI_INT8_T MPI_INTEGER1 = 1, Native(I8);
    MPI_SHORT MPI_INT16_T MPI_INTEGER2 = 2, Native(I16);
    MPI_INT MPI_INT32_T MPI_INTEGER MPI_INTEGER4 = 4, Native(I32);
    MPI_LONG MPI_LONG_LONG_INT MPI_INT64_T MPI_INTEGER8 MPI_AINT MPI_OFFSET MPI_COUNT = 8, Native(I64);
    MPI_UNSIGNED_CHAR MPI_UINT8_T = 1, Native(U8);
    MPI_UNSIGNED_SHORT MPI_UINT16_T = 2, Native(U16);
    MPI_UNSIGNED MPI_UINT32_T = 4, Native(U32);
    MPI_UNSIGNED_LONG MPI_UNSIGNED_LONG_LONG MPI_UINT64_T = 8, Native(U64);
    MPI_C_BOOL MPI_CXX_BOOL MPI_LOGICAL1 = 1, Native(Bool);
    MPI_LOGICAL2 = 2, Logical(I16);
    MPI_LOGICAL MPI_LOGICAL4 = 4, Logical(I32);
    MPI_LOGICAL8 = 8, Logical(I64);
    MPI_FLOAT MPI_REAL MPI_REAL4 = 4, Native(F32);
    MPI_DOUBLE MPI_DOUBLE_PRECISION MPI_REAL8 = 8, Native(F64);
    MPI_LONG_DOUBLE = 16, LongDouble;
    MPI_C_FLOAT_COMPLEX MPI_CXX_FLOAT_COMPLEX MPI_COMPLEX MPI_COMPLEX8 = 8, Native(ComplexF32);
    MPI_C_DOUBLE_COMPLEX MPI_CXX_DOUBLE_COMPLEX MPI_DOUBLE_COMPLEX MPI_COMPLEX16 = 16, Native(ComplexF64);
    MPI_C_LONG_DOUBLE_COMPLEX MPI_CXX_LONG_DOUBLE_COMPLEX = 32, LongDoubleComplex;
    MPI_SHORT_INT = 6 in 8, Native(I16I32);
    MPI_2INT MPI_2INTEGER = 8, Native(I32I32);
    MPI_LONG_INT = 12 in 16, Native(I64I32);
    MPI_FLOAT_INT = 8, Native(F32I32);
    MPI_DOUBLE_INT = 12 in 16, Native(F64I32);
    MPI_LONG_DOUBLE_INT = 20 in 32, LongDoubleInt;
    MPI_2REAL = 8, Native(F32F32);
    MPI_2DOUBLE_PRECISION = 16, Native(F64F64);
    // Fortran's optional types can be moved, but not reduced.
    MPI_REAL2 = 2, None;
    MPI_COMPLEX4 = 4, None;
    MPI_REAL16 MPI_INTEGER16 MPI_LOGICAL16 = 16, None;
    MPI_COMPLEX32 = 32, None;
};

impl Type {
    #[inline(always)]
    pub(crate) fn get(self) -> Result<&'static Datatype> {
        match &DATATYPES[slot(self.value)] {
            Some(datatype) if datatype.handle == self.value => Ok(datatype),
            _ => Err(invalid(self.name, self.value)),
        }
    }

    /// The bytes that `count` elements take.
    #[inline(always)]
    pub(crate) fn bytes(self, count: Arg<impl Integer>) -> Result<usize> {
        /// Keeps every product with an extent far from overflow.
        const MAX: usize = 1 << 56;
        match count.unsigned(MPI_ERR_COUNT)? {
            elements @ ..=MAX => Ok(elements * self.get()?.extent()),
            _ => Err(count.but(MPI_ERR_COUNT, "no buffer is that large")),
        }
    }
}

#[cold]
fn invalid(name: &'static str, handle: MPI_Datatype) -> Error {
    let problem = match handle {
        MPI_DATATYPE_NULL => "is the null datatype".to_owned(),
        MPI_Datatype(bits) => format!("is {bits:#x}, which is no datatype"),
    };
    Arg::new(name, handle).error(MPI_ERR_TYPE, problem)
}

impl Datatype {
    #[inline(always)]
    pub(crate) fn extent(&self) -> usize {
        self.extent.into()
    }

    /// How many basic elements one of these is.
    pub(crate) fn parts(&self) -> usize {
        let pair = self.name.starts_with("MPI_2") || self.handle.0 >> 31 == 1;
        1 + usize::from(pair)
    }
}

pub(crate) fn size(datatype: Type, size: Out<impl Integer>) -> Result {
    size.put_size(datatype.get()?.size.into())
}

pub(crate) fn extent(datatype: Type, extent: Out<impl Integer>) -> Result {
    extent.put_size(datatype.get()?.extent())
}

pub(crate) fn lower_bound(datatype: Type, bound: Out<impl Integer>) -> Result {
    datatype.get()?;
    bound.put_size(0)
}

pub(crate) fn get_extent<T: Integer>(datatype: Type, bound: Out<T>, length: Out<T>) -> Result {
    lower_bound(datatype, bound)?;
    extent(datatype, length)
}

pub(crate) fn get_true_extent<T: Integer>(datatype: Type, bound: Out<T>, length: Out<T>) -> Result {
    lower_bound(datatype, bound)?;
    match datatype.value {
        // The only one whose padding is inside it, and not at its end.
        MPI_SHORT_INT => extent(datatype, length),
        _ => size(datatype, length),
    }
}

pub(crate) fn get_name(datatype: Type, name: Cells<u8>, length: Out<c_int>) -> Result {
    length.put(name.put_text(datatype.get()?.name.as_bytes()))
}

/// Predefined types need no commit.
pub(crate) fn commit(datatype: Out<MPI_Datatype>) -> Result {
    datatype.get().get().map(drop)
}

pub(crate) fn get_address(location: Buffer, address: Out<MPI_Aint>) -> Result {
    address.put(location.address() as MPI_Aint)
}

pub(crate) fn aint_add(base: Arg<MPI_Aint>, displacement: Arg<MPI_Aint>) -> MPI_Aint {
    base.value.wrapping_add(displacement.value)
}

pub(crate) fn aint_diff(first: Arg<MPI_Aint>, second: Arg<MPI_Aint>) -> MPI_Aint {
    first.value.wrapping_sub(second.value)
}

/// Drops the datatypes that the program never freed.
pub(crate) fn clear() {}
