//! Reduce, gather and scatter along the reduction tree, which is binomial for a power of two.
//!
//! Cost: `⌈lg p⌉(α + o + nβ + nγ)` to reduce; `⌈lg p⌉(α + o) + nβ + nγ/2` to gather or scatter.

use std::ops::Range;

use smallvec::SmallVec;

use super::{Algorithm, Job, Method, ceil_lg};
use crate::builder::Builder;
use crate::region::Blocks;
use crate::tree::{Tree, owner};
use crate::{Region, Work};

pub(super) const REDUCE: Method = Method {
    algorithm: Algorithm::Binomial,
    work: |p, n| (Work::round(1.0, n) + Work::local(n)) * ceil_lg(p),
    build: reduce,
};

pub(super) const GATHER: Method = Method {
    algorithm: Algorithm::Binomial,
    work: |p, n| Work::round(1.0, n / ceil_lg(p)) * ceil_lg(p) + Work::local(n / 2.0),
    build: gather,
};

pub(super) const SCATTER: Method = Method {
    build: scatter,
    ..GATHER
};

/// This rank's place in the tree.
struct Node {
    /// Each child and the ranks below it, nearest first.
    children: SmallVec<[(usize, Range<usize>); 16]>,
    parent: Option<usize>,
    /// This rank and all below it.
    subtree: Range<usize>,
}

impl Node {
    fn new(b: &Builder<'_>, root: usize) -> Self {
        let mut node = Self {
            children: SmallVec::new(),
            parent: None,
            subtree: b.me()..b.me() + 1,
        };
        for sibling in Tree::new(b.size()).siblings(b.me()) {
            let joined = node.subtree.start.min(sibling.start)..node.subtree.end.max(sibling.end);
            if owner(&joined, root) != b.me() {
                node.parent = Some(owner(&joined, root));
                break;
            }
            node.children.push((owner(&sibling, root), sibling));
            node.subtree = joined;
        }
        node
    }

    /// Where the subtree's blocks lie: in `all` at the root, and in `own` at a leaf.
    fn bundle(&self, b: &mut Builder<'_>, all: Region, own: Region) -> Region {
        match self.parent {
            None => all,
            Some(_) if self.children.is_empty() => own,
            Some(_) => b.scratch(self.subtree.len() * own.len),
        }
    }

    fn part(&self, bundle: Region, block: usize, ranks: &Range<usize>) -> Region {
        Blocks::uniform(block).run(
            bundle,
            ranks.start - self.subtree.start..ranks.end - self.subtree.start,
        )
    }
}

fn reduce(b: &mut Builder<'_>, job: &Job<'_>) {
    let node = Node::new(b, job.root);
    let partial = match node.parent {
        Some(_) if !node.children.is_empty() => b.scratch(job.bytes),
        _ => job.output,
    };
    let mut held = job.input;
    for &(child, _) in &node.children {
        b.receive_reduce(child, held, partial);
        b.wait();
        held = partial;
    }
    match node.parent {
        Some(parent) => b.send(parent, held),
        None => b.copy(held, job.output),
    }
    b.wait();
}

fn gather(b: &mut Builder<'_>, job: &Job<'_>) {
    let (node, block) = (Node::new(b, job.root), job.input.len);
    let bundle = node.bundle(b, job.output, job.input);
    for (child, ranks) in &node.children {
        b.receive(*child, node.part(bundle, block, ranks));
    }
    b.copy(job.input, node.part(bundle, block, &(b.me()..b.me() + 1)));
    b.wait();
    if let Some(parent) = node.parent {
        b.send(parent, bundle);
        b.wait();
    }
}

fn scatter(b: &mut Builder<'_>, job: &Job<'_>) {
    let (node, block) = (Node::new(b, job.root), job.output.len);
    let bundle = node.bundle(b, job.input, job.output);
    if let Some(parent) = node.parent {
        b.receive(parent, bundle);
        b.wait();
    }
    for (child, ranks) in node.children.iter().rev() {
        b.send(*child, node.part(bundle, block, ranks));
    }
    b.copy(node.part(bundle, block, &(b.me()..b.me() + 1)), job.output);
    b.wait();
}
