//! The predefined datatypes.

use std::sync::OnceLock;

use collectives::Element;
use mpi_datatype::{Basic, Datatype as Layout, Encoding};

use crate::abi::*;

pub(crate) struct Predefined {
    pub(crate) handle: MPI_Datatype,
    /// The bytes of data in one element, which is what it takes in a message.
    size: u8,
    /// The distance between elements.
    extent: u8,
    pub(crate) arithmetic: Arithmetic,
    pub(crate) name: &'static str,
}

/// Which predefined operations apply, and how.
#[derive(Clone, Copy)]
pub(crate) enum Arithmetic {
    /// None, or none that Rust has a number for.
    None,
    Native(Element),
    /// Only the bitwise operations.
    Bits,
    /// Only the logical operations.
    Logical(Element),
}

macro_rules! datatypes {
    ($($(#[$condition:meta])? $($handle:ident)+ = $size:literal $(in $extent:literal)?, $arithmetic:expr;)+) => {{
        use Arithmetic::*;
        use Element::*;
        let mut table = [const { Option::None }; MPI_Datatype::SLOTS];
        $($(#[$condition])? {
            let (size, extent, arithmetic) = ($size, *[$($extent,)? $size].first().unwrap(), $arithmetic);
            $(
                assert!(table[$handle.slot()].is_none());
                let name = stringify!($handle);
                table[$handle.slot()] = Some(Predefined { handle: $handle, size, extent, arithmetic, name });
            )+
        })+
        table
    }};
}

const CHAR: Element = if std::ffi::c_char::MIN == 0 {
    Element::U8
} else {
    Element::I8
};

// MPICH's own, which `mpi.h` does not offer, but binaries that were built against MPICH hold.
#[cfg(not(feature = "standard-abi"))]
const MPIX_C_FLOAT16: MPI_Datatype = MPI_Datatype(0x4c00_0246);
#[cfg(not(feature = "standard-abi"))]
const MPIX_BFLOAT16: MPI_Datatype = MPI_Datatype(0x4c00_024c);

static DATATYPES: [Option<Predefined>; MPI_Datatype::SLOTS] = datatypes! {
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
    MPI_LONG_DOUBLE = 16, None;
    MPI_C_COMPLEX MPI_CXX_FLOAT_COMPLEX MPI_COMPLEX MPI_COMPLEX8 = 8, Native(ComplexF32);
    MPI_C_DOUBLE_COMPLEX MPI_CXX_DOUBLE_COMPLEX MPI_DOUBLE_COMPLEX MPI_COMPLEX16 = 16, Native(ComplexF64);
    MPI_C_LONG_DOUBLE_COMPLEX MPI_CXX_LONG_DOUBLE_COMPLEX = 32, None;
    MPI_SHORT_INT = 6 in 8, Native(I16I32);
    MPI_2INT MPI_2INTEGER = 8, Native(I32I32);
    MPI_LONG_INT = 12 in 16, Native(I64I32);
    MPI_FLOAT_INT = 8, Native(F32I32);
    MPI_DOUBLE_INT = 12 in 16, Native(F64I32);
    MPI_LONG_DOUBLE_INT = 20 in 32, None;
    MPI_2REAL = 8, Native(F32F32);
    MPI_2DOUBLE_PRECISION = 16, Native(F64F64);
    MPI_REAL2 = 2, None;
    MPI_COMPLEX4 = 4, None;
    MPI_REAL16 MPI_INTEGER16 MPI_LOGICAL16 = 16, None;
    MPI_COMPLEX32 = 32, None;
    #[cfg(not(feature = "standard-abi"))]
    MPIX_C_FLOAT16 MPIX_BFLOAT16 = 2, None;
};

impl Predefined {
    #[inline]
    pub(super) fn find(handle: MPI_Datatype) -> Option<&'static Self> {
        DATATYPES[handle.slot()]
            .as_ref()
            .filter(|found| found.handle == handle)
    }

    /// The size of a type whose arrays have no gaps, in fewer steps than [`find`](Self::find).
    /// It may miss a pair type.
    #[inline]
    pub(crate) fn plain_size(handle: MPI_Datatype) -> Option<usize> {
        static BY_LOW_BYTE: [(MPI_Datatype, u32); 256] = {
            let mut table = [(MPI_BYTE, 1); 256];
            let mut slot = DATATYPES.len();
            while slot > 0 {
                slot -= 1;
                if let Some(found) = &DATATYPES[slot]
                    && found.size == found.extent
                {
                    table[found.handle.0 as u8 as usize] = (found.handle, found.size as u32);
                }
            }
            table
        };
        let (found, size) = BY_LOW_BYTE[handle.0 as u8 as usize];
        (found == handle).then_some(size as usize)
    }

    pub(super) fn named(handle: MPI_Datatype) -> &'static Self {
        Self::find(handle).expect("the table has every named datatype")
    }

    /// The type that a layout reports as its element.
    pub(crate) fn of(basic: Basic) -> &'static Self {
        DATATYPES[usize::from(basic.id)]
            .as_ref()
            .expect("the ID is a slot")
    }

    pub(super) fn all() -> impl Iterator<Item = &'static Self> {
        DATATYPES.iter().flatten()
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.size.into()
    }

    #[inline]
    pub(crate) fn extent(&self) -> usize {
        self.extent.into()
    }

    pub(super) fn is_complex(&self) -> bool {
        self.name.contains("COMPLEX")
    }

    /// The types of its value and its index, if it is a pair.
    pub(super) fn pair(&self) -> Option<[MPI_Datatype; 2]> {
        Some(match self.handle {
            MPI_SHORT_INT => [MPI_SHORT, MPI_INT],
            MPI_2INT => [MPI_INT; 2],
            MPI_LONG_INT => [MPI_LONG, MPI_INT],
            MPI_FLOAT_INT => [MPI_FLOAT, MPI_INT],
            MPI_DOUBLE_INT => [MPI_DOUBLE, MPI_INT],
            MPI_LONG_DOUBLE_INT => [MPI_LONG_DOUBLE, MPI_INT],
            MPI_2INTEGER => [MPI_INTEGER; 2],
            MPI_2REAL => [MPI_REAL; 2],
            MPI_2DOUBLE_PRECISION => [MPI_DOUBLE_PRECISION; 2],
            _ => return None,
        })
    }

    pub(crate) fn layout(&self) -> &'static Layout {
        static LAYOUTS: [OnceLock<Layout>; MPI_Datatype::SLOTS] = [const { OnceLock::new() }; _];
        LAYOUTS[self.handle.slot()].get_or_init(|| self.compile())
    }

    fn compile(&self) -> Layout {
        let (id, size) = (self.handle.slot() as u16, self.size());
        match (self.handle, self.pair().map(|pair| pair.map(Self::named))) {
            (MPI_LB, _) => Layout::lower_marker(),
            (MPI_UB, _) => Layout::upper_marker(),
            (_, Some([value, index])) => {
                let offset = value.size().max(index.size()) as isize;
                let fields = [(1, 0, value.layout()), (1, offset, index.layout())];
                Layout::structure(fields)
                    .expect("a pair is small")
                    .as_element(id)
            }
            _ => Layout::basic(id, size, self.word()).with_encoding(self.encoding()),
        }
    }

    /// The size of one number, of which a complex value has two.
    fn word(&self) -> usize {
        self.size() / if self.is_complex() { 2 } else { 1 }
    }

    /// How "external32" has it.
    fn encoding(&self) -> Encoding {
        match self.handle {
            MPI_LONG => Encoding::signed(8, 4),
            MPI_UNSIGNED_LONG => Encoding::unsigned(8, 4),
            MPI_WCHAR => Encoding::unsigned(4, 2),
            #[cfg(target_arch = "x86_64")]
            MPI_LONG_DOUBLE | MPI_C_LONG_DOUBLE_COMPLEX | MPI_CXX_LONG_DOUBLE_COMPLEX => {
                Encoding::X87
            }
            _ => Encoding::same_size(self.word()),
        }
    }
}
