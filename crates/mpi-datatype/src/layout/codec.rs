//! Layouts as bytes.
//!
//! Every number is a zigzag LEB128. The encoding is the number of nodes, the nodes, each after all
//! that it holds, and then a part. A part is an offset and an item. An item is the length of a run,
//! or `-1 - n` for the `n`th node. A node is a positive count, a stride and an item for a loop, or
//! a negated count and that many parts for a list, each offset counting from the one before.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Builder, Layout, Node, Placed, Shape};
use crate::checked::add;
use crate::error::{Error, Result};

pub(crate) fn put(out: &mut Vec<u8>, number: isize) {
    let mut bits = (number << 1 ^ number >> (isize::BITS - 1)) as usize;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

pub(crate) fn take(input: &mut &[u8]) -> Result<isize> {
    let mut bits = 0_u128;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = input
            .split_off_first()
            .ok_or(Error::Malformed("it is cut short"))?;
        bits |= u128::from(byte & 0x7f) << shift;
        if let (..0x80, Ok(bits)) = (byte, usize::try_from(bits)) {
            return Ok((bits >> 1) as isize ^ -(bits as isize & 1));
        }
    }
    Err(Error::Malformed("a number is too long"))
}

pub(crate) fn take_as<T: TryFrom<isize>>(input: &mut &[u8]) -> Result<T> {
    T::try_from(take(input)?).map_err(|_| Error::Malformed("a number is out of range"))
}

#[derive(Default)]
struct Encoder {
    nodes: Vec<u8>,
    written: HashMap<*const Node, isize>,
}

pub(crate) fn encode(data: &Placed, out: &mut Vec<u8>) {
    let mut encoder = Encoder::default();
    let item = encoder.item(&data.layout);
    put(out, encoder.written.len() as isize);
    out.append(&mut encoder.nodes);
    put(out, data.offset);
    put(out, item);
}

impl Encoder {
    /// The number for `layout`, whose nodes are written if they are new.
    fn item(&mut self, layout: &Layout) -> isize {
        let Layout::Node(node) = layout else {
            return layout.size() as isize;
        };
        if let Some(&item) = self.written.get(&Arc::as_ptr(node)) {
            return item;
        }
        match &node.shape {
            Shape::Loop {
                count,
                stride,
                item,
            } => {
                for number in [*count as isize, *stride, self.item(item)] {
                    put(&mut self.nodes, number);
                }
            }
            Shape::Scatter { offsets, item } => {
                let item = self.item(item);
                self.list(offsets.iter().map(|&offset| (offset, item)));
            }
            Shape::Runs(entries) => {
                let mut start = 0;
                self.list(entries.iter().map(|entry| {
                    let len = entry.end - std::mem::replace(&mut start, entry.end);
                    (entry.offset, len as isize)
                }));
            }
            Shape::List(entries, items) => {
                let mut parts = Vec::with_capacity(items.len());
                for (entry, item) in entries.iter().zip(items) {
                    parts.push((entry.offset, self.item(item)));
                }
                self.list(parts.into_iter());
            }
        }
        let item = -1 - self.written.len() as isize;
        self.written.insert(Arc::as_ptr(node), item);
        item
    }

    fn list(&mut self, parts: impl ExactSizeIterator<Item = (isize, isize)>) {
        put(&mut self.nodes, -(parts.len() as isize));
        let mut last = 0;
        for (offset, item) in parts {
            put(&mut self.nodes, offset - last);
            put(&mut self.nodes, item);
            last = offset;
        }
    }
}

/// Builds the layout with the checks that any other gets.
pub(crate) fn decode(input: &mut &[u8]) -> Result<Placed> {
    let mut nodes = Vec::new();
    for _ in 0..take_as::<usize>(input)? {
        let count = take(input)?;
        nodes.push(if count > 0 {
            let stride = take(input)?;
            item(input, &nodes)?.repeat(0, count as usize, stride)?
        } else {
            let (mut list, mut offset) = (Builder::default(), 0);
            for _ in count..0 {
                offset = add(offset, take(input)?)?;
                list.push(item(input, &nodes)?.repeat(offset, 1, 0)?)?;
            }
            list.finish()?
        });
    }
    let offset = take(input)?;
    item(input, &nodes)?.repeat(offset, 1, 0)
}

fn item(input: &mut &[u8], nodes: &[Placed]) -> Result<Placed> {
    match take(input)? {
        len @ 0.. => Ok(Placed::run(0, len as usize)),
        node => nodes
            .get(!node as usize)
            .cloned()
            .ok_or(Error::Malformed("a node is used before it is defined")),
    }
}
