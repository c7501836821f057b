//! Flow control: one budget for unexpected messages, shared out as credit.
//!
//! A sender may have one window of eager bytes unreturned at each receiver. Half
//! the budget is split evenly, which needs no message. The other half widens the
//! windows of peers that run out, so that in a huge job the few neighbours of a
//! rank still get room.

/// What an eager message is charged beyond its payload: its envelope in the
/// queue, and the allocator's overhead.
const OVERHEAD: usize = 160;

/// No window is widened past this fraction of the budget.
const WIDEST: usize = 64;

#[inline]
pub(crate) fn cost(len: usize) -> usize {
    len + OVERHEAD
}

/// The part of the budget that no peer holds yet.
pub(crate) struct Budget {
    spare: usize,
    first_window: usize,
    widest_window: usize,
}

/// Credit in both directions with one peer.
pub(crate) struct Account {
    /// What we may still send.
    pub(crate) available: usize,
    /// What the peer may have outstanding with us.
    window: usize,
    /// The part of `window` that we have freed and not yet given back.
    owed: usize,
}

impl Budget {
    pub(crate) fn new(bytes: usize, peers: usize) -> Self {
        let first_window = bytes / 2 / peers.max(1);
        Self {
            spare: bytes / 2,
            first_window,
            widest_window: bytes / WIDEST,
        }
    }

    pub(crate) fn open_account(&self) -> Account {
        Account {
            available: self.first_window,
            window: self.first_window,
            owed: 0,
        }
    }

    /// Widens the window of a peer that lacked credit for `len` bytes, if that
    /// is fair. Returns the credit to send it, if any.
    pub(crate) fn relieve(&mut self, account: &mut Account, len: usize) -> Option<usize> {
        let wanted = account.window.max(cost(len.min(self.widest_window)));
        let grant = wanted
            .min(self.widest_window.saturating_sub(account.window))
            .min(self.spare);
        self.spare -= grant;
        account.window += grant;
        Some(grant + std::mem::take(&mut account.owed)).filter(|&credit| credit > 0)
    }
}

impl Account {
    /// Notes that an eager message of `len` bytes no longer takes up room.
    /// Returns the credit to send back, once there is enough to be worth a frame.
    #[inline]
    pub(crate) fn free(&mut self, len: usize) -> Option<usize> {
        self.owed += cost(len);
        (self.owed >= self.window / 4).then(|| std::mem::take(&mut self.owed))
    }
}
