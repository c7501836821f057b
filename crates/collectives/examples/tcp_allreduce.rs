//! An allreduce over `std::net::TcpStream`: four ranks, as threads, estimate π together.

#![forbid(unsafe_code)]

use std::error::Error;
use std::f64::consts::PI;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;

use collectives::{Communicator, Group, Hosts, Label, Letter, Mailbox, Operation, Rank};

const RANKS: u32 = 4;
const STRIPS: u32 = 1_000_000;

/// A connection to each rank, and a thread that drains each connection from one.
struct TcpMailbox {
    outgoing: Vec<BufWriter<TcpStream>>,
    incoming: Receiver<io::Result<Letter>>,
}

impl TcpMailbox {
    fn connect(me: Rank, listener: &TcpListener, addresses: &[SocketAddr]) -> io::Result<Self> {
        let mut outgoing = Vec::new();
        for address in addresses {
            let mut stream = TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            stream.write_all(&me.0.to_le_bytes())?;
            outgoing.push(BufWriter::new(stream));
        }
        let (letters, incoming) = channel();
        for stream in listener.incoming().take(addresses.len()) {
            let (stream, letters) = (BufReader::new(stream?), letters.clone());
            thread::spawn(move || {
                drain(stream, &letters).map_err(|error| letters.send(Err(error)))
            });
        }
        Ok(Self { outgoing, incoming })
    }
}

fn read_array<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

fn drain(mut stream: BufReader<TcpStream>, letters: &Sender<io::Result<Letter>>) -> io::Result<()> {
    let from = Rank(u32::from_le_bytes(read_array(&mut stream)?));
    while !io::BufRead::fill_buf(&mut stream)?.is_empty() {
        let label = read_array(&mut stream)?;
        let mut data = vec![0; u64::from_le_bytes(read_array(&mut stream)?) as usize];
        stream.read_exact(&mut data)?;
        letters
            .send(Ok(Letter { from, label, data }))
            .map_err(io::Error::other)?;
    }
    Ok(())
}

impl Mailbox for TcpMailbox {
    type Error = io::Error;

    fn send(&mut self, to: Rank, label: Label, data: &[u8]) -> io::Result<()> {
        let stream = &mut self.outgoing[to.0 as usize];
        stream.write_all(&label)?;
        stream.write_all(&(data.len() as u64).to_le_bytes())?;
        stream.write_all(data)?;
        stream.flush()
    }

    fn receive(&mut self) -> io::Result<Letter> {
        self.incoming.recv().map_err(io::Error::other)?
    }
}

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

fn estimate_pi(me: Rank, listener: &TcpListener, addresses: &[SocketAddr]) -> Outcome<f64> {
    let mailbox = TcpMailbox::connect(me, listener, addresses)?;
    let mut communicator = Communicator::new(Group::new(me, Hosts::single(RANKS)), mailbox);

    let width = 1.0 / f64::from(STRIPS);
    let strip = |i| 4.0 * width / (1.0 + ((f64::from(i) + 0.5) * width).powi(2));
    let mut area = [(me.0..STRIPS)
        .step_by(RANKS as usize)
        .map(strip)
        .sum::<f64>()];
    communicator.allreduce(&mut area, Operation::Sum)?;
    Ok(area[0])
}

fn main() -> Outcome<()> {
    let listeners = (0..RANKS)
        .map(|_| TcpListener::bind("127.0.0.1:0"))
        .collect::<io::Result<Vec<_>>>()?;
    let addresses = &listeners
        .iter()
        .map(TcpListener::local_addr)
        .collect::<io::Result<Vec<_>>>()?;
    let estimates = thread::scope(|scope| {
        let ranks: Vec<_> = (0..)
            .zip(&listeners)
            .map(|(rank, listener)| {
                scope.spawn(move || estimate_pi(Rank(rank), listener, addresses))
            })
            .collect();
        ranks
            .into_iter()
            .map(|rank| rank.join().expect("a rank panicked"))
            .collect::<Outcome<Vec<_>>>()
    })?;
    for (rank, estimate) in estimates.iter().enumerate() {
        println!("rank {rank}: π ≈ {estimate}");
        assert_eq!(*estimate, estimates[0], "every rank gets the same bits");
        assert!((estimate - PI).abs() < 1e-9);
    }
    Ok(())
}

#[test]
fn runs() -> Outcome<()> {
    main()
}
