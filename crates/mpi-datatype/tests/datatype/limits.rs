use mpi_datatype::{Basic, Datatype, Distribution, Error, MAX_DEPTH, Order, Run, Share, Slab};

#[test]
fn a_billion_blocks_are_one_loop() -> Result<(), Error> {
    let vector = Datatype::of::<f64>().vector(1_000_000_000, 3, 5)?;
    let last = vector.runs(1, vector.size() - 4)?.collect::<Vec<_>>();
    assert_eq!(
        last,
        [Run {
            offset: vector.extent() - 4,
            len: 4
        }]
    );
    Ok(())
}

#[test]
fn blocks_that_abut_are_one_run() -> Result<(), Error> {
    let int = Datatype::of::<i32>();
    assert!(int.indexed_block(1, 5..1000)?.is_contiguous(7));
    assert!(Datatype::structure([(2, 0, &int), (1, 8, &Datatype::of::<f64>())])?.is_contiguous(7));
    Ok(())
}

#[test]
fn a_type_that_doubles_at_each_level_stays_small() -> Result<(), Error> {
    let (mut tree, other) = (Datatype::of::<u8>(), Datatype::basic(1, 2, 1));
    for _ in 0..55 {
        let extent = tree.extent();
        tree = Datatype::structure([
            (1, 0, &tree),
            (1, extent + 1, &other),
            (1, extent + 4, &tree),
        ])?;
    }
    assert_eq!(tree.values_in(tree.size()), Some((1 << 56) - 1));
    assert_eq!(tree.values_in(tree.size() - 1), Some((1 << 56) - 2));
    assert_eq!(tree.runs(1, tree.size() - 1)?.count(), 1);
    Ok(())
}

#[test]
fn the_deepest_type_fits_a_default_stack_and_a_deeper_one_is_refused() {
    let deepest = || {
        let (byte, mut depth) = (Datatype::basic(1, 1, 1), 0);
        let mut nested = Datatype::of::<u8>().vector(5, 1, 2).unwrap();
        let refusal = loop {
            match Datatype::structure([(1, 2, &nested), (1, 0, &byte)]) {
                Ok(deeper) => (nested, depth) = (deeper, depth + 1),
                Err(error) => break error,
            }
        };
        assert_eq!((refusal, depth + 1), (Error::TooDeep, MAX_DEPTH));
        let memory: Vec<_> = (0..nested.extent()).map(|at| (at % 2) as u8).collect();
        let mut packed = vec![1; nested.size()];
        nested.pack(&memory, 1, 0, &mut packed).unwrap();
        nested.pack(&memory, 1, 1, &mut packed[1..]).unwrap();
        assert!(packed.iter().all(|&byte| byte == 0));
        assert_eq!(nested.values_in(2), Some(2));
        assert_eq!(nested.bytes_of(2), Some(2));
    };
    let thread = std::thread::Builder::new().stack_size(2 << 20);
    thread.spawn(deepest).unwrap().join().unwrap();
}

#[test]
fn overflow_is_an_error() -> Result<(), Error> {
    let (word, half) = (Datatype::of::<u64>(), isize::MAX / 2 + 1);
    for made in [
        word.contiguous(1 << 60),
        word.hvector(1 << 60, 1, 0),
        word.vector(2, 1, half),
        word.hvector(3, 1, half),
        word.hindexed([(1, isize::MAX)]),
        word.hindexed([(1, -half), (1, half)]),
        word.resized(half, half),
    ] {
        assert_eq!(made.unwrap_err(), Error::Overflow);
    }
    assert_eq!(word.resized(0, half)?.span(3), Err(Error::Overflow));
    assert_eq!(word.packed_len(usize::MAX), Err(Error::Overflow));
    // The displacement of an empty block means nothing.
    assert_eq!(word.indexed([(0, isize::MAX), (1, 1)])?.span(1), Ok(8..16));
    Ok(())
}

#[test]
fn slices_are_checked() -> Result<(), Error> {
    let byte = Datatype::of::<u8>();
    let (forwards, backwards) = (byte.vector(2, 1, 3)?, byte.vector(2, 1, -3)?);
    let outside = |span, len| Err(Error::OutOfBounds { span, len });
    assert_eq!(forwards.pack(&[0; 7], 2, 0, &mut [0; 4]), outside(0..8, 7));
    assert_eq!(
        backwards.unpack(&mut [0; 7], 1, 0, &[0; 2]),
        outside(-3..1, 7)
    );
    let past_end = Err(Error::PastEnd {
        offset: 1,
        len: 2,
        total: 2,
    });
    assert_eq!(forwards.pack(&[0; 7], 1, 1, &mut [0; 2]), past_end);
    assert_eq!(forwards.unpack(&mut [0; 7], 1, 1, &[0; 2]), past_end);
    Ok(())
}

#[test]
fn a_wrong_dimension_is_named() {
    let byte = Datatype::of::<u8>();
    let slabs = [(4, 0, 4), (4, 2, 3)].map(|(size, start, len)| Slab { size, start, len });
    let error = byte.subarray(&slabs, Order::RowMajor).unwrap_err();
    assert_eq!(
        error.to_string(),
        "dimension 1: 3 items from 2 on do not lie within 4"
    );
    let share = Share {
        size: 9,
        distribution: Distribution::Block(Some(4)),
        owners: 2,
        owner: 0,
    };
    let error = byte.darray(&[share], Order::RowMajor).unwrap_err();
    assert_eq!(
        error.to_string(),
        "dimension 0: 2 blocks of 4 do not cover 9 items"
    );
}

#[test]
fn a_pair_is_one_element_of_two_values() -> Result<(), Error> {
    let (value, index) = (Datatype::basic(1, 8, 8), Datatype::basic(2, 4, 4));
    let pair = Datatype::structure([(1, 0, &value), (1, 8, &index)])?;
    assert_eq!((pair.element(), pair.extent()), (None, 16));
    let pairs = pair.as_element(3).vector(4, 1, 2)?;
    assert_eq!(pairs.element(), Some(Basic { id: 3, size: 12 }));
    assert_eq!(pairs.values_in(20), Some(3));
    Ok(())
}

#[test]
fn a_type_knows_whether_it_names_whole_elements_of_a_slice() -> Result<(), Error> {
    let (float, integer) = (Datatype::of::<f32>(), Datatype::of::<i32>());
    let marker = Datatype::upper_marker();
    let whole = [
        float.vector(3, 2, -4)?,
        float.hvector(1, 2, 5)?,
        float.resized(1, 3)?,
        Datatype::structure([(1, 8, &float), (0, 3, &integer), (1, 13, &marker)])?,
    ];
    for datatype in whole {
        assert!(datatype.is_made_of::<f32>(), "{datatype:?}");
        assert!(!datatype.is_made_of::<i32>() && !datatype.is_made_of::<f64>());
    }
    let others = [
        Datatype::basic(0, 4, 4),
        float.hvector(2, 1, 6)?,
        float.hindexed([(1, 2), (1, 8)])?,
        float.resized(0, 6)?.contiguous(2)?,
        Datatype::structure([(1, 0, &float), (1, 4, &integer), (1, 8, &float)])?,
    ];
    for datatype in others {
        assert!(!datatype.is_made_of::<f32>(), "{datatype:?}");
    }
    assert!(integer.contiguous(0)?.is_made_of::<f32>());
    Ok(())
}
