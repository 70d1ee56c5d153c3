//! Decides whose records pruning may take, so that one user's flood pushes out only their own.
//!
//! About two thirds of a large cap is divided equally among the users and the daemon, and what one
//! does not need goes to the others.

use std::collections::BTreeMap;

use mcpfence_core::record::Owner;

/// Bytes of one file, by whose records they are.
pub(crate) type Holdings = BTreeMap<Owner, u64>;

/// For each file, oldest first, the bytes that are among their owner's newest share.
pub(crate) fn protected(files: &[&Holdings], budget: u64) -> Vec<Holdings> {
    let mut totals = Holdings::new();
    for (owner, bytes) in files.iter().copied().flatten() {
        *totals.entry(*owner).or_default() += bytes;
    }
    let share = share(totals.into_values().collect(), budget);

    let mut left = Holdings::new();
    let mut protected = Vec::new();
    for file in files.iter().rev() {
        let mut claims = Holdings::new();
        for (owner, bytes) in *file {
            let left = left.entry(*owner).or_insert(share);
            let claimed = (*bytes).min(*left);
            *left -= claimed;
            claims.insert(*owner, claimed);
        }
        protected.push(claims);
    }
    protected.reverse();
    protected
}

/// An equal part of the budget, plus an equal part of what smaller users leave of theirs.
fn share(mut totals: Vec<u64>, mut budget: u64) -> u64 {
    totals.sort_unstable();
    for (index, total) in totals.iter().enumerate() {
        let equal = budget / (totals.len() - index) as u64;
        if *total > equal {
            return equal;
        }
        budget -= total;
    }
    u64::MAX
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_only_what_the_others_leave() {
        let (quiet, loud) = (Owner::User(1), Owner::User(2));
        let old = Holdings::from([(quiet, 10), (loud, 500)]);
        let new = Holdings::from([(loud, 60)]);
        let expected = [Holdings::from([(quiet, 10), (loud, 30)]), new.clone()];
        assert_eq!(protected(&[&old, &new], 100), expected);
    }

    #[test]
    fn large_users_get_equal_shares() {
        assert_eq!(share(vec![900, 10, 70], 100), 45);
        assert_eq!(share(vec![30, 70], 100), u64::MAX);
    }
}
