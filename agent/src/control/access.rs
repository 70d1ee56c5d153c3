//! Who is at the other end of the socket, and how much of the daemon they may occupy.

use std::collections::HashMap;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use crate::judge::Viewer;
use crate::sys;

const MAX_CONNECTIONS_OF_A_USER: usize = 16;

/// For all other users together, and again for root, so that root always gets through.
const MAX_CONNECTIONS: usize = 128;

/// The credentials that the kernel noted when the peer connected.
pub struct Peer {
    pub uid: u32,
    gids: Vec<u32>,
}

impl Peer {
    pub fn of(stream: &UnixStream) -> io::Result<Self> {
        let credentials = stream.peer_cred()?;
        let mut gids = sys::peer::groups(stream.as_fd())?;
        gids.push(credentials.gid());
        let uid = credentials.uid();
        Ok(Self { uid, gids })
    }

    /// May wait on a directory service.
    pub fn viewer(&self, sees_all_group: &str) -> Viewer {
        let groups = sys::accounts::group_names(&self.gids);
        Viewer {
            uid: self.uid,
            user: sys::accounts::user(self.uid).user.unwrap_or_default(),
            sees_all: groups.iter().any(|group| group == sees_all_group),
            groups,
        }
    }
}

/// Open connections, by uid.
#[derive(Clone, Default)]
pub struct Seats(Arc<Mutex<HashMap<u32, usize>>>);

pub struct Seat(Seats, u32);

impl Seats {
    pub fn take(&self, uid: u32) -> Option<Seat> {
        let mut taken = self.0.lock();
        let own = taken.get(&uid).copied().unwrap_or(0);
        let of_users = taken.iter().filter(|(uid, _)| **uid != 0);
        let is_free = match uid {
            0 => own < MAX_CONNECTIONS,
            _ => {
                own < MAX_CONNECTIONS_OF_A_USER
                    && of_users.map(|(_, count)| count).sum::<usize>() < MAX_CONNECTIONS
            }
        };
        is_free.then(|| {
            taken.insert(uid, own + 1);
            Seat(self.clone(), uid)
        })
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut taken = self.0.0.lock();
        if let Some(count @ 2..) = taken.remove(&self.1) {
            taken.insert(self.1, count - 1);
        }
    }
}

/// Runs work that may block off the event loop, a few jobs at a time and in turn.
#[derive(Clone)]
pub struct Lane(Arc<Semaphore>);

impl Lane {
    pub fn new(width: usize) -> Self {
        Self(Arc::new(Semaphore::new(width)))
    }

    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> io::Result<T> {
        let turn = Arc::clone(&self.0).acquire_owned().await;
        // The job keeps its turn even if the client has gone.
        let job = tokio::task::spawn_blocking(move || (work(), turn).0);
        job.await.map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn users_cannot_take_the_seats_of_one_another_or_of_root() {
        let seats = Seats::default();
        let greedy: Vec<_> = (0..100).filter_map(|_| seats.take(1000)).collect();
        assert_eq!(greedy.len(), MAX_CONNECTIONS_OF_A_USER);
        let crowd: Vec<_> = (2000..3000).filter_map(|uid| seats.take(uid)).collect();
        assert_eq!(greedy.len() + crowd.len(), MAX_CONNECTIONS);
        assert!(seats.take(0).is_some());

        drop((greedy, crowd));
        assert!(seats.0.lock().is_empty());
    }
}
