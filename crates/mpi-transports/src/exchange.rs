//! What the processes of a job tell each other before they have a transport.

use std::sync::Arc;

use eager_rndv::Peer;

use crate::NetworkError;

/// How many values one process reads in a reduction. Each level of the tree costs a barrier, which
/// takes a launcher far longer than a read.
const FAN_IN: u64 = 64;

/// A launcher's key-value store and barrier. Values may hold secrets, so only the job may read them.
#[doc = crate::examples::in_a_job!("", "\n    exchange.barrier()?;\n")]
pub trait Store: Send + Sync {
    /// Publishes `value`, for all to read after the next barrier. No key is put twice.
    fn put(&self, key: &str, value: &[u8]) -> Result<(), NetworkError>;

    /// What was put under `key`. Any thread may ask until the job ends, in the middle of a send.
    fn get(&self, key: &str) -> Result<Vec<u8>, NetworkError>;

    /// As [`get`](Self::get), for a store that keeps each process's keys apart.
    fn get_from(&self, owner: Peer, key: &str) -> Result<Vec<u8>, NetworkError> {
        let _ = owner;
        self.get(key)
    }

    /// Waits for every process. It calls `meanwhile`, which may use the store, about every millisecond.
    fn barrier(&self, meanwhile: Option<&mut dyn FnMut()>) -> Result<(), NetworkError>;
}

/// One process's use of a [`Store`], in which none reads more than a few values however large the
/// job is. A job uses each topic once.
///
/// In the examples, each of three processes runs the same lines, as in that of [`Store`].
#[doc = crate::examples::in_a_job!(r#"
let me = exchange.me().0;
exchange.publish("square", &[(me * me) as u8])?;
exchange.barrier()?;
assert_eq!(exchange.fetch("square", Peer(2))?, [4]);
"#)]
#[derive(Clone)]
pub struct Exchange {
    store: Arc<dyn Store>,
    me: Peer,
    size: u32,
}

/// The values of consecutive runs of processes, each with the first process of its run.
pub type Parts = Vec<(Peer, Vec<u8>)>;

impl Exchange {
    /// For the process `me` of `size`.
    pub fn new(store: impl Store + 'static, me: Peer, size: u32) -> Self {
        let store = Arc::new(store);
        Self { store, me, size }
    }

    /// This process.
    pub fn me(&self) -> Peer {
        self.me
    }

    /// How many processes the job has.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// Offers `value` to whoever [fetches](Self::fetch) it after the next barrier.
    pub fn publish(&self, topic: &str, value: &[u8]) -> Result<(), NetworkError> {
        self.store.put(&key(topic, self.me), value)
    }

    /// What `peer` has published on `topic`.
    pub fn fetch(&self, topic: &str, peer: Peer) -> Result<Vec<u8>, NetworkError> {
        self.store.get_from(peer, &key(topic, peer))
    }

    /// Sleeps until every process has called it.
    pub fn barrier(&self) -> Result<(), NetworkError> {
        self.store.barrier(None)
    }

    /// A barrier during which `drive` is called about every millisecond.
    pub fn barrier_while(&self, mut drive: impl FnMut()) -> Result<(), NetworkError> {
        self.store.barrier(Some(&mut drive))
    }

    /// Merges every process's `value` up a tree, and gives all of them the result. It is a barrier
    /// too. `merge` must be associative, and need not be commutative.
    #[doc = crate::examples::in_a_job!(r#"
let join = |parts: Parts| Ok(parts.into_iter().flat_map(|(_, value)| value).collect());
assert_eq!(exchange.reduce("all", vec![exchange.me().0 as u8], join)?, [0, 1, 2]);
"#)]
    pub fn reduce(
        &self,
        topic: &str,
        value: Vec<u8>,
        merge: impl FnOnce(Parts) -> Result<Vec<u8>, NetworkError>,
    ) -> Result<Vec<u8>, NetworkError> {
        let spans = subtree_spans(self.size);
        let height = height(self.me, &spans);
        (0..height).try_for_each(|_| self.barrier())?;

        let mut parts = vec![(self.me, value)];
        for child in children(self.me, self.size) {
            parts.push((child, self.fetch(topic, child)?));
        }
        self.publish(topic, &merge(parts)?)?;

        (height..spans.len()).try_for_each(|_| self.barrier())?;
        self.fetch(topic, Peer(0))
    }

    /// The first process that has a `value`, and that value. It is a [reduction](Self::reduce).
    #[doc = crate::examples::in_a_job!(r#"
let problem = (exchange.me() != Peer(0)).then_some(&b"no disk"[..]);
assert_eq!(exchange.first("problem", problem)?, Some((Peer(1), b"no disk".to_vec())));
"#)]
    pub fn first(
        &self,
        topic: &str,
        value: Option<&[u8]>,
    ) -> Result<Option<(Peer, Vec<u8>)>, NetworkError> {
        let signed = value.map(|value| [&self.me.0.to_le_bytes(), value].concat());
        let first = self.reduce(topic, signed.unwrap_or_default(), |parts| {
            let mut values = parts.into_iter().map(|(_, value)| value);
            Ok(values.find(|value| !value.is_empty()).unwrap_or_default())
        })?;
        let first = first.split_first_chunk();
        Ok(first.map(|(peer, value)| (Peer(u32::from_le_bytes(*peer)), value.into())))
    }
}

fn key(topic: &str, peer: Peer) -> String {
    format!("tenon-{topic}-{peer}")
}

/// How many processes a full subtree of each height holds, up to the one that holds the job.
/// A subtree is its root and then its children's subtrees, so its processes are consecutive.
fn subtree_spans(size: u32) -> Vec<u64> {
    let next = |&span: &u64| (span < size.into()).then_some(1 + FAN_IN * span);
    std::iter::successors(Some(1), next).collect()
}

fn height(peer: Peer, spans: &[u64]) -> usize {
    let (mut place, mut height) = (u64::from(peer.0), spans.len() - 1);
    while place > 0 {
        height -= 1;
        place = (place - 1) % spans[height];
    }
    height
}

fn children(parent: Peer, size: u32) -> impl Iterator<Item = Peer> {
    let spans = subtree_spans(size);
    let span = spans[..height(parent, &spans)].last().copied();
    let child = move |nth| u32::try_from(u64::from(parent.0) + 1 + nth * span?).ok();
    let children = (0..FAN_IN).map_while(child);
    children.take_while(move |&child| child < size).map(Peer)
}

/// Makes one value of several.
pub(crate) fn pack(fields: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut value = Vec::new();
    for field in fields {
        value.extend((field.as_ref().len() as u32).to_le_bytes());
        value.extend(field.as_ref());
    }
    value
}

/// The fields of a [packed](pack) value, as far as they are whole.
pub(crate) fn unpack(mut value: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = u32::from_le_bytes(value.split_off(..4)?.try_into().ok()?);
        value.split_off(..len as usize)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Lists a subtree as a reduction merges it.
    fn visit(root: Peer, size: u32, order: &mut Vec<u32>) {
        order.push(root.0);
        children(root, size).for_each(|child| visit(child, size, order));
    }

    #[test]
    fn the_tree_is_low_and_holds_each_process_once_in_order() {
        for (size, levels) in [(1, 1), (2, 2), (65, 2), (66, 3), (4161, 3), (100_000, 4)] {
            let mut order = Vec::new();
            visit(Peer(0), size, &mut order);
            assert!(order.into_iter().eq(0..size));
            assert_eq!(subtree_spans(size).len(), levels);
        }
    }
}
