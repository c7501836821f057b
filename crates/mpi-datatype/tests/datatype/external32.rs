//! external32 against bytes that are worked out from the standard's definition.

use mpi_datatype::{Datatype, Encoding, Error};

fn number<T>(encoding: Encoding) -> Datatype {
    Datatype::of::<T>().with_encoding(encoding)
}

/// Checks that `count` items in `memory` become `external`, and returns what that decodes to.
#[track_caller]
fn round_trip(datatype: &Datatype, count: usize, memory: &[u8], external: &[u8]) -> Vec<u8> {
    let mut packed = vec![0; datatype.external32_len(count).unwrap()];
    datatype
        .pack_external32(memory, count, &mut packed)
        .unwrap();
    assert_eq!(packed, external);
    let mut back = vec![0; memory.len()];
    datatype
        .unpack_external32(&mut back, count, external)
        .unwrap();
    back
}

#[test]
fn structs_lose_their_gaps_and_narrow_their_integers() -> Result<(), Error> {
    let item = Datatype::structure([
        (1, 0, &number::<i64>(Encoding::signed(8, 4))),
        (1, 8, &number::<u64>(Encoding::unsigned(8, 4))),
        (1, 16, &number::<[f32; 2]>(Encoding::same_size(4))),
        (1, 24, &number::<u16>(Encoding::same_size(2))),
    ])?;
    let memory = [
        &(-2_i64).to_ne_bytes()[..],
        &0xfedc_ba98_u64.to_ne_bytes(),
        &1_f32.to_ne_bytes(),
        &(-2_f32).to_ne_bytes(),
        &0x0102_u16.to_ne_bytes(),
        &[0; 6],
    ]
    .concat()
    .repeat(3);
    let external = b"\xff\xff\xff\xfe\xfe\xdc\xba\x98\x3f\x80\0\0\xc0\0\0\0\x01\x02".repeat(3);
    assert_eq!(round_trip(&item, 3, &memory, &external), memory);
    assert_eq!(
        round_trip(&item.contiguous(3)?, 1, &memory, &external),
        memory
    );
    Ok(())
}

#[test]
fn a_long_strided_stream_is_converted_in_pieces() -> Result<(), Error> {
    let evens = number::<u32>(Encoding::unsigned(4, 2)).vector(3000, 1, 2)?;
    let memory: Vec<_> = (0..3000_u32).flat_map(|value| [value, 0]).collect();
    let external: Vec<_> = (0..3000_u16).flat_map(u16::to_be_bytes).collect();
    let memory = bytemuck::cast_slice(&memory);
    assert_eq!(round_trip(&evens, 1, memory, &external), memory);
    Ok(())
}

#[test]
fn x87_numbers_widen_exactly_and_narrow_to_the_nearest() -> Result<(), Error> {
    let long_double = number::<u128>(Encoding::X87);
    let x87 = |exponent: u128, fraction: u128| (exponent << 64 | fraction).to_ne_bytes();
    let (one, top) = (0x3fff << 112, 1 << 63);
    let exact: [(_, u128); 4] = [
        (x87(0x3fff, top), one),
        (x87(0xc000, top | 1 << 62), 0xc000_8000 << 96),
        (x87(0, 1), 1 << 49),
        (x87(0x7fff, top), 0x7fff << 112),
    ];
    for (native, external) in exact {
        assert_eq!(
            round_trip(&long_double, 1, &native, &external.to_be_bytes()),
            native
        );
    }
    let rounded = [
        (one | 1 << 48, x87(0x3fff, top)),
        (one | 1 << 48 | 1, x87(0x3fff, top | 1)),
        (one | 3 << 48, x87(0x3fff, top | 2)),
        (one - 1, x87(0x3fff, top)),
        // A NaN whose payload is all in the lost bits stays a NaN.
        (0x7fff << 112 | 1, x87(0x7fff, top | 1 << 62)),
    ];
    for (external, expected) in rounded {
        let mut native = [0; 16];
        long_double.unpack_external32(&mut native, 1, &external.to_be_bytes())?;
        assert_eq!(native, expected, "{external:x}");
    }
    Ok(())
}

#[test]
fn what_cannot_be_converted_is_refused() -> Result<(), Error> {
    let (known, unknown) = (number::<u32>(Encoding::same_size(4)), Datatype::of::<u32>());
    let mixed = Datatype::structure([(1, 0, &known), (1, 4, &unknown)])?;
    assert_eq!(mixed.external32_len(1), Err(Error::NoEncoding));
    assert_eq!(unknown.external32_len(0), Ok(0));
    assert_eq!(
        known.pack_external32(&[0; 8], 2, &mut [0; 7]),
        Err(Error::External32Length { needed: 8, len: 7 })
    );
    let too_short = known.unpack_external32(&mut [0; 7], 2, &[0; 8]);
    assert!(matches!(too_short, Err(Error::OutOfBounds { .. })));
    Ok(())
}

#[test]
#[should_panic = "whole numbers"]
fn an_encoding_must_divide_its_basic_type() {
    number::<u32>(Encoding::same_size(8));
}
