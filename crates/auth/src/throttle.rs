//! Allows so many events for each of many keys within a time, in bounded memory.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const MOST_KEYS: usize = 10_000;

pub struct Throttle<K> {
    most: u32,
    within: Duration,
    /// When each key's time is over, and its events so far.
    counts: Mutex<HashMap<K, (Instant, u32)>>,
}

impl<K: Hash + Eq + Clone> Throttle<K> {
    pub fn new(most: u32, within: Duration) -> Throttle<K> {
        Throttle { most, within, counts: Mutex::default() }
    }

    /// Counts one event, or says how long it must wait.
    pub fn take(&self, key: &K, now: Instant) -> Result<(), Duration> {
        let mut counts = self.counts.lock();
        if counts.len() >= MOST_KEYS && !counts.contains_key(key) {
            // Those with the fewest events go, so that a flood of new keys frees none that is held back.
            let mut ranked: Vec<_> = counts.drain().filter(|(_, (ends, _))| *ends > now).collect();
            ranked.sort_unstable_by_key(|(_, (_, events))| std::cmp::Reverse(*events));
            counts.extend(ranked.into_iter().take(MOST_KEYS / 2));
        }
        let (ends, events) = counts.entry(key.clone()).or_insert((now, 0));
        if *ends <= now {
            (*ends, *events) = (now + self.within, 0);
        }
        if *events >= self.most {
            return Err(*ends - now);
        }
        *events += 1;
        Ok(())
    }

    /// Takes back an event that turned out not to count.
    pub fn give_back(&self, key: &K) {
        if let Some((_, events)) = self.counts.lock().get_mut(key) {
            *events = events.saturating_sub(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_held_back_until_its_time_is_over_however_many_others_come() {
        let (minute, start) = (Duration::from_secs(60), Instant::now());
        let throttle = Throttle::new(2, minute);
        assert_eq!([(); 3].map(|()| throttle.take(&0, start)), [Ok(()), Ok(()), Err(minute)]);
        (1..3 * MOST_KEYS).for_each(|other| throttle.take(&other, start).unwrap());
        assert!(throttle.counts.lock().len() <= MOST_KEYS);
        assert_eq!(throttle.take(&0, start + minute / 2), Err(minute / 2));
        assert_eq!(throttle.take(&0, start + minute), Ok(()));
    }
}
