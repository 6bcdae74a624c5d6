//! The least of some numbered values: a tournament tree.

use std::iter;

pub struct Least<T> {
    /// Node 1 is the root, and the second half are the values.
    nodes: Vec<T>,
    /// What stands for no value. It is the greatest.
    none: T,
}

impl<T: Copy + Ord> Least<T> {
    /// It takes up to `most` values without allocating.
    pub fn new(most: usize, none: T) -> Self {
        let mut nodes = Vec::with_capacity(2 * most.next_power_of_two());
        nodes.extend([none; 2]);
        Self { nodes, none }
    }

    #[inline(always)]
    pub fn get(&self) -> T {
        self.nodes[1]
    }

    #[inline(always)]
    pub fn set(&mut self, index: usize, mut value: T) {
        while index >= self.nodes.len() / 2 {
            self.double();
        }
        let mut node = self.nodes.len() / 2 + index;
        while node > 0 && self.nodes[node] != value {
            self.nodes[node] = value;
            (value, node) = (value.min(self.nodes[node ^ 1]), node / 2);
        }
    }

    #[cold]
    fn double(&mut self) {
        let count = self.nodes.len() / 2;
        self.nodes.extend_from_within(count..);
        self.nodes.extend(iter::repeat_n(self.none, count));
        for node in (1..2 * count).rev() {
            self.nodes[node] = self.nodes[2 * node].min(self.nodes[2 * node + 1]);
        }
    }
}
