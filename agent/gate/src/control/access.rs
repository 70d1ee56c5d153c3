//! Who is at the other end of the socket, and how much of the daemon they may occupy.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::accounts;
use crate::engine::Viewer;

const MAX_CONNECTIONS_OF_A_USER: usize = 16;
const MAX_CONNECTIONS_OF_A_RANK: usize = 128;

/// An answer can be large, and is held whole until it is read.
const MAX_ANSWERS_OF_A_USER: usize = 2;

/// The credentials that the kernel noted when the peer connected.
pub struct Peer {
    pub uid: u32,
    pub gids: Vec<u32>,
}

impl Peer {
    /// Only for sharing out seats, which cannot wait for a name to be looked up.
    pub fn rank(&self, operators_gid: Option<u32>) -> Rank {
        match self.uid {
            0 => Rank::Root,
            _ if operators_gid.is_some_and(|gid| self.gids.contains(&gid)) => Rank::Operator,
            _ => Rank::User,
        }
    }

    /// May wait on a directory service.
    pub fn viewer(&self, sees_all_group: &str) -> Viewer {
        let groups = accounts::group_names(&self.gids);
        Viewer {
            uid: self.uid,
            user: accounts::user(self.uid).user.unwrap_or_default(),
            sees_all: groups.iter().any(|group| group == sees_all_group),
            groups,
        }
    }
}

/// Each has seats of its own, so that none can lock out the one above.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rank {
    User,
    Operator,
    Root,
}

type Holder = (Rank, u32);

/// Open connections. Each holds a clone of its user's turns, which is how they are counted.
#[derive(Default)]
pub struct Seats(HashMap<Holder, Arc<Turns>>);

struct Turns(Arc<Semaphore>);

pub struct Seat(Arc<Turns>);

impl Seats {
    pub fn take(&mut self, rank: Rank, uid: u32) -> Option<Seat> {
        let taken = |turns: &Arc<Turns>| Arc::strong_count(turns) - 1;
        self.0.retain(|_, turns| taken(turns) > 0);
        let of_rank = self.0.iter().filter(|(holder, _)| holder.0 == rank);
        if of_rank.map(|(_, turns)| taken(turns)).sum::<usize>() >= MAX_CONNECTIONS_OF_A_RANK {
            return None;
        }
        let (connections, answers) = match rank {
            Rank::Root => (MAX_CONNECTIONS_OF_A_RANK, MAX_CONNECTIONS_OF_A_RANK),
            _ => (MAX_CONNECTIONS_OF_A_USER, MAX_ANSWERS_OF_A_USER),
        };
        let new_turns = || Arc::new(Turns(Arc::new(Semaphore::new(answers))));
        let turns = self.0.entry((rank, uid)).or_insert_with(new_turns);
        if taken(turns) >= connections {
            return None;
        }
        Some(Seat(Arc::clone(turns)))
    }
}

impl Seat {
    /// Waits until few enough of this user's answers are being made or lie unread.
    pub async fn turn(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.0.0).acquire_owned().await.ok()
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
    fn users_cannot_take_the_seats_of_one_another_or_of_an_operator() {
        let mut seats = Seats::default();
        let greedy: Vec<_> = (0..100)
            .filter_map(|_| seats.take(Rank::User, 1000))
            .collect();
        assert_eq!(greedy.len(), MAX_CONNECTIONS_OF_A_USER);
        let crowd: Vec<_> = (2000..3000)
            .filter_map(|uid| seats.take(Rank::User, uid))
            .collect();
        assert_eq!(greedy.len() + crowd.len(), MAX_CONNECTIONS_OF_A_RANK);
        assert!(seats.take(Rank::Operator, 7).is_some() && seats.take(Rank::Root, 0).is_some());

        drop((greedy, crowd));
        assert!(seats.take(Rank::User, 1000).is_some());
        assert_eq!(seats.0.len(), 1);
    }
}
