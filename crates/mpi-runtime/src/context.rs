//! The engine's contexts, which keep each kind of traffic apart.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use ctxid::ContextId;
use eager_rndv::Context;

/// The top two bits of a context, which a context ID leaves to us.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Traffic {
    /// The program's sends and receives.
    Messages,
    /// Collectives among all the members of a communicator.
    Collectives,
    /// Exchanges among processes that share no communicator yet. See [`ad_hoc_context`].
    AdHoc,
    /// A second series of collectives: from side to side of an inter-communicator, or a window's, which
    /// no call of the program's can then reach. The world has neither, and carries windows' accesses here.
    Secondary,
}

impl Traffic {
    #[inline]
    pub(crate) const fn on(self, id: ContextId) -> Context {
        Context((self as u64) << 62 | id.to_u64())
    }

    /// The context of the messages of the communicator that `context` belongs to, if it belongs to one.
    pub(crate) fn messages_beside(context: Context) -> Option<Context> {
        (Self::of(context) != Self::AdHoc).then_some(Context(context.0 << 2 >> 2))
    }

    pub(crate) fn of(context: Context) -> Self {
        [
            Self::Messages,
            Self::Collectives,
            Self::AdHoc,
            Self::Secondary,
        ][(context.0 >> 62) as usize]
    }
}

/// The context of the processes that pass the same `name`.
pub(crate) fn ad_hoc_context(name: impl Hash) -> Context {
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(name);
    Context((Traffic::AdHoc as u64) << 62 | hash >> 2)
}
