use std::marker::PhantomData;

use bytemuck::{Pod, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut};

use super::Buffer;
use crate::memory::{ALIGNMENT, Shared};
use crate::{Address, Error, Result, StreamRef};

/// A [`Buffer`] that counts in elements. New ones are uninitialised.
#[derive(Debug)]
pub struct Vector<'s, T> {
    buffer: Buffer<'s>,
    element: PhantomData<T>,
}

impl<'s, T: Pod> Vector<'s, T> {
    const ELEMENT: usize = {
        assert!(size_of::<T>() > 0 && align_of::<T>() <= ALIGNMENT, "an element is empty, or aligned to more than 256");
        size_of::<T>()
    };

    pub fn new(resource: Shared, len: usize, stream: StreamRef<'s>) -> Result<Self> {
        Ok(Self { buffer: Buffer::new(resource, Self::bytes(len)?, stream)?, element: PhantomData })
    }

    pub fn from_host(resource: Shared, values: &[T], stream: StreamRef<'s>) -> Result<Self> {
        Ok(Self { buffer: Buffer::from_host(resource, cast_slice(values), stream)?, element: PhantomData })
    }

    pub fn address(&self) -> Address {
        self.buffer.address()
    }

    pub fn len(&self) -> usize {
        self.buffer.len() / Self::ELEMENT
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    pub fn capacity(&self) -> usize {
        self.buffer.capacity() / Self::ELEMENT
    }

    pub fn resize(&mut self, len: usize) -> Result {
        self.buffer.resize(Self::bytes(len)?)
    }

    /// Makes room for `capacity` elements in all.
    pub fn reserve(&mut self, capacity: usize) -> Result {
        self.buffer.reserve(Self::bytes(capacity)?)
    }

    pub fn shrink_to_fit(&mut self) -> Result {
        self.buffer.shrink_to_fit()
    }

    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self { buffer: self.buffer.try_clone()?, element: PhantomData })
    }

    /// Waits for the stream.
    pub fn get(&self, index: usize) -> Result<T> {
        let mut value = T::zeroed();
        self.buffer.copy_to_host(self.offset(index)?, bytes_of_mut(&mut value)).map(|()| value)
    }

    /// Waits for the stream.
    pub fn set(&mut self, index: usize, value: T) -> Result {
        self.buffer.copy_from_host(self.offset(index)?, bytes_of(&value))
    }

    /// Overwrites the elements from `start` on, and waits for the stream.
    pub fn copy_from_host(&mut self, start: usize, values: &[T]) -> Result {
        self.buffer.copy_from_host(Self::bytes(start)?, cast_slice(values))
    }

    pub fn to_vec(&self) -> Result<Vec<T>> {
        let mut values = vec![T::zeroed(); self.len()];
        self.buffer.copy_to_host(0, cast_slice_mut(&mut values)).map(|()| values)
    }

    /// See [`Buffer::set_stream`].
    pub fn set_stream(&mut self, stream: StreamRef<'s>) -> Result {
        self.buffer.set_stream(stream)
    }

    /// See [`Buffer::record_use`].
    pub fn record_use(&mut self, stream: StreamRef<'s>) -> Result {
        self.buffer.record_use(stream)
    }

    pub fn buffer(&self) -> &Buffer<'s> {
        &self.buffer
    }

    pub fn into_buffer(self) -> Buffer<'s> {
        self.buffer
    }

    fn bytes(count: usize) -> Result<usize> {
        let overflow = || Error::Invalid(format!("the size of {count} elements of {} bytes overflows", Self::ELEMENT));
        count.checked_mul(Self::ELEMENT).ok_or_else(overflow)
    }

    fn offset(&self, index: usize) -> Result<usize> {
        let past_end = || Error::Invalid(format!("there is no element {index} in a vector of {}", self.len()));
        (index < self.len()).then(|| index * Self::ELEMENT).ok_or_else(past_end)
    }
}

/// One value, such as a kernel's result.
#[derive(Debug)]
pub struct Scalar<'s, T>(Vector<'s, T>);

impl<'s, T: Pod> Scalar<'s, T> {
    pub fn new(resource: Shared, value: T, stream: StreamRef<'s>) -> Result<Self> {
        Vector::from_host(resource, &[value], stream).map(Self)
    }

    /// Does not wait for the stream.
    pub fn uninitialised(resource: Shared, stream: StreamRef<'s>) -> Result<Self> {
        Vector::new(resource, 1, stream).map(Self)
    }

    pub fn address(&self) -> Address {
        self.0.address()
    }

    /// Waits for the stream.
    pub fn get(&self) -> Result<T> {
        self.0.get(0)
    }

    /// Waits for the stream.
    pub fn set(&mut self, value: T) -> Result {
        self.0.set(0, value)
    }

    /// See [`Buffer::set_stream`].
    pub fn set_stream(&mut self, stream: StreamRef<'s>) -> Result {
        self.0.set_stream(stream)
    }

    /// See [`Buffer::record_use`].
    pub fn record_use(&mut self, stream: StreamRef<'s>) -> Result {
        self.0.record_use(stream)
    }
}
