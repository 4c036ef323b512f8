//! The giving out of application ids. Nothing is stored, since each term has a timestamp of its own.

use std::collections::BTreeMap;

use heddle_protocol::wire::ApplicationId;

/// How many of the latest ids are kept for the users who were given them.
const KEPT: usize = 10_000;
/// How far another resource manager's clock may be ahead of ours.
const SKEW_MS: i64 = 24 * 3600 * 1000;

#[derive(Debug, Default)]
pub struct Numbers {
    /// The epoch that `last` was begun for. None on a standby.
    term: Option<u32>,
    now_ms: i64,
    last: ApplicationId,
    users: BTreeMap<ApplicationId, String>,
}

impl Numbers {
    /// Comes before each use.
    pub fn advance(&mut self, term: Option<u32>, now_ms: i64) {
        self.now_ms = now_ms;
        if term != self.term || self.timestamp() == 0 || self.last.number == i32::MAX {
            self.term = term;
            self.last = ApplicationId { cluster_timestamp: now_ms.max(self.timestamp() + 1), number: 0 };
        }
    }

    pub fn timestamp(&self) -> i64 {
        self.last.cluster_timestamp
    }

    pub fn give(&mut self, user: String) -> ApplicationId {
        self.last.number += 1;
        self.users.insert(self.last, user);
        if self.users.len() > KEPT {
            self.users.pop_first();
        }
        self.last
    }

    /// Says why a user may not submit under an id. One from another term may have been given by anyone, to anyone.
    pub fn check(&self, id: ApplicationId, user: &str) -> Result<(), &'static str> {
        let may_exist = match id.cluster_timestamp {
            ours if ours == self.timestamp() => id.number <= self.last.number,
            other => (1..self.now_ms + SKEW_MS).contains(&other),
        };
        match self.users.get(&id) {
            Some(given_to) if given_to != user => Err("was given to another user"),
            None if !may_exist || id.number < 1 => Err("was never given out"),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(cluster_timestamp: i64, number: i32) -> ApplicationId {
        ApplicationId { cluster_timestamp, number }
    }

    #[test]
    fn each_term_has_a_later_timestamp_whatever_the_clock_does() {
        let mut numbers = Numbers::default();
        for (term, now_ms, expected) in [
            (None, 100, id(100, 1)),
            (Some(1), 200, id(200, 1)),
            (Some(1), 300, id(200, 2)),
            (Some(3), 50, id(201, 1)),
        ] {
            numbers.advance(term, now_ms);
            assert_eq!(numbers.give("ann".into()), expected);
        }
        numbers.last.number = i32::MAX;
        numbers.advance(Some(3), 400);
        assert_eq!(numbers.give("ann".into()), id(400, 1), "the counter would have overflowed");
    }

    #[test]
    fn an_id_is_good_for_its_user_or_if_another_term_may_have_given_it() {
        let mut numbers = Numbers::default();
        numbers.advance(Some(1), 100);
        numbers.give("ann".into());
        for (id, user, is_good) in [
            (id(100, 1), "ann", true),
            (id(100, 1), "bob", false),
            (id(100, 2), "ann", false),
            (id(99, 7), "bob", true),
            (id(101, 7), "bob", true),
            (id(100 + SKEW_MS, 7), "bob", false),
            (id(99, 0), "ann", false),
            (id(0, 1), "ann", false),
        ] {
            assert_eq!(numbers.check(id, user).is_ok(), is_good, "{id} of {user}");
        }
    }
}
