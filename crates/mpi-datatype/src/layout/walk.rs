//! Copying all or part of a layout. A part is found by division and binary search, so there is no
//! state to keep between pieces. No part is empty, and each lies within its layout.

use std::ops::Range;

use super::{Cursor, Entry, Layout, Shape, locate};

/// An array of items with at most this many runs is copied one field at a time.
const FEW_FIELDS: usize = 16;
/// How many bytes of such an array are taken at once, so that they stay in the first-level cache.
const BATCH: usize = 4096;

impl<const PACKS: bool> Cursor<PACKS> {
    /// Copies `len` bytes, after the first `skip`, of items that are `stride` apart.
    pub(crate) unsafe fn part_of_loop(self, item: &Layout, stride: isize, skip: usize, len: usize) {
        let offset = |index: usize| stride.wrapping_mul(index as isize);
        // SAFETY: the cursor's requirement covers the part, and these whole items lie within it.
        unsafe {
            self.part_of_items(item, skip, len, offset, |at, indices| {
                at.moved(offset(indices.start), 0)
                    .items(item, indices.len(), stride);
            });
        }
    }

    /// Cuts a part into the end of one item, items for `whole` to copy, and the start of another.
    #[inline]
    unsafe fn part_of_items(
        mut self,
        item: &Layout,
        skip: usize,
        mut len: usize,
        offset: impl Fn(usize) -> isize,
        whole: impl FnOnce(Self, Range<usize>),
    ) {
        let size = item.size();
        let (mut index, skip) = if skip < size {
            (0, skip)
        } else {
            (skip / size, skip % size)
        };
        if skip > 0 {
            let head = len.min(size - skip);
            // SAFETY: the cursor's requirement covers the part, which starts with this end of an item.
            unsafe { self.moved(offset(index), 0).part(item, skip, head) };
            (self, index, len) = (self.moved(0, head), index + 1, len - head);
        }
        let (count, tail) = (len / size, len % size);
        if count > 0 {
            whole(self, index..index + count);
        }
        if tail > 0 {
            // SAFETY: the cursor's requirement covers the part, which ends with this start of an item.
            unsafe {
                self.moved(offset(index + count), len - tail)
                    .part(item, 0, tail)
            };
        }
    }

    unsafe fn part(self, layout: &Layout, skip: usize, len: usize) {
        // SAFETY: the cursor's requirement covers the part, and each case copies only that.
        unsafe {
            match layout.node().map(|node| &node.shape) {
                None => self.moved(skip as isize, 0).run(len),
                Some(Shape::Loop { stride, item, .. }) => {
                    self.part_of_loop(item, *stride, skip, len)
                }
                Some(Shape::Scatter { offsets, item }) => {
                    let whole = |at: Self, indices| at.items_at(item, &offsets[indices]);
                    self.part_of_items(item, skip, len, |index| offsets[index], whole);
                }
                Some(Shape::Runs(entries)) => {
                    self.part_of_list(entries, skip, len, |at, _, skip, len| {
                        at.moved(skip as isize, 0).run(len);
                    })
                }
                Some(Shape::List(entries, items)) => {
                    self.part_of_list(entries, skip, len, |at, index, skip, len| {
                        match len == items[index].size() {
                            true => at.all(&items[index]),
                            false => at.part(&items[index], skip, len),
                        }
                    })
                }
            }
        }
    }

    /// Gives `copy` the index of each entry that a part touches, and the part of that entry.
    #[inline]
    fn part_of_list(
        self,
        entries: &[Entry],
        skip: usize,
        len: usize,
        copy: impl Fn(Self, usize, usize, usize),
    ) {
        let (first, start) = locate(entries, skip);
        let (mut position, end) = (entries[first].end.min(skip + len), skip + len);
        copy(
            self.moved(entries[first].offset, 0),
            first,
            skip - start,
            position - skip,
        );
        for (index, entry) in entries.iter().enumerate().skip(first + 1) {
            if position >= end {
                break;
            }
            copy(
                self.moved(entry.offset, position - skip),
                index,
                0,
                entry.end.min(end) - position,
            );
            position = entry.end;
        }
    }

    pub(crate) unsafe fn all(self, layout: &Layout) {
        // SAFETY: the cursor's requirement covers the layout, and each case copies only its runs.
        unsafe {
            match layout.node().map(|node| &node.shape) {
                None => self.run(layout.size()),
                Some(Shape::Loop {
                    count,
                    stride,
                    item,
                }) => self.items(item, *count, *stride),
                Some(Shape::Scatter { offsets, item }) => self.items_at(item, offsets),
                Some(Shape::Runs(entries)) => self.each(entries).for_each(|(at, len)| at.run(len)),
                Some(Shape::List(entries, items)) => {
                    self.each(entries)
                        .zip(items)
                        .for_each(|((at, _), item)| at.all(item));
                }
            }
        }
    }

    /// The place and packed length of each entry.
    #[inline]
    fn each(self, entries: &[Entry]) -> impl Iterator<Item = (Self, usize)> {
        let mut start = 0;
        entries.iter().map(move |entry| {
            let start = std::mem::replace(&mut start, entry.end);
            (self.moved(entry.offset, start), entry.end - start)
        })
    }

    unsafe fn items_at(self, item: &Layout, offsets: &[isize]) {
        let size = item.size();
        // SAFETY: the cursor's requirement covers an item at each offset.
        unsafe {
            if item.is_run() {
                return self.scattered(size, offsets);
            }
            for (index, &offset) in offsets.iter().enumerate() {
                self.moved(offset, index * size).all(item);
            }
        }
    }

    /// Copies `count` items that are `stride` apart.
    unsafe fn items(mut self, item: &Layout, count: usize, stride: isize) {
        let (size, runs) = (item.size(), item.runs());
        // SAFETY: the cursor's requirement covers the items, and each case copies only their runs.
        unsafe {
            if item.is_run() {
                self.strided(size, count, stride, size);
            } else if let Some(&Shape::Loop {
                count: inner @ 8..,
                stride: step,
                item: Layout::Run(len),
            }) = item.node().map(|node| &node.shape)
            {
                for _ in 0..count {
                    self.strided(len, inner, step, len);
                    self = self.moved(stride, size);
                }
            } else if runs <= FEW_FIELDS && count >= 8 && size <= BATCH / 16 {
                // An item takes a cache line for each run at worst, however far apart they are.
                let footprint = stride.unsigned_abs().clamp(size, size + 64 * runs);
                let batch = (BATCH / footprint).max(8);
                for first in (0..count).step_by(batch) {
                    self.moved(stride * first as isize, size * first).fields(
                        item,
                        batch.min(count - first),
                        stride,
                        size,
                    );
                }
            } else {
                for _ in 0..count {
                    self.all(item);
                    self = self.moved(stride, size);
                }
            }
        }
    }

    /// Copies `count` of `layout`, `stride` apart in memory and `pitch` apart in the stream, as one
    /// strided loop for each of its runs.
    unsafe fn fields(self, layout: &Layout, count: usize, stride: isize, pitch: usize) {
        // SAFETY: the cursor's requirement covers this run in each of the `count` layouts.
        let run = |at: Self, len| unsafe { at.strided(len, count, stride, pitch) };
        // SAFETY: the cursor's requirement covers this part in each of the `count` layouts.
        let nested = |at: Self, item| unsafe { at.fields(item, count, stride, pitch) };
        match layout.node().map(|node| &node.shape) {
            None => run(self, layout.size()),
            Some(Shape::Loop {
                count,
                stride,
                item,
            }) => {
                (0..*count)
                    .for_each(|i| nested(self.moved(i as isize * stride, i * item.size()), item));
            }
            Some(Shape::Scatter { offsets, item }) => {
                for (i, &offset) in offsets.iter().enumerate() {
                    nested(self.moved(offset, i * item.size()), item);
                }
            }
            Some(Shape::Runs(entries)) => self.each(entries).for_each(|(at, len)| run(at, len)),
            Some(Shape::List(entries, items)) => {
                self.each(entries)
                    .zip(items)
                    .for_each(|((at, _), item)| nested(at, item));
            }
        }
    }
}
