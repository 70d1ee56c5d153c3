//! Keeps one user from taking the relay's memory or its time.

use std::collections::HashMap;

/// How much of one user's requests is judged before the other users get their turn.
const BYTES_PER_TURN: usize = 32 << 10;

type User = Option<u32>;

pub struct Shares {
    memory_per_user: usize,
    memory: HashMap<User, usize>,
    /// Few users are active in one turn, so a list is quickest.
    turn: Vec<(User, usize)>,
}

impl Shares {
    pub fn new(memory_per_user: usize) -> Self {
        Self {
            memory_per_user,
            memory: HashMap::new(),
            turn: Vec::new(),
        }
    }

    /// Moves one session's share from `counted` to `buffered`. Returns false if that took its
    /// user over the cap.
    pub fn account(&mut self, user: User, counted: &mut usize, buffered: usize) -> bool {
        let before = std::mem::replace(counted, buffered);
        if before == buffered {
            return true;
        }
        let total = self.memory.entry(user).or_default();
        *total = *total + buffered - before;
        let fits = *total <= self.memory_per_user || buffered < before;
        if *total == 0 {
            self.memory.remove(&user);
        }
        fits
    }

    pub fn start_turn(&mut self) {
        self.turn.clear();
    }

    pub fn has_turn(&self, user: User) -> bool {
        let used = self.turn.iter().find(|(who, _)| *who == user);
        used.is_none_or(|&(_, bytes)| bytes < BYTES_PER_TURN)
    }

    pub fn spend(&mut self, user: User, bytes: usize) {
        match self.turn.iter_mut().find(|(who, _)| *who == user) {
            Some((_, used)) => *used += bytes,
            None => self.turn.push((user, bytes)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_capped_over_all_of_one_user_s_sessions() {
        let mut shares = Shares::new(100);
        let (mut first, mut second, mut others) = (0, 0, 0);
        assert!(shares.account(Some(1), &mut first, 60));
        assert!(shares.account(Some(2), &mut others, 100));
        assert!(!shares.account(Some(1), &mut second, 41));
        assert!(shares.account(Some(1), &mut first, 0));
        assert!(shares.account(Some(1), &mut second, 100));
    }
}
