//! The arithmetic of flow control: one budget for unexpected messages, shared out as credit.
//!
//! A sender has a *window* at each receiver: credit that it may spend at any time. Windows add up
//! to at most half of the budget, since a peer that is not polling cannot give its credit back.
//! The rest is *lent*, and only against messages that the receiver really holds. So whatever the
//! other peers do, a sender is refused only when messages fill half of the budget or more.

/// What an eager message is charged beyond its payload: its envelope in the
/// queue, and the allocator's overhead.
const OVERHEAD: usize = 160;

/// No window is widened past this fraction of the budget.
const WIDEST: usize = 64;

#[inline]
pub(crate) fn cost(len: usize) -> usize {
    len + OVERHEAD
}

pub(crate) struct Budget {
    pub(crate) total: usize,
    /// What is in no window and no loan.
    spare: usize,
    /// How much wider the windows may get, all together.
    headroom: usize,
    first_window: usize,
}

/// The part of the budget that one peer has: `window + loan`.
#[derive(Default)]
pub(crate) struct Account {
    window: usize,
    /// What the window was at first. Only what it has beyond that is recalled.
    first_window: usize,
    /// Never more than `held`, once the account is settled.
    loan: usize,
    /// What its unexpected messages take up.
    held: usize,
    /// What we have freed and not yet given back.
    owed: usize,
    /// The account must be settled once so much is owed.
    due_at: usize,
    /// How many of its offers wait for room.
    waiting: u32,
}

impl Budget {
    /// A quarter is split among the first `peers`, which needs no message.
    pub(crate) fn new(total: usize, peers: usize) -> Self {
        let first_window = total / 4 / peers.max(1);
        Self {
            total,
            spare: total - first_window * peers,
            headroom: total / 2 - first_window * peers,
            first_window,
        }
    }

    /// The window of each of the first peers.
    pub(crate) fn first_window(&self) -> usize {
        self.first_window
    }

    /// Makes room to hold a message of `len` bytes that no credit has paid for, if there is any.
    pub(crate) fn lend(&mut self, account: &mut Account, len: usize) -> bool {
        let fits = cost(len) <= self.spare;
        if fits {
            self.spare -= cost(len);
            account.loan += cost(len);
            account.hold(len);
            account.reschedule();
        }
        fits
    }

    /// How much wider the window of a peer that lacked credit for `len` bytes should be.
    fn shortfall(&self, account: &Account, len: usize) -> usize {
        let widest = account.first_window.max(self.total / WIDEST);
        (account.window.max(cost(len))).min(widest.saturating_sub(account.window))
    }

    /// Whether other peers' windows keep this one from growing as it should.
    pub(crate) fn is_crowded(&self, account: &Account, len: usize) -> bool {
        self.shortfall(account, len) > self.headroom
    }

    /// The credit for a peer that lacked it for `len` bytes: a wider window, a
    /// loan against the messages that fill the old one, and what it is owed.
    pub(crate) fn relieve(&mut self, account: &mut Account, len: usize) -> usize {
        let wider = (self.shortfall(account, len).min(self.headroom)).min(self.spare);
        let lent = (account.held.saturating_sub(account.loan)).min(self.spare - wider);
        self.spare -= wider + lent;
        self.headroom -= wider;
        account.window += wider;
        account.loan += lent;
        account.reschedule();
        wider + lent + std::mem::take(&mut account.owed)
    }

    /// Spends what a peer is owed: first on its loan, and then on its offers that wait for room.
    /// A loan is repaid early if room is `wanted`. Returns the credit to send the peer, once that
    /// is worth a frame.
    pub(crate) fn settle(&mut self, account: &mut Account, wanted: bool) -> usize {
        let repaid = match wanted {
            true => account.loan.min(account.owed),
            false => account.loan.saturating_sub(account.held),
        };
        account.loan -= repaid;
        account.owed = account.owed.saturating_sub(repaid);
        self.spare += repaid;
        if account.waiting > 0 {
            let owed = std::mem::take(&mut account.owed);
            self.narrow(account, owed);
        }
        account.reschedule();
        match account.owed >= account.window / 4 {
            true => std::mem::take(&mut account.owed),
            false => 0,
        }
    }

    /// Takes back `bytes` of a window, which its peer can no longer spend.
    pub(crate) fn narrow(&mut self, account: &mut Account, bytes: usize) {
        let bytes = bytes.min(account.window);
        account.window -= bytes;
        account.reschedule();
        self.spare += bytes;
        self.headroom += bytes;
    }

    /// Begins to undo a widening, with what the peer is owed. Returns how much to ask it for.
    pub(crate) fn reclaim(&mut self, account: &mut Account) -> usize {
        let excess = account.window.saturating_sub(account.first_window);
        let withheld = excess.min(account.owed);
        account.owed -= withheld;
        self.narrow(account, withheld);
        let unspent = (account.window + account.loan).saturating_sub(account.held + account.owed);
        unspent.min(excess - withheld)
    }

    /// Takes back the window of a peer that will send no more. Its messages stay, on loan.
    pub(crate) fn close(&mut self, account: &mut Account) {
        let lent = (account.held.saturating_sub(account.loan)).min(account.window);
        self.narrow(account, usize::MAX);
        self.spare -= lent;
        account.loan += lent;
        (account.owed, account.waiting) = (0, 0);
    }

    /// Takes back everything from a peer whose messages are dropped.
    pub(crate) fn forget(&mut self, account: &mut Account) {
        self.close(account);
        self.spare += std::mem::take(account).loan;
    }
}

impl Account {
    pub(crate) fn new(window: usize) -> Self {
        Self {
            window,
            first_window: window,
            due_at: window / 4,
            ..Self::default()
        }
    }

    /// Notes that an eager message of `len` bytes is kept for a later receive.
    #[inline]
    pub(crate) fn hold(&mut self, len: usize) {
        self.held += cost(len);
    }

    /// Undoes [`hold`](Self::hold). The message is still to be freed.
    #[inline]
    pub(crate) fn unhold(&mut self, len: usize) {
        self.held -= cost(len);
    }

    /// Notes that an eager message of `len` bytes no longer takes up room.
    /// Returns whether the account must be settled.
    #[inline]
    pub(crate) fn free(&mut self, len: usize) -> bool {
        self.owed += cost(len);
        self.owed >= self.due_at
    }

    pub(crate) fn is_widened(&self) -> bool {
        self.window > self.first_window
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.waiting > 0
    }

    /// Counts one more offer that waits for room. Returns whether it is the only one.
    pub(crate) fn start_waiting(&mut self) -> bool {
        self.waiting += 1;
        self.reschedule();
        self.waiting == 1
    }

    /// Counts one less. Returns whether it was the last.
    pub(crate) fn stop_waiting(&mut self) -> bool {
        self.waiting -= 1;
        self.reschedule();
        self.waiting == 0
    }

    /// Room that others may need must not sit in `owed`.
    fn reschedule(&mut self) {
        let urgent = self.loan > 0 || self.waiting > 0;
        self.due_at = if urgent { 0 } else { self.window / 4 };
    }
}
