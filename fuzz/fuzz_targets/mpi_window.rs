//! Sends a window's target arbitrary batches, which must neither panic it nor reach past its part.

#![no_main]

use arbitrary::Arbitrary;
use eager_rndv::{Engine, Envelope, Mode, Peer, Tag, sim};
use libfuzzer_sys::fuzz_target;
use mpi_group::Group;
use mpi_window::{Backing, Config, LAYER, Windows};

#[derive(Arbitrary, Debug)]
struct Input<'a> {
    seed: u64,
    is_dynamic: bool,
    steps: Vec<Step<'a>>,
}

#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Message { tag: u8, word: u8, bytes: &'a [u8] },
    Active { word: u8, bytes: &'a [u8] },
}

const PART: usize = 256;

fuzz_target!(|input: Input<'_>| {
    let mut memory = [0u8; 3 * PART];
    let part = &raw mut memory[PART..2 * PART];
    let (seed, context) = (input.seed, Config::default().context);
    let network = sim::Config {
        seed,
        ..sim::Config::default()
    };
    // SAFETY: they are dropped after their engine, and only the simulator touches the memory.
    let mut windows = unsafe { Windows::new(Peer(1), Config::default()) };
    let mut ends = sim::network(2, network).into_iter();
    let [mut origin, mut target] = [(); 2]
        .map(|()| Engine::<_, &[u8], &mut [u8]>::new(ends.next().unwrap(), 2, Default::default()));
    // SAFETY: the memory outlives the window, and the other descriptor is never used to reach memory.
    unsafe {
        let backing = match input.is_dynamic {
            true => Backing::Dynamic,
            false => Backing::Given(part),
        };
        let offer = windows.offer(target.transport_mut(), &Group::world(2), backing, 1);
        let descriptors = [offer.descriptor(); 2];
        let window = windows
            .open(target.transport_mut(), offer, &descriptors)
            .unwrap();
        assert_eq!(windows.attach(&window, part).is_ok(), input.is_dynamic);
    }
    for step in input.steps {
        match step {
            Step::Message { tag, word, bytes } => {
                let envelope = Envelope {
                    peer: Peer(1),
                    context,
                    tag: Tag(u32::from(tag % 4)),
                    word: word.into(),
                };
                let _ = origin.send(envelope, bytes, Mode::Standard);
            }
            Step::Active { word, bytes } => {
                let bytes = &bytes[..bytes.len().min(eager_rndv::GRAIN)];
                origin
                    .send_active(Peer(1), LAYER, word.into(), bytes)
                    .unwrap();
            }
        }
        for _ in 0..4 {
            origin.progress();
            if target.progress() {
                windows.progress(&mut target);
            }
        }
    }
    assert_eq!([&memory[..PART], &memory[2 * PART..]], [[0; PART]; 2]);
});
