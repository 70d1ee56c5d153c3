//! Carries every stdio session on one thread, with no hop between reading, judging and writing.

mod carrier;
mod flow;
mod handover;
mod link;
mod port;
mod shares;
mod store;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use nix::sys::eventfd::{EfdFlags, EventFd};

pub use flow::Flow;
pub use handover::Parcel;
pub use link::{Lane, Link};
pub use store::{Recovered, Seat, Store};

use crate::sys::launch;

/// Runs a job that may block, on some other thread.
pub type Workers = Box<dyn Fn(Box<dyn FnOnce() + Send>) + Send>;

enum Order {
    Carry(Box<Link>),
    /// A worker is done with the flow of the link in this slot.
    Return(usize, Box<Flow>),
    Stop,
}

/// A handle on the relay's thread.
#[derive(Clone)]
pub struct Relay {
    orders: mpsc::Sender<Order>,
    bell: Arc<EventFd>,
    answered: Arc<AtomicBool>,
}

/// The relay's thread, which gives its sessions back when stopped.
pub struct Running(Relay, JoinHandle<Vec<Link>>);

impl Relay {
    pub fn start(memory_per_user: usize, workers: Workers) -> io::Result<(Self, Running)> {
        let (orders, inbox) = mpsc::channel();
        let flags = EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK;
        let relay = Self {
            orders,
            bell: Arc::new(EventFd::from_flags(flags)?),
            answered: Arc::new(AtomicBool::new(true)),
        };
        let carrier = carrier::Carrier::new(relay.clone(), inbox, memory_per_user, workers)?;
        let thread = launch::vital_thread("relay", || carrier.run())?;
        Ok((relay.clone(), Running(relay, thread)))
    }

    pub fn carry(&self, link: Link) {
        self.send(Order::Carry(Box::new(link)));
    }

    /// Whether the thread has answered since the last time that this was asked.
    pub fn is_responsive(&self) -> bool {
        let answered = self.answered.swap(false, Ordering::Relaxed);
        let _ = self.bell.write(1);
        answered
    }

    fn send(&self, order: Order) {
        let _ = self.orders.send(order);
        let _ = self.bell.write(1);
    }
}

impl Running {
    pub fn stop(self) -> Vec<Link> {
        self.0.send(Order::Stop);
        self.1.join().unwrap_or_default()
    }
}
