//! Turns C arguments into Rust ones.
//!
//! The `unsafe` methods here all rest on one promise, which the standard asks of every caller: a
//! pointer that is not null or a named sentinel points to as many values as the call says, for as
//! long as the call runs. Outputs become `Cell`s, so that they may overlap and callbacks may use them.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::fmt::Display;
use std::ptr::NonNull;
use std::slice;

use crate::abi::*;
use crate::error::{Error, Result};

/// An argument, with its name for error messages.
#[derive(Clone, Copy)]
pub(crate) struct Arg<T> {
    pub(crate) name: &'static str,
    pub(crate) value: T,
}

pub(crate) type Int = Arg<c_int>;
/// A count or displacement, from a function of either width.
pub(crate) type Count = Arg<i64>;
pub(crate) type Out<'a, T> = Arg<&'a Cell<T>>;
pub(crate) type Slice<'a, T> = Arg<&'a [T]>;
pub(crate) type Cells<'a, T> = Arg<&'a [Cell<T>]>;
/// An array whose length the callee has to work out.
pub(crate) type Open<T> = Arg<*const T>;

/// The C types of counts and displacements.
pub(crate) trait Integer:
    Copy + TryFrom<usize> + TryInto<i64> + From<i16> + Display
{
    fn wide(self) -> i64 {
        self.try_into().unwrap_or(i64::MAX)
    }
}
impl Integer for c_int {}
impl Integer for MPI_Aint {}
impl Integer for MPI_Count {}

impl<T> Arg<T> {
    #[inline]
    pub(crate) fn new(name: &'static str, value: T) -> Self {
        Self { name, value }
    }

    /// Another value that stands for this argument, such as one of its elements.
    #[inline]
    pub(crate) fn with<U>(&self, value: U) -> Arg<U> {
        Arg::new(self.name, value)
    }

    /// An error whose message is this argument's name and then `problem`.
    #[inline]
    pub(crate) fn error(&self, class: c_int, problem: impl Display) -> Error {
        named_error(self.name, class, problem)
    }
}

#[cold]
#[inline(never)]
fn named_error(name: &str, class: c_int, problem: impl Display) -> Error {
    Error::new(class, format_args!("`{name}` {problem}"))
}

#[cold]
#[inline(never)]
fn wrong_value(name: &str, value: i64, class: c_int, rule: impl Display) -> Error {
    named_error(name, class, format_args!("is {value}, but {rule}"))
}

impl<T: Integer> Arg<T> {
    /// An error that gives this argument's value and the `rule` that it breaks.
    #[inline]
    pub(crate) fn but(self, class: c_int, rule: impl Display) -> Error {
        wrong_value(self.name, self.value.wide(), class, rule)
    }

    #[inline]
    pub(crate) fn unsigned(self, class: c_int) -> Result<usize> {
        usize::try_from(self.value.wide())
            .map_err(move |_| self.but(class, "it cannot be negative"))
    }
}

impl<T: Copy> Out<'_, T> {
    #[inline]
    pub(crate) fn get(self) -> Arg<T> {
        self.with(self.value.get())
    }

    /// Sets the output. Returns `Ok`, since most calls end this way.
    #[inline]
    pub(crate) fn put(self, value: impl Into<T>) -> Result {
        self.value.set(value.into());
        Ok(())
    }
}

impl<T: Integer> Out<'_, T> {
    /// Sets a size, or `MPI_UNDEFINED` if it does not fit.
    pub(crate) fn put_size(self, size: usize) -> Result {
        self.put(T::try_from(size).unwrap_or(T::from(MPI_UNDEFINED as i16)))
    }
}

impl<T> Cells<'_, T> {
    /// Sets the first elements, as far as there are values and room.
    pub(crate) fn fill(self, values: impl IntoIterator<Item = T>) {
        self.value
            .iter()
            .zip(values)
            .for_each(|(cell, value)| cell.set(value));
    }
}

impl Slice<'_, c_int> {
    /// The elements, none of which may be negative.
    pub(crate) fn all_unsigned(self, class: c_int) -> Result<Vec<u32>> {
        let each = self
            .value
            .iter()
            .map(|&element| self.with(element).unsigned(class));
        each.map(|element| Ok(element? as u32)).collect()
    }
}

impl Cells<'_, u8> {
    /// Writes as much of `text` as fits before a NUL, and returns how much that was.
    pub(crate) fn put_text(self, text: &[u8]) -> c_int {
        let len = text.len().min(self.value.len().saturating_sub(1));
        self.fill(text[..len].iter().copied().chain([0]));
        len as c_int
    }
}

impl<T> Arg<*const T> {
    #[inline]
    pub(crate) unsafe fn slice<'a>(self, len: Count) -> Result<Slice<'a, T>> {
        // SAFETY: the program gave `len` as the length of this array.
        unsafe { self.first(len.unsigned(MPI_ERR_COUNT)?) }
    }

    #[inline]
    pub(crate) unsafe fn first<'a>(self, len: usize) -> Result<Slice<'a, T>> {
        if len == 0 {
            Ok(self.with(&[][..]))
        } else if self.value.addr() < FIRST_PAGE {
            Err(self.error(MPI_ERR_ARG, "is a null pointer"))
        } else {
            // SAFETY: it is not null, so it points to `len` values for the whole call.
            Ok(self.with(unsafe { slice::from_raw_parts(self.value, len) }))
        }
    }

    #[inline]
    pub(crate) unsafe fn read(self) -> Result<T>
    where
        T: Copy,
    {
        // SAFETY: it points to one value, unless `first` refuses it.
        Ok(unsafe { self.first(1) }?.value[0])
    }
}

/// Addresses below this are null, or a sentinel that is out of place.
pub(crate) const FIRST_PAGE: usize = 4096;

/// `buffer`, unless it is null or `MPI_IN_PLACE`, which are in the first page or negative.
#[inline]
pub(crate) fn data_address(buffer: *const c_void) -> Option<NonNull<u8>> {
    // SAFETY: an address past the first page is not null.
    (buffer as isize >= FIRST_PAGE as isize)
        .then(|| unsafe { NonNull::new_unchecked(buffer.cast_mut().cast()) })
}

impl Arg<*const u8> {
    pub(crate) unsafe fn string<'a>(self) -> Result<Slice<'a, u8>> {
        // SAFETY: the first line refuses a null pointer, and any other leads to a C string.
        unsafe {
            self.read()?;
            Ok(self.with(CStr::from_ptr(self.value.cast()).to_bytes()))
        }
    }
}

impl<T> Arg<*mut T> {
    #[inline]
    fn as_cells(self) -> Open<Cell<T>> {
        self.with(self.value.cast_const().cast())
    }

    #[inline]
    pub(crate) unsafe fn cells<'a>(self, len: Count) -> Result<Cells<'a, T>> {
        // SAFETY: the array has `len` elements, and a `Cell<T>` is laid out as a `T`.
        unsafe { self.as_cells().slice(len) }
    }

    #[inline]
    pub(crate) unsafe fn cell<'a>(self) -> Result<Out<'a, T>> {
        // SAFETY: it points to one value, and a `Cell<T>` is laid out as a `T`.
        Ok(self.with(&unsafe { self.as_cells().first(1) }?.value[0]))
    }
}

/// Where to put the statuses of a call's requests, unless the caller ignores them.
#[derive(Clone, Copy)]
pub(crate) struct Statuses<'a>(&'a [Cell<MPI_Status>]);

impl<'a> From<&'a Cell<MPI_Status>> for Statuses<'a> {
    fn from(status: &'a Cell<MPI_Status>) -> Self {
        Self(slice::from_ref(status))
    }
}

impl Statuses<'_> {
    pub(crate) const IGNORED: Self = Self(&[]);

    /// Sets a status but for its error, which the standard has most calls leave alone.
    #[inline]
    pub(crate) fn set(self, index: usize, mut status: MPI_Status) {
        if let Some(cell) = self.0.get(index) {
            status.MPI_ERROR = cell.get().MPI_ERROR;
            cell.set(status);
        }
    }

    pub(crate) fn set_error(self, index: usize, code: c_int) {
        if let Some(cell) = self.0.get(index) {
            let mut status = cell.get();
            status.MPI_ERROR = code;
            cell.set(status);
        }
    }
}

impl Arg<*mut MPI_Status> {
    #[inline]
    pub(crate) unsafe fn statuses<'a>(self, len: Count) -> Result<Statuses<'a>> {
        if self.value as isize == MPI_STATUSES_IGNORE {
            return Ok(Statuses::IGNORED);
        }
        // SAFETY: it is no sentinel, so there is a status for each of the `len` requests.
        Ok(Statuses(unsafe { self.cells(len) }?.value))
    }

    #[inline]
    pub(crate) unsafe fn status<'a>(self) -> Result<Statuses<'a>> {
        // SAFETY: it is a sentinel, or points to one status.
        unsafe { self.statuses(self.with(1)) }
    }
}

/// The address of message data. It is valid for the count and datatype that come with it, until
/// the operation completes.
#[derive(Clone, Copy)]
pub(crate) struct Address(*mut u8);

pub(crate) type Buffer = Arg<Address>;

impl Arg<*const c_void> {
    #[inline]
    pub(crate) unsafe fn buffer(self) -> Buffer {
        self.with(Address(self.value.cast_mut().cast()))
    }
}

impl Buffer {
    #[inline]
    pub(crate) fn is_in_place(self) -> bool {
        self.value.0 as isize == MPI_IN_PLACE
    }

    #[inline]
    pub(crate) fn address(self) -> *mut u8 {
        self.value.0
    }

    /// The address, checked for use with `bytes` of data.
    #[inline]
    pub(crate) fn holding(self, bytes: usize) -> Result<NonNull<u8>> {
        if let Some(address) = NonNull::new(self.value.0).filter(|_| !self.is_in_place()) {
            Ok(address)
        } else if bytes == 0 {
            Ok(NonNull::dangling())
        } else if self.is_in_place() {
            Err(self.error(MPI_ERR_BUFFER, "cannot be MPI_IN_PLACE here"))
        } else {
            Err(self.error(MPI_ERR_BUFFER, "is a null pointer"))
        }
    }
}

impl Arg<*mut c_void> {
    #[inline]
    pub(crate) unsafe fn buffer(self) -> Buffer {
        self.with(Address(self.value.cast()))
    }
}

impl<F> Arg<Option<F>> {
    pub(crate) fn callback(self) -> Result<F> {
        let name = self.name;
        self.value
            .ok_or_else(|| named_error(name, MPI_ERR_ARG, "is a null pointer"))
    }
}
