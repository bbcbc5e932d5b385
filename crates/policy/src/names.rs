//! A list of names that keeps its author's order and is quick to search.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// An immutable list of strings: one word wide, with no allocation when empty, and searched by bisection.
/// In JSON it is an array, and `null` reads as empty.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Names(Option<Arc<List>>);

#[derive(PartialEq, Eq)]
struct List {
    items: Box<[String]>,
    /// Positions in `items` in the order of their names. Empty when `items` is in that order already.
    sorted: Box<[usize]>,
}

impl Names {
    pub fn contains(&self, name: &str) -> bool {
        self.search(|item| item.cmp(name))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether the list has the concatenation of `parts`.
    pub(crate) fn contains_joined(&self, parts: [&str; 3]) -> bool {
        self.search(|item| item.bytes().cmp(parts.iter().flat_map(|part| part.bytes())))
    }

    fn search(&self, compare: impl Fn(&str) -> Ordering) -> bool {
        match self.0.as_deref() {
            None => false,
            Some(List { items, sorted }) if sorted.is_empty() => {
                items.binary_search_by(|i| compare(i)).is_ok()
            }
            Some(List { items, sorted }) => sorted.binary_search_by(|&at| compare(&items[at])).is_ok(),
        }
    }
}

impl From<Vec<String>> for Names {
    fn from(items: Vec<String>) -> Names {
        if items.is_empty() {
            return Names(None);
        }
        let mut sorted: Vec<usize> = if items.is_sorted() { Vec::new() } else { (0..items.len()).collect() };
        sorted.sort_by_key(|&at| &items[at]);
        Names(Some(Arc::new(List { items: items.into(), sorted: sorted.into() })))
    }
}

impl<const N: usize> From<[&str; N]> for Names {
    fn from(items: [&str; N]) -> Names {
        items.into_iter().collect()
    }
}

impl<S: Into<String>> FromIterator<S> for Names {
    fn from_iter<I: IntoIterator<Item = S>>(items: I) -> Names {
        Names::from(items.into_iter().map(Into::into).collect::<Vec<String>>())
    }
}

impl Deref for Names {
    type Target = [String];

    fn deref(&self) -> &[String] {
        self.0.as_ref().map_or(&[], |list| &list.items)
    }
}

impl<'a> IntoIterator for &'a Names {
    type Item = &'a String;
    type IntoIter = std::slice::Iter<'a, String>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Debug for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self).finish()
    }
}

impl Serialize for Names {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self)
    }
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Names, D::Error> {
        Ok(Option::<Vec<String>>::deserialize(deserializer)?.unwrap_or_default().into())
    }
}
