//! Neighbourhood collectives: every edge is one message, and all go in one round.
//!
//! Cost: `α + d(o + mβ)` for `d` edges of `m` bytes.

use crate::builder::Builder;
use crate::{Buffer, Edge, InvalidCall, Region};

pub(crate) fn exchange(
    b: &mut Builder<'_>,
    sends: &[Edge],
    receives: &[Edge],
) -> Result<(), InvalidCall> {
    for edge in sends.iter().chain(receives) {
        if edge.peer.index() >= b.size() {
            return Err(InvalidCall::Neighbor {
                peer: edge.peer,
                ranks: b.size() as u32,
            });
        }
        if edge.span.len > isize::MAX as usize {
            return Err(InvalidCall::TooLarge);
        }
    }
    let me = b.me();
    let is_own = |edge: &&Edge| edge.peer.index() == me;
    let (input, output) = (
        Region::start_of(Buffer::Input, 0),
        Region::start_of(Buffer::Output, 0),
    );
    for edge in sends.iter().filter(|edge| !is_own(edge)) {
        b.send(edge.peer.index(), input.at(edge.span));
    }
    for edge in receives.iter().filter(|edge| !is_own(edge)) {
        b.receive(edge.peer.index(), output.at(edge.span));
    }
    let [own_sends, own_receives] = [sends, receives].map(|edges| edges.iter().filter(is_own));
    let (sends, receives) = (own_sends.clone().count(), own_receives.clone().count());
    if sends != receives {
        return Err(InvalidCall::OwnEdges { sends, receives });
    }
    for (send, receive) in own_sends.zip(own_receives) {
        check_own_block(send.span.len, receive.span.len)?;
        b.copy(input.at(send.span), output.at(receive.span));
    }
    b.wait();
    Ok(())
}

/// What a rank gives itself is copied, so no envelope would reveal a difference in size.
pub(crate) fn check_own_block(sent: usize, expected: usize) -> Result<(), InvalidCall> {
    if sent == expected {
        Ok(())
    } else {
        Err(InvalidCall::OwnBlock { sent, expected })
    }
}
