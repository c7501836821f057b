//! Tag matching, eager and rendezvous protocols and flow control over any transport.
