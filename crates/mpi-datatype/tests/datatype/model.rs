//! A type map as the MPI standard defines it: a list of every entry. The fuzzer uses this too.

use mpi_datatype::{Basic, Datatype, Distribution, Order, Region, Run, Share, Slab};

/// No type with more entries, or that reaches further, is built on.
const MAX_ENTRIES: usize = 600;
const MAX_REACH: isize = 20_000;

/// Choices that are read from bytes, and are all 0 once those run out.
struct Script<'a>(&'a [u8]);

impl Script<'_> {
    fn below(&mut self, bound: usize) -> usize {
        let mut byte = || usize::from(*self.0.split_off_first().unwrap_or(&0));
        (if bound > 256 {
            byte() << 8 | byte()
        } else {
            byte()
        }) % bound
    }

    fn count(&mut self) -> usize {
        [1, 2, 3, 1, 2, 0, 4, 5, 9, 17, 40][self.below(11)]
    }

    fn signed(&mut self, reach: usize) -> isize {
        self.below(reach + reach / 4) as isize - reach as isize / 4
    }
}

#[derive(Clone, Default)]
struct Map {
    entries: Vec<(isize, Basic)>,
    lower_marks: Vec<isize>,
    upper_marks: Vec<isize>,
    /// The ends of padded structs, which count as data does.
    padded_ends: Vec<isize>,
    align: usize,
}

impl Map {
    fn data_ends(&self) -> impl Iterator<Item = isize> {
        self.entries
            .iter()
            .map(|(at, basic)| at + basic.size as isize)
    }

    fn true_bounds(&self) -> (isize, isize) {
        let lowest = self.entries.iter().map(|entry| entry.0).min();
        (lowest.unwrap_or(0), self.data_ends().max().unwrap_or(0))
    }

    fn lower_bound(&self) -> isize {
        *self
            .lower_marks
            .iter()
            .min()
            .unwrap_or(&self.true_bounds().0)
    }

    fn extent(&self) -> isize {
        let unmarked = self.data_ends().chain(self.padded_ends.clone()).max();
        self.upper_marks
            .iter()
            .copied()
            .max()
            .or(unmarked)
            .unwrap_or(0)
            - self.lower_bound()
    }

    fn add(&mut self, item: &Self, offsets: impl IntoIterator<Item = isize>) {
        for by in offsets {
            self.entries
                .extend(item.entries.iter().map(|&(at, basic)| (at + by, basic)));
            // Only the outermost can matter, and keeping all would cost the fuzzer its memory.
            self.lower_marks
                .extend(item.lower_marks.iter().min().map(|at| at + by));
            self.upper_marks
                .extend(item.upper_marks.iter().max().map(|at| at + by));
            self.padded_ends
                .extend(item.padded_ends.iter().max().map(|at| at + by));
            if !item.entries.is_empty() {
                self.align = self.align.max(item.align);
            }
        }
    }

    fn add_block(&mut self, item: &Self, len: usize, offset: isize) {
        let extent = item.extent();
        self.add(item, (0..len as isize).map(|index| offset + index * extent));
    }

    fn blocks(&self, blocks: impl IntoIterator<Item = (usize, isize)>) -> Self {
        let mut whole = Self::default();
        for (len, offset) in blocks {
            whole.add_block(self, len, offset);
        }
        whole
    }

    fn resized(self, lower_bound: isize, extent: isize) -> Self {
        Self {
            lower_marks: vec![lower_bound],
            upper_marks: vec![lower_bound + extent],
            ..self
        }
    }

    /// The items of an array for which `takes(axis, index)` holds on every axis.
    fn array(&self, sizes: &[usize], order: Order, takes: impl Fn(usize, usize) -> bool) -> Self {
        let mut axes: Vec<_> = (0..sizes.len()).collect();
        if order == Order::RowMajor {
            axes.reverse();
        }
        let (total, extent) = (sizes.iter().product(), self.extent());
        let taken = (0..total).filter(|&(mut position)| {
            axes.iter().all(|&axis| {
                let index = position % sizes[axis];
                position /= sizes[axis];
                takes(axis, index)
            })
        });
        self.blocks(taken.map(|position| (1, position as isize * extent)))
            .resized(0, total as isize * extent)
    }

    fn bytes(&self) -> Vec<isize> {
        self.entries
            .iter()
            .flat_map(|&(at, basic)| at..at + basic.size as isize)
            .collect()
    }
}

type Pair = (Datatype, Map);

fn basic(id: u16, size: usize, align: usize) -> Pair {
    let entries = vec![(0, Basic { id, size })];
    (
        Datatype::basic(id, size, align),
        Map {
            entries,
            align,
            ..Map::default()
        },
    )
}

fn structure(script: &mut Script, known: &[Pair]) -> Pair {
    let (mut fields, mut map, mut next) = (Vec::new(), Map::default(), 0);
    let (lower, upper) = (Datatype::lower_marker(), Datatype::upper_marker());
    for _ in 0..script.below(7) {
        let offset = if script.below(2) == 0 {
            next
        } else {
            script.signed(100)
        };
        match script.below(16) {
            0 => {
                fields.push((1, offset, &lower));
                map.lower_marks.push(offset);
            }
            1 => {
                fields.push((1, offset, &upper));
                map.upper_marks.push(offset);
            }
            _ => {
                let ((datatype, item), len) =
                    (&known[script.below(known.len())], script.count() % 6);
                fields.push((len, offset, datatype));
                map.add_block(item, len, offset);
                next = offset + len as isize * item.extent();
            }
        }
    }
    if map.upper_marks.is_empty() && !map.entries.is_empty() {
        let extent = (map.extent()..).find(|extent| extent % map.align as isize == 0);
        map.padded_ends.push(map.lower_bound() + extent.unwrap());
    }
    (Datatype::structure(fields).unwrap(), map)
}

fn array(script: &mut Script, (old, map): &Pair) -> Pair {
    let order = [Order::RowMajor, Order::ColumnMajor][script.below(2)];
    let sizes: Vec<_> = (0..=script.below(3))
        .map(|axis| 1 + script.below(12 >> axis))
        .collect();
    if script.below(2) == 0 {
        let slab = |&size| {
            let start = script.below(size);
            Slab {
                size,
                start,
                len: size - start - script.below(size - start + 1) / 2,
            }
        };
        let slabs: Vec<_> = sizes.iter().map(slab).collect();
        let takes =
            |axis: usize, index: usize| index.wrapping_sub(slabs[axis].start) < slabs[axis].len;
        return (
            old.subarray(&slabs, order).unwrap(),
            map.array(&sizes, order, takes),
        );
    }
    let share = |&size: &usize| {
        let (owners, extra) = (1 + script.below(3), script.below(3));
        let least = size.div_ceil(owners);
        let (distribution, block) = match script.below(3) {
            0 => (Distribution::Cyclic(1 + extra), 1 + extra),
            1 => (Distribution::Block(None), least),
            _ => (Distribution::Block(Some(least + extra)), least + extra),
        };
        (
            Share {
                size,
                distribution,
                owners,
                owner: script.below(owners),
            },
            block,
        )
    };
    let (shares, blocks): (Vec<_>, Vec<_>) = sizes.iter().map(share).unzip();
    let takes =
        |axis: usize, index| index / blocks[axis] % shares[axis].owners == shares[axis].owner;
    (
        old.darray(&shares, order).unwrap(),
        map.array(&sizes, order, takes),
    )
}

fn derive(script: &mut Script, known: &[Pair]) -> Pair {
    // Half the time it builds on the newest, so that types grow deep.
    let pair = &known[known.len() - 1 - script.below(2) * script.below(known.len())];
    let (old, map) = pair;
    let (count, len, extent) = (script.count(), script.count() % 6, map.extent());
    let strided = |stride| map.blocks((0..count as isize).map(|index| (len, index * stride)));
    let (made, map) = match script.below(12) {
        0 => (old.contiguous(count), map.blocks([(count, 0)])),
        1 => {
            let stride = script.signed(8);
            (old.vector(count, len, stride), strided(stride * extent))
        }
        2 => {
            let stride = script.signed(100);
            (old.hvector(count, len, stride), strided(stride))
        }
        3 => {
            let blocks: Vec<_> = (0..count)
                .map(|_| (script.below(4), script.signed(12)))
                .collect();
            let bytes = blocks.iter().map(|&(len, index)| (len, index * extent));
            (old.indexed(blocks.clone()), map.blocks(bytes))
        }
        4 => {
            let blocks: Vec<_> = (0..count)
                .map(|_| (script.below(4), script.signed(200)))
                .collect();
            (old.hindexed(blocks.clone()), map.blocks(blocks))
        }
        5 => {
            let indices: Vec<_> = (0..count as isize)
                .map(|index| index + script.signed(4) / 2)
                .collect();
            let bytes = indices.iter().map(|index| (len, index * extent));
            (old.indexed_block(len, indices.clone()), map.blocks(bytes))
        }
        6 => {
            let offsets: Vec<_> = (0..count).map(|_| script.signed(200)).collect();
            let bytes = offsets.iter().map(|&offset| (len, offset));
            (old.hindexed_block(len, offsets.clone()), map.blocks(bytes))
        }
        7 => {
            let (bound, extent) = (script.signed(20), script.signed(100));
            (
                old.resized(bound, extent),
                map.clone().resized(bound, extent),
            )
        }
        8 => return array(script, pair),
        _ => return structure(script, known),
    };
    (made.unwrap(), map)
}

fn check_description((datatype, map): &Pair) {
    let (low, high) = map.true_bounds();
    assert_eq!(
        datatype.size(),
        map.entries.iter().map(|entry| entry.1.size).sum()
    );
    assert_eq!(
        (datatype.lower_bound(), datatype.extent()),
        (map.lower_bound(), map.extent())
    );
    assert_eq!(
        (datatype.true_lower_bound(), datatype.true_extent()),
        (low, (high - low) as usize)
    );
    if let Some(&(_, first)) = map.entries.first() {
        let uniform = map.entries.iter().all(|entry| entry.1 == first);
        assert_eq!(datatype.element(), uniform.then_some(first));
    }
}

fn check_values(script: &mut Script, datatype: &Datatype, count: usize, items: &Map) {
    let mut basics = Vec::new();
    datatype
        .for_each_basic(count, |basic, values| basics.extend(vec![basic; values]))
        .unwrap();
    assert!(basics.iter().eq(items.entries.iter().map(|entry| &entry.1)));
    let values = script.below(basics.len() + 1);
    let bytes = basics[..values].iter().map(|basic| basic.size).sum();
    assert_eq!(datatype.bytes_of(values), Some(bytes));
    assert_eq!(datatype.values_in(bytes), Some(values));
    if let Some(next) = basics.get(values) {
        assert_eq!(
            datatype.values_in(bytes + 1),
            (next.size == 1).then_some(values + 1)
        );
    }
}

fn runs_of(places: &[isize]) -> Vec<Run> {
    let runs = places.chunk_by(|a, b| a + 1 == *b);
    runs.map(|run| Run {
        offset: run[0],
        len: run.len(),
    })
    .collect()
}

/// Checks that the packed bytes of `count` items come from `places`, and go back to them.
fn check_copies(script: &mut Script, datatype: &Datatype, count: usize, places: &[isize]) {
    let low = places.iter().copied().min().unwrap_or(0);
    let high = places.iter().max().map_or(0, |last| last + 1);
    assert_eq!(datatype.span(count), Ok(low..high));
    let index = |&place: &isize| (place - low) as usize;
    let mut memory: Vec<_> = (0..high - low).map(|at| (at % 251 + 1) as u8).collect();
    let expected: Vec<_> = places.iter().map(|place| memory[index(place)]).collect();
    let mut only_data = vec![0; memory.len()];
    for place in places {
        only_data[index(place)] = memory[index(place)];
    }

    let mut cuts: Vec<_> = (0..script.below(5))
        .map(|_| script.below(places.len() + 1))
        .collect();
    cuts.extend([0, places.len()]);
    cuts.sort();
    let (mut packed, mut unpacked) = (vec![0; places.len()], vec![0; memory.len()]);
    // The slices begin at the lowest byte.
    let moved = Datatype::structure([(count, -low, datatype)]).unwrap();
    for piece in cuts.windows(2).rev().map(|cut| cut[0]..cut[1]) {
        moved
            .pack(&memory, 1, piece.start, &mut packed[piece.clone()])
            .unwrap();
        moved
            .unpack(&mut unpacked, 1, piece.start, &expected[piece])
            .unwrap();
    }
    assert!(packed == expected && unpacked == only_data);

    packed.fill(0);
    unpacked.fill(0);
    let region = |bytes: &mut [u8]| {
        Region::new(bytes.as_mut_ptr().wrapping_offset(-low), count, datatype).unwrap()
    };
    let (from, to) = (region(&mut memory), region(&mut unpacked));
    // SAFETY: each region spans its own vector.
    unsafe {
        from.pack(cuts[1], &mut packed[cuts[1]..]);
        from.pack(0, &mut packed[..cuts[1]]);
        assert_eq!(from.copy_to(&to), places.len());
    }
    assert!(packed == expected && unpacked == only_data);
}

/// Builds types as `script` says, and checks them.
pub(crate) fn check(script: &[u8]) {
    let script = &mut Script(script);
    let odd = 1 + script.below(150);
    let mut known = vec![
        basic(1, 1, 1),
        basic(2, odd, 1),
        basic(3, 2, 2),
        basic(4, 8, 8),
        basic(5, 4, 4),
    ];
    for _ in 0..=script.below(6) {
        let pair = derive(script, &known);
        check_description(&pair);
        let (low, high) = pair.1.true_bounds();
        if pair.1.entries.len() <= MAX_ENTRIES
            && high.max(-low).max(pair.1.extent().abs()) <= MAX_REACH
        {
            known.push(pair);
        }
    }
    let (datatype, map) = known.pop().unwrap();
    let count = (script.count() * script.count())
        .min(1 + 20_000 / (datatype.size() + map.extent().unsigned_abs() / 8 + 1));
    let items = map.blocks([(count, 0)]);
    let places = items.bytes();
    check_values(script, &datatype, count, &items);
    let skip = script.below(places.len() + 1);
    assert!(
        datatype
            .runs(count, skip)
            .unwrap()
            .eq(runs_of(&places[skip..]))
    );
    assert!(!datatype.is_contiguous(count) || runs_of(&places).len() <= 1);
    check_copies(script, &datatype, count, &places);
}
