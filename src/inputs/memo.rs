//! This file holds a bounded table of things that are costly to find out again.

use std::hash::Hash;
use std::sync::Mutex;

use foldhash::HashMap;

use crate::base::os::lock;

/// A full table drops one entry in this many.
const DROP_ONE_IN: usize = 8;

/// A build goes through its files in the same order each time. A table that dropped the oldest
/// entries, or all of them, would then never hit once the build outgrew it. So this one drops
/// entries at random, and its share of hits falls only gradually.
pub struct Memo<K, V> {
    capacity: usize,
    table: Mutex<Table<K, V>>,
}

struct Table<K, V> {
    /// Each value with its weight.
    entries: HashMap<K, (V, usize)>,
    weight: usize,
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    /// `capacity` limits the sum of the entries' weights.
    pub fn new(capacity: usize) -> Self {
        let table = Table {
            entries: HashMap::default(),
            weight: 0,
        };
        Self {
            capacity,
            table: Mutex::new(table),
        }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        let table = lock(&self.table);
        table.entries.get(key).map(|(value, _)| value.clone())
    }

    pub fn insert(&self, key: K, value: V, weight: usize) {
        let table = &mut *lock(&self.table);
        while table.weight + weight > self.capacity && !table.entries.is_empty() {
            // A hash table's order has nothing to do with the order of use.
            let mut is_dropped = (0..DROP_ONE_IN).map(|position| position == 0).cycle();
            let dropped = table
                .entries
                .extract_if(|_, _| is_dropped.next() == Some(true));
            table.weight -= dropped.map(|(_, (_, weight))| weight).sum::<usize>();
        }
        table.weight += weight;
        if let Some((_, replaced_weight)) = table.entries.insert(key, (value, weight)) {
            table.weight -= replaced_weight;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_that_is_a_little_too_long_still_mostly_hits() {
        let memo = Memo::new(1000);
        let mut hits = 0;
        for key in (0..1100).cycle().take(11_000) {
            match memo.get(&key) {
                Some(()) => hits += 1,
                None => memo.insert(key, (), 1),
            }
        }
        assert!(hits > 5000, "{hits}");
        assert!(lock(&memo.table).entries.len() <= 1000);
    }
}
