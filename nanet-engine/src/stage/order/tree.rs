//! Keys in order: a treap whose nodes lie in a [`Slab`], so that it never allocates.
//!
//! Work at either end takes constant time. Elsewhere it takes the logarithm of the distance from a
//! *finger*, such as the node of the same source's last record.

use super::Position;
use super::slab::{Id, Slab};

/// A tree of fewer nodes is not worth balancing.
const SMALL: usize = 128;
const LEFT: usize = 0;
const RIGHT: usize = 1;

/// A key, and the list of its parts.
#[derive(Default)]
pub struct Node {
    pub position: Position,
    pub head: Option<Id>,
    pub tail: Option<Id>,
    /// When its first part and its last came.
    pub first: u64,
    pub last: u64,
    /// Whether it is in the order's tree, and not parked or freed.
    pub is_waiting: bool,
    priority: u32,
    parent: Option<Id>,
    children: [Option<Id>; 2],
}

#[derive(Default)]
pub struct Tree {
    root: Option<Id>,
    /// The lowest node and the highest.
    ends: [Option<Id>; 2],
    pub len: usize,
    seed: u32,
}

impl Tree {
    #[inline(always)]
    pub fn lowest(&self) -> Option<Id> {
        self.ends[LEFT]
    }

    /// The node of a position, which is added if it is new. A `finger` that is waiting must be in
    /// this tree.
    #[inline(always)]
    pub fn entry(&mut self, position: Position, finger: Option<Id>, nodes: &mut Slab<Node>) -> Id {
        let mut next = match self.ends[RIGHT] {
            Some(highest) if position < nodes[highest].position => {
                self.start_for(position, finger, nodes)
            }
            highest => highest,
        };
        let (mut parent, mut side) = (None, LEFT);
        while let Some(id) = next {
            if nodes[id].position == position {
                return id;
            }
            (parent, side) = (next, usize::from(position > nodes[id].position));
            next = nodes[id].children[side];
        }

        let id = nodes.add();
        nodes[id] = Node { position, parent, first: u64::MAX, ..Node::default() };
        match parent {
            None => (self.root, self.ends) = (Some(id), [Some(id); 2]),
            Some(parent) => nodes[parent].children[side] = Some(id),
        }
        if self.ends[side] == parent {
            self.ends[side] = Some(id);
        }
        self.len += 1;
        if self.len > SMALL {
            self.balance(id, nodes);
        }
        id
    }

    /// A node whose subtree has the place of `position`.
    #[inline]
    fn start_for(&self, position: Position, finger: Option<Id>, nodes: &Slab<Node>) -> Option<Id> {
        let is_before = |id: &Id| nodes[*id].position <= position;
        let Some(mut id) = finger.filter(|&id| nodes[id].is_waiting).filter(is_before) else {
            return self.lowest().filter(|&id| position <= nodes[id].position).or(self.root);
        };
        while let Some(parent) = nodes[id].parent.filter(is_before) {
            id = parent;
        }
        Some(id)
    }

    fn balance(&mut self, id: Id, nodes: &mut Slab<Node>) {
        self.seed = self.seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        nodes[id].priority = self.seed;
        while nodes[id].parent.is_some_and(|parent| nodes[parent].priority < self.seed) {
            self.rotate_up(id, nodes);
        }
    }

    /// Takes a node out, and frees it. It can be read until the next is added.
    #[inline(always)]
    pub fn remove(&mut self, id: Id, nodes: &mut Slab<Node>) {
        while let [Some(left), Some(right)] = nodes[id].children {
            let is_left_first = nodes[left].priority > nodes[right].priority;
            self.rotate_up(if is_left_first { left } else { right }, nodes);
        }
        let Node { parent, children: [left, right], .. } = nodes[id];
        self.replace(id, parent, left.or(right), nodes);
        for side in [LEFT, RIGHT] {
            if self.ends[side] == Some(id) {
                let (mut end, mut next) = (parent, left.or(right));
                while let Some(node) = next {
                    (end, next) = (next, nodes[node].children[side]);
                }
                self.ends[side] = end;
            }
        }
        (nodes[id].is_waiting, self.len) = (false, self.len - 1);
        nodes.free(id);
    }

    fn rotate_up(&mut self, id: Id, nodes: &mut Slab<Node>) {
        let Some(parent) = nodes[id].parent else { return };
        let side = usize::from(nodes[parent].children[RIGHT] == Some(id));
        let inner = nodes[id].children[1 - side].replace(parent);
        self.replace(id, Some(parent), inner, nodes);
        let above = nodes[parent].parent.replace(id);
        self.replace(parent, above, Some(id), nodes);
    }

    /// Puts `new` where `old` hangs under `parent`.
    #[inline(always)]
    fn replace(&mut self, old: Id, parent: Option<Id>, new: Option<Id>, nodes: &mut Slab<Node>) {
        match parent.map(|parent| &mut nodes[parent].children) {
            Some(children) => children[usize::from(children[RIGHT] == Some(old))] = new,
            None => self.root = new,
        }
        if let Some(new) = new {
            nodes[new].parent = parent;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::iter;

    use super::*;

    #[test]
    fn it_holds_what_a_sorted_map_does_and_stays_shallow() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut tree, mut nodes) = (Tree::default(), Slab::new(4000).unwrap());
        let (mut model, mut finger) = (BTreeMap::new(), None);
        for step in 0..60_000 {
            // It grows and runs empty by turns, with more disorder or less.
            let (is_growing, disorder) =
                (step / 5000 % 2 == 0, [0, 3, 900][step as usize / 10_000 % 3]);
            if rng.u8(..10) < if is_growing { 7 } else { 2 } {
                let position = step + rng.i128(0..=disorder);
                let id = tree.entry(position, finger, &mut nodes);
                assert_eq!(*model.entry(position).or_insert(id), id);
                (nodes[id].is_waiting, finger) = (true, Some(id));
                assert!(iter::successors(Some(id), |&id| nodes[id].parent).count() < SMALL + 40);
            } else if let Some((&position, &id)) = model.range(rng.i128(0..=step)..).next() {
                tree.remove(id, &mut nodes);
                model.remove(&position);
            }
            let ends = [model.values().next(), model.values().next_back()].map(|id| id.copied());
            assert_eq!((tree.ends, tree.len, nodes.len()), (ends, model.len(), model.len()));
        }
    }
}
