//! The far end of a connection: it runs one host's ranks for the launcher.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::tunnel::{STDIN, Tunnel};
use crate::job::files;
use crate::job::host::{Event, Host, Order, Plan};
use crate::job::local::Local;
use crate::wait::{earliest, is_ready, wait};

#[derive(Serialize, Deserialize)]
pub(super) enum Request {
    Start {
        plan: Plan,
        outputs_per_rank: u8,
        timeout: Duration,
    },
    Order(Order),
}

/// Runs ranks for a launcher that is on stdin and stdout: see [`Cluster::proxy`](crate::Cluster::proxy).
///
/// If the launcher closes the connection or falls silent, it kills them and returns an error.
pub fn serve_as_proxy() -> io::Result<()> {
    unobtrusive::open(serve)
}

fn serve() -> io::Result<()> {
    let (from, to) = (
        io::stdin().as_fd().try_clone_to_owned()?,
        io::stdout().as_fd().try_clone_to_owned()?,
    );
    let mut tunnel = Tunnel::new(from, to, Duration::from_secs(10))?;
    // The launcher may have many more hosts to call before it speaks.
    tunnel.last_heard = None;
    let (mut ranks, mut is_over, mut has_said_so) = (None::<Local>, false, false);
    while !(has_said_so && tunnel.is_flushed()) {
        let mut fds = Vec::new();
        let deadline = ranks.as_ref().and_then(|ranks| ranks.watch(&mut fds));
        let boundary = fds.len();
        let deadline = earliest([deadline, tunnel.watch(&mut fds)]);
        wait(&mut fds, deadline)?;
        let ready: Vec<bool> = fds.iter().map(is_ready).collect();

        let (mut events, mut requests) = (Vec::new(), Vec::new());
        ranks
            .iter_mut()
            .for_each(|ranks| ranks.pump(&ready[..boundary], &mut events));
        tunnel.pump(&ready[boundary..], &mut requests)?;
        for request in requests {
            match request {
                Request::Start {
                    plan,
                    outputs_per_rank,
                    timeout,
                } => {
                    (tunnel.timeout, tunnel.last_heard) = (timeout, Some(Instant::now()));
                    ranks = Some(start(&plan, outputs_per_rank, &mut tunnel)?);
                }
                Request::Order(order) => {
                    // A suspended launcher sends no heartbeats.
                    if let Order::Signal(signal @ (libc::SIGTSTP | libc::SIGCONT)) = order {
                        tunnel.last_heard = (signal == libc::SIGCONT).then(Instant::now);
                    }
                    ranks
                        .as_mut()
                        .into_iter()
                        .zip([order])
                        .for_each(|(ranks, order)| ranks.order(order));
                }
            }
        }
        for event in events {
            match event {
                Event::Gone => is_over = true,
                _ => tunnel.send(event),
            }
        }
        if is_over && !tunnel.has_sources() && !std::mem::replace(&mut has_said_so, true) {
            tunnel.send(Event::Gone);
        }
    }
    Ok(())
}

fn start(plan: &Plan, outputs_per_rank: u8, tunnel: &mut Tunnel) -> io::Result<Local> {
    let file_limit = files::make_room(plan.ranks.len() as u32, outputs_per_rank.into())?;
    let mut stdin = None;
    if plan.ranks[0].0 == 0 {
        let (reader, writer) = io::pipe()?;
        tunnel.add_sink(STDIN, writer.into())?;
        stdin = Some(reader.into());
    }
    let mut pipe = |stream| {
        let (reader, writer) = io::pipe()?;
        tunnel.add_source(stream, reader.into());
        Ok(writer.into())
    };
    let mut outputs = |rank| (1..=outputs_per_rank).map(|fd| pipe((rank, fd))).collect();
    Local::start(plan, &mut outputs, stdin, file_limit)
}
