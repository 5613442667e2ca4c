//! Device memory, and addresses within it. Offsets, ranges and lengths count elements.

use crate::{Device, Error, LogEntry, Result};
use bytemuck::{Pod, Zeroable};
use std::{fmt, marker::PhantomData, ops::Range};

/// A device address, as a kernel's parameter struct holds it.
#[repr(transparent)]
pub struct Ptr<T>(u64, PhantomData<fn() -> T>);

impl<T> Ptr<T> {
    pub const fn null() -> Self {
        Self(0, PhantomData)
    }

    pub const fn is_null(self) -> bool {
        self.0 == 0
    }

    pub const fn address(self) -> u64 {
        self.0
    }

    #[expect(clippy::should_implement_trait, reason = "named after the method of raw pointers")]
    pub fn add(self, elements: usize) -> Self {
        Self(self.0 + (elements * size_of::<T>()) as u64, PhantomData)
    }

    pub const fn cast<U>(self) -> Ptr<U> {
        Ptr(self.0, PhantomData)
    }
}

// Derived impls would ask the same of `T`.
impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Default for Ptr<T> {
    fn default() -> Self {
        Self::null()
    }
}

impl<T> PartialEq for Ptr<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Ptr<T> {}

impl<T> fmt::Debug for Ptr<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

// SAFETY: a transparent u64.
unsafe impl<T> Zeroable for Ptr<T> {}
// SAFETY: a transparent u64.
unsafe impl<T: 'static> Pod for Ptr<T> {}

/// May be dropped while launches that use it are in flight; on a GPU the drop waits for them.
pub struct Buffer<T> {
    pub(crate) device: Device,
    ptr: Ptr<T>,
    len: usize,
}

impl<T: Pod> Buffer<T> {
    pub(crate) fn new(device: Device, address: u64, len: usize) -> Self {
        Self { device, ptr: Ptr(address, PhantomData), len }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn ptr(&self) -> Ptr<T> {
        self.ptr
    }

    /// May return before the device has the values, but is done with `values` by then.
    pub fn write(&self, offset: usize, values: &[T]) -> Result<()> {
        let (address, bytes) = self.span(offset..offset.saturating_add(values.len()))?;
        self.device.stream().backend_for(LogEntry::Upload { bytes })?.write(address, bytemuck::cast_slice(values))
    }

    pub fn read(&self) -> Result<Vec<T>> {
        self.read_range(0..self.len)
    }

    pub fn read_range(&self, range: Range<usize>) -> Result<Vec<T>> {
        let (address, bytes) = self.span(range.clone())?;
        let mut values = bytemuck::try_zeroed_vec(range.len()).map_err(|()| Error::OutOfMemory { bytes })?;
        self.device
            .stream()
            .backend_for(LogEntry::Download { bytes })?
            .read(address, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Sets every byte of these elements to `value`.
    pub fn fill_bytes(&self, range: Range<usize>, value: u8) -> Result<()> {
        let (address, bytes) = self.span(range)?;
        self.device.stream().backend_for(LogEntry::Fill { bytes })?.fill(address, bytes, value)
    }

    /// Copies `other[range]` to `self[offset..]`. The two must not overlap.
    pub fn copy_from(&self, offset: usize, other: &Self, range: Range<usize>) -> Result<()> {
        let (to, _) = self.span(offset..offset.saturating_add(range.len()))?;
        let (from, bytes) = other.span(range)?;
        if !self.device.same_as(&other.device) || to.abs_diff(from) < bytes as u64 {
            return Err(Error::Invalid("a copy needs two separate ranges on one device".into()));
        }
        self.device.stream().backend_for(LogEntry::Copy { bytes })?.copy(to, from, bytes)
    }

    /// Promises that no kernel will write it, as of weights. Kernels may then read it before they wait for their predecessor.
    pub fn into_constant(self) -> Self {
        self.device.stream().annotated().make_constant(self.ptr.0);
        self
    }

    /// Says that these elements are of no more use. To the checks, they are unwritten again.
    pub fn discard(&self, range: Range<usize>) -> Result<()> {
        let (address, bytes) = self.span(range)?;
        self.device.stream().annotated().discard(address, bytes);
        Ok(())
    }

    fn span(&self, range: Range<usize>) -> Result<(u64, usize)> {
        if range.start > range.end || range.end > self.len {
            return Err(Error::Invalid(format!("elements {range:?} are not within a buffer of {}", self.len)));
        }
        Ok((self.ptr.add(range.start).0, range.len() * size_of::<T>()))
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} elements at {:?}", self.len, self.ptr)
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        self.device.stream().free(self.ptr.0);
    }
}
