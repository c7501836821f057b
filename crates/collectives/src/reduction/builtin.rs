//! MPI's built-in operations, and the elements that each is defined on.

use std::fmt;
use std::ops::{BitAnd, BitOr, BitXor};

use bytemuck::{Pod, Zeroable};

use super::kernel::{Combine, Kernel, run};

/// Declares a fieldless enum with the list of its variants and their names.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name { $(#[doc = concat!("`", $text, "`")] $variant,)+ }

        impl $name {
            /// Every variant, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str([$($text),+][*self as usize])
            }
        }
    };
}

named_enum! {
    /// A built-in operation. The logical ones take any non-zero value as true and give 0 or 1.
    /// `MinLoc` and `MaxLoc` break ties by the lower index.
    Operation {
        Sum = "sum",
        Product = "product",
        Min = "min",
        Max = "max",
        LogicalAnd = "logical and",
        LogicalOr = "logical or",
        LogicalXor = "logical xor",
        BitAnd = "bitwise and",
        BitOr = "bitwise or",
        BitXor = "bitwise xor",
        MinLoc = "minloc",
        MaxLoc = "maxloc",
    }
}

named_enum! {
    /// What a built-in operation works on. Pairs are a value and an index laid out as a C struct,
    /// padding included.
    Element {
        I8 = "i8",
        I16 = "i16",
        I32 = "i32",
        I64 = "i64",
        U8 = "u8",
        U16 = "u16",
        U32 = "u32",
        U64 = "u64",
        Bool = "bool",
        I16I32 = "(i16, i32)",
        I32I32 = "(i32, i32)",
        I64I32 = "(i64, i32)",
        F32 = "f32",
        F64 = "f64",
        ComplexF32 = "complex f32",
        ComplexF64 = "complex f64",
        F32I32 = "(f32, i32)",
        F64I32 = "(f64, i32)",
        F32F32 = "(f32, f32)",
        F64F64 = "(f64, f64)",
    }
}

impl Element {
    /// Its size in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        use Element::*;
        match self {
            I8 | U8 | Bool => 1,
            I16 | U16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 | ComplexF32 | I16I32 | I32I32 | F32I32 | F32F32 => 8,
            ComplexF64 | I64I32 | F64I32 | F64F64 => 16,
        }
    }

    /// Whether every order of evaluation gives the same result. Not so for floating point, even
    /// in min and max, because of NaN and the two zeros.
    #[inline]
    pub(super) fn is_exact(self) -> bool {
        (self as u8) < Self::F32 as u8
    }
}

/// A Rust type with the layout of an [`Element`]. Implement it for your own complex or pair type.
pub trait Reducible: Copy {
    /// The element that it is.
    const ELEMENT: Element;
}

macro_rules! reducible {
    ($($type:ty => $element:expr),+) => {
        $(impl Reducible for $type { const ELEMENT: Element = { use Element::*; $element }; })+
    };
}

reducible!(
    i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    isize => if isize::BITS == 64 { I64 } else { I32 },
    usize => if usize::BITS == 64 { U64 } else { U32 },
    f32 => F32, f64 => F64, bool => Bool
);

/// Declares an operation as a type, so that its kernel is compiled with it inlined.
macro_rules! operation {
    ($name:ident: $bound:ident, |$left:ident, $right:ident| $result:expr) => {
        struct $name;
        impl<T: $bound> Combine<T> for $name {
            #[inline(always)]
            fn combine($left: T, $right: T) -> T {
                $result
            }
        }
    };
}

operation! { Sum: Number, |a, b| a.sum(b) }
operation! { Product: Number, |a, b| a.product(b) }
operation! { Min: PartialOrd, |a, b| if b < a { b } else { a } }
operation! { Max: PartialOrd, |a, b| if b > a { b } else { a } }
operation! { And: Bits, |a, b| T::from(a.is_true() & b.is_true()) }
operation! { Or: Bits, |a, b| T::from(a.is_true() | b.is_true()) }
operation! { Xor: Bits, |a, b| T::from(a.is_true() ^ b.is_true()) }
operation! { BitwiseAnd: Bits, |a, b| a & b }
operation! { BitwiseOr: Bits, |a, b| a | b }
operation! { BitwiseXor: Bits, |a, b| a ^ b }

trait Bits:
    Pod + PartialEq + From<bool> + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
    #[inline(always)]
    fn is_true(self) -> bool {
        self != Self::zeroed()
    }
}

trait Number {
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
}

macro_rules! number {
    ($type:ty, |$a:ident, $b:ident| $sum:expr, $product:expr) => {
        impl Number for $type {
            #[inline(always)]
            fn sum(self, $b: Self) -> Self {
                let $a = self;
                $sum
            }
            #[inline(always)]
            fn product(self, $b: Self) -> Self {
                let $a = self;
                $product
            }
        }
    };
}

macro_rules! unsigned {
    ($($type:ty),+) => {$(
        impl Bits for $type {}
        number!($type, |a, b| a.wrapping_add(b), a.wrapping_mul(b));
    )+};
}

/// Which NaN the hardware returns depends on the order of operands, which the compiler may swap in
/// one loop and not in another. One canonical NaN keeps the bits independent of the loop.
macro_rules! canonical {
    ($type:ty, $value:expr) => {{
        let value: $type = $value;
        if value.is_nan() { <$type>::NAN } else { value }
    }};
}

macro_rules! float {
    ($($type:ty),+) => {$(
        number!($type, |a, b| canonical!($type, a + b), canonical!($type, a * b));
        number!(
            [$type; 2],
            |a, b| [a[0].sum(b[0]), a[1].sum(b[1])],
            [canonical!($type, a[0] * b[0] - a[1] * b[1]), canonical!($type, a[0] * b[1] + a[1] * b[0])]
        );
    )+};
}

unsigned!(u8, u16, u32, u64);
float!(f32, f64);

/// A value and an index, with C's padding spelled out so that it is copied rather than undefined.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Pair<V, I, Gap, Tail> {
    value: V,
    gap: Gap,
    index: I,
    tail: Tail,
}

struct Locate<const MAX: bool>;

impl<V: Copy + PartialOrd, I: Copy + PartialOrd, Gap, Tail, const MAX: bool>
    Combine<Pair<V, I, Gap, Tail>> for Locate<MAX>
{
    #[inline(always)]
    fn combine(left: Pair<V, I, Gap, Tail>, right: Pair<V, I, Gap, Tail>) -> Pair<V, I, Gap, Tail> {
        let (a, b) = (left.value, right.value);
        let better = if MAX { b > a } else { b < a };
        if better || (a == b && { right.index } < { left.index }) {
            right
        } else {
            left
        }
    }
}

type Row = [Option<Kernel>; Operation::ALL.len()];

macro_rules! row {
    ($($operation:ident => $type:ty, $combine:ty;)+) => {{
        let mut row: Row = [None; _];
        $(row[Operation::$operation as usize] = Some(run::<$type, $combine>);)+
        row
    }};
}

/// Only min and max care about the sign, so the rest share the kernels of the unsigned type `U`.
const fn integer<T: Pod + PartialOrd, U: Bits + Number>() -> Row {
    row! {
        Sum => U, Sum; Product => U, Product; Min => T, Min; Max => T, Max;
        LogicalAnd => U, And; LogicalOr => U, Or; LogicalXor => U, Xor;
        BitAnd => U, BitwiseAnd; BitOr => U, BitwiseOr; BitXor => U, BitwiseXor;
    }
}

const fn real<T: Pod + PartialOrd + Number>() -> Row {
    row! { Sum => T, Sum; Product => T, Product; Min => T, Min; Max => T, Max; }
}

const fn complex<T: Pod + Number>() -> Row {
    row! { Sum => T, Sum; Product => T, Product; }
}

const fn pair<V: Pod + PartialOrd, I: Pod + PartialOrd, Gap: Pod, Tail: Pod>() -> Row {
    row! {
        MinLoc => Pair<V, I, Gap, Tail>, Locate<false>;
        MaxLoc => Pair<V, I, Gap, Tail>, Locate<true>;
    }
}

/// In the order of [`Element`].
static KERNELS: [Row; Element::ALL.len()] = [
    integer::<i8, u8>(),
    integer::<i16, u16>(),
    integer::<i32, u32>(),
    integer::<i64, u64>(),
    integer::<u8, u8>(),
    integer::<u16, u16>(),
    integer::<u32, u32>(),
    integer::<u64, u64>(),
    row! { LogicalAnd => u8, And; LogicalOr => u8, Or; LogicalXor => u8, Xor; },
    pair::<i16, i32, u16, ()>(),
    pair::<i32, i32, (), ()>(),
    pair::<i64, i32, (), u32>(),
    real::<f32>(),
    real::<f64>(),
    complex::<[f32; 2]>(),
    complex::<[f64; 2]>(),
    pair::<f32, i32, (), ()>(),
    pair::<f64, i32, (), u32>(),
    pair::<f32, f32, (), ()>(),
    pair::<f64, f64, (), ()>(),
];

#[inline]
pub(super) fn kernel(element: Element, operation: Operation) -> Option<Kernel> {
    KERNELS[element as usize][operation as usize]
}
