//! Three origins draw tickets from one counter: its owner, a neighbour that maps it, and a process
//! that can only send messages.

use std::ptr::NonNull;

use collectives::{Element, Operation};
use eager_rndv::{Engine, Peer, Reach, sim};
use mpi_group::Group;
use mpi_window::{Access, Action, Backing, Config, Lock, Op, Shape, Windows};

fn main() -> mpi_window::Result {
    let network = sim::Config {
        mischief: 0,
        ..sim::Config::default()
    };
    let (mut ranks, mut offers) = (Vec::new(), Vec::new());
    for (me, mut end) in (0..).zip(sim::network(3, network)) {
        for peer in 0..3 {
            let is_near = me < 2 && peer < 2;
            end.set_reach(
                Peer(peer),
                if is_near {
                    Reach::Mapped
                } else {
                    Reach::Emulated
                },
            );
        }
        let backing = Backing::Allocated { len: 8, align: 8 };
        // SAFETY: each pair drops its engine first, and no memory is given.
        unsafe {
            let mut windows = Windows::new(Peer(me), Config::default());
            offers.push(windows.offer(&mut end, &Group::world(3), backing, 8));
            ranks.push((
                Engine::<_, &[u8], &mut [u8]>::new(end, 3, Default::default()),
                windows,
            ));
        }
    }
    let descriptors: Vec<_> = offers.iter().map(|offer| offer.descriptor()).collect();

    for (me, offer) in offers.into_iter().enumerate() {
        let (engine, windows) = &mut ranks[me];
        // SAFETY: they are the members' descriptors.
        let window = unsafe { windows.open(engine.transport_mut(), offer, &descriptors) }?;
        let mut lock = windows.lock(&window, 0, Lock::Shared, true)?;
        assert!(windows.poll(engine, &window, &mut lock)?.is_ready());

        let (one, mut ticket) = (1u64.to_ne_bytes(), [0; 8]);
        let add = Action::Fetch(Op::Builtin(Element::U64, Operation::Sum));
        let (data, result) = (NonNull::from(&one[..]), NonNull::from(&mut ticket[..]));
        let mut fetch = Access::new(
            add,
            (0, 0, Shape::Bytes(8)),
            Some(data.into()),
            Some(result.into()),
        )?;
        // SAFETY: the buffers outlive the unlock, and all accesses are atomic.
        assert!(unsafe { windows.access(engine, &window, &mut fetch) }?.is_ready());

        let mut unlock = windows.unlock(&window, Some(0))?;
        loop {
            let (engine, windows) = &mut ranks[me];
            if windows.poll(engine, &window, &mut unlock)?.is_ready() {
                let (ticket, sent) = (u64::from_ne_bytes(ticket), windows.counters().messages);
                println!("rank {me} drew ticket {ticket} with {sent} messages");
                break;
            }
            for (engine, windows) in &mut ranks {
                if engine.progress() {
                    windows.progress(engine);
                }
            }
        }
    }
    Ok(())
}
