//! Decides what the history forgets.
//!
//! Successes go first, down to a quarter of the budget, so that they neither push failures out nor vanish.
//! Within each class, whoever holds the most loses its oldest.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;

/// Of each class, so that one busy key does not fill the history.
const MAX_FOR_A_KEY: usize = 10;
const SUCCESS_SHARE: usize = 4;

pub struct Item<K, V> {
    /// Larger is newer.
    pub id: u64,
    pub key: K,
    pub owner: Arc<str>,
    pub is_failure: bool,
    pub bytes: usize,
    pub value: V,
}

struct Pile<K, V> {
    bytes: usize,
    items: BTreeMap<u64, Item<K, V>>,
}

struct Class<K, V> {
    bytes: usize,
    piles: HashMap<Arc<str>, Pile<K, V>>,
    ids: HashMap<K, Vec<u64>>,
}

pub struct Shelves<K, V> {
    successes: Class<K, V>,
    failures: Class<K, V>,
}

impl<K, V> Default for Shelves<K, V> {
    fn default() -> Self {
        let class = || Class { bytes: 0, piles: HashMap::default(), ids: HashMap::default() };
        Self { successes: class(), failures: class() }
    }
}

impl<K: Clone + Eq + Hash, V> Shelves<K, V> {
    pub fn add(&mut self, item: Item<K, V>) {
        let class = if item.is_failure { &mut self.failures } else { &mut self.successes };
        let (owner, ids) = (item.owner.clone(), class.ids.entry(item.key.clone()).or_default());
        ids.push(item.id);
        let excess = (ids.len() > MAX_FOR_A_KEY).then(|| ids[0]);
        let pile = class.piles.entry(owner.clone()).or_insert_with(|| Pile { bytes: 0, items: BTreeMap::new() });
        class.bytes += item.bytes;
        pile.bytes += item.bytes;
        pile.items.insert(item.id, item);
        excess.and_then(|id| class.remove(&owner, id));
    }

    pub fn shrink_to(&mut self, budget: usize) {
        while self.bytes() > budget {
            let class =
                if self.successes.bytes > budget / SUCCESS_SHARE { &mut self.successes } else { &mut self.failures };
            let largest = class.piles.iter().max_by_key(|(_, pile)| pile.bytes);
            let Some((owner, id)) = largest.and_then(|(owner, pile)| Some((owner.clone(), *pile.items.keys().next()?)))
            else {
                return;
            };
            class.remove(&owner, id);
        }
    }

    pub fn bytes(&self) -> usize {
        self.successes.bytes + self.failures.bytes
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        let piles = self.successes.piles.values().chain(self.failures.piles.values());
        piles.flat_map(|pile| pile.items.values()).map(|item| &item.value)
    }
}

impl<K: Eq + Hash, V> Class<K, V> {
    fn remove(&mut self, owner: &str, id: u64) -> Option<V> {
        let pile = self.piles.get_mut(owner)?;
        let item = pile.items.remove(&id)?;
        self.bytes -= item.bytes;
        pile.bytes -= item.bytes;
        if pile.items.is_empty() {
            self.piles.remove(owner);
        }
        let ids = self.ids.get_mut(&item.key)?;
        ids.retain(|&held| held != id);
        if ids.is_empty() {
            self.ids.remove(&item.key);
        }
        Some(item.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUDGET: usize = 10_000;

    type Label = (&'static str, bool);

    fn add(shelves: &mut Shelves<u64, Label>, id: u64, key: u64, (owner, is_failure): Label, bytes: usize) {
        shelves.add(Item { id, key, owner: owner.into(), is_failure, bytes, value: (owner, is_failure) });
        shelves.shrink_to(BUDGET);
    }

    fn count(shelves: &Shelves<u64, Label>, label: Label) -> usize {
        shelves.values().filter(|&&held| held == label).count()
    }

    #[test]
    fn a_flood_pushes_out_neither_failures_nor_a_quiet_owner_nor_all_successes() {
        for seed in 0..50 {
            let (mut random, mut shelves) = (fastrand::Rng::with_seed(seed), Shelves::default());
            add(&mut shelves, 0, 0, ("quiet", true), 100);
            add(&mut shelves, 1, 1, ("quiet", false), 100);
            add(&mut shelves, 2, 2, ("loud", true), 100);
            for id in 3..2000 {
                let is_failure = id > 1000;
                add(&mut shelves, id, id, ("loud", is_failure), random.usize(50..300));
                assert!(shelves.bytes() <= BUDGET && count(&shelves, ("loud", true)) > 0, "seed {seed}");
            }
            assert_eq!([true, false].map(|is_failure| count(&shelves, ("quiet", is_failure))), [1, 1], "seed {seed}");
            assert!(count(&shelves, ("loud", false)) > 5 && shelves.failures.bytes > BUDGET / 2, "seed {seed}");
            shelves.shrink_to(0);
            assert!(
                shelves.values().next().is_none()
                    && shelves.successes.ids.is_empty()
                    && shelves.failures.ids.is_empty()
            );
        }
    }

    #[test]
    fn a_keys_successes_do_not_replace_its_failure() {
        let mut shelves = Shelves::default();
        (0..50).for_each(|id| add(&mut shelves, id, 7, ("any", id == 0), 1));
        assert_eq!([true, false].map(|is_failure| count(&shelves, ("any", is_failure))), [1, MAX_FOR_A_KEY]);
    }
}
