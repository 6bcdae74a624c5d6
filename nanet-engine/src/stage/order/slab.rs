//! Numbered items in one vector, which link to each other by their numbers.

use std::num::NonZeroU32;
use std::ops::{Index, IndexMut, Range};

use super::memory::{Memory, reserve};
use crate::error::Result;
use crate::prefault::touch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Id(NonZeroU32);

#[derive(Default)]
pub struct Slab<T> {
    /// The first is never used.
    items: Vec<T>,
    /// The last to be freed is the first to be used again, while it is still in the cache.
    free: Vec<Id>,
}

impl<T: Default> Slab<T> {
    pub const BYTES_PER_ITEM: usize = size_of::<T>() + size_of::<Id>();

    pub fn new(most: usize) -> Result<Self> {
        let mut items = reserve(most + 1)?;
        items.push(T::default());
        Ok(Self { items, free: reserve(most)? })
    }

    pub fn prefault(&mut self, count: usize) {
        touch(&mut self.items.spare_capacity_mut()[..count]);
        touch(&mut self.free.spare_capacity_mut()[..count]);
    }

    pub fn populate(&self, memory: &Memory, items: Range<usize>) {
        memory.populate(&self.items, items.clone());
        memory.populate(&self.free, items);
    }

    /// How many are in use.
    #[inline]
    pub fn len(&self) -> usize {
        self.items.len() - 1 - self.free.len()
    }

    /// Takes an item into use. It is as its last user left it.
    #[inline(always)]
    pub fn add(&mut self) -> Id {
        self.free.pop().unwrap_or_else(|| self.extend())
    }

    #[inline(never)]
    fn extend(&mut self) -> Id {
        let number = NonZeroU32::new(self.items.len() as u32).expect("the first is there");
        self.items.push(T::default());
        Id(number)
    }

    #[inline(always)]
    pub fn free(&mut self, id: Id) {
        self.free.push(id);
    }
}

impl<T> Index<Id> for Slab<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id) -> &T {
        &self.items[id.0.get() as usize]
    }
}

impl<T> IndexMut<Id> for Slab<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.items[id.0.get() as usize]
    }
}
