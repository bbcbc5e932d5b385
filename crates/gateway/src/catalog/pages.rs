//! The text of the pages that a tenant's callers were given lately.
//!
//! A page is found by the very definitions in it. Each listing decides anew what those are, so nothing here can be
//! out of date, or show one caller what is another's.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use toolyard_wire::Json;

const PAGES_KEPT: usize = 8;
const KEPT_FOR: Duration = Duration::from_secs(60);

/// The most recently used come first.
#[derive(Default)]
pub(crate) struct Pages(Mutex<Vec<(Instant, Arc<Page>)>>);

struct Page {
    items: Vec<Json>,
    array: Json,
}

impl Pages {
    /// The array of these items.
    pub(crate) fn array_of(&self, items: &[Cow<'_, Json>]) -> Json {
        // Compared outside the lock, which all of the tenant's listings share.
        let kept: Vec<_> = self.0.lock().iter().map(|(_, page)| page.clone()).collect();
        let page = kept.into_iter().find(|page| page.holds(items)).unwrap_or_else(|| {
            let items: Vec<Json> = items.iter().map(|item| Json::clone(item)).collect();
            Arc::new(Page { array: Json::array_of(&items), items })
        });
        let mut kept = self.0.lock();
        kept.retain(|(_, other)| !Arc::ptr_eq(other, &page));
        kept.truncate(PAGES_KEPT - 1);
        kept.insert(0, (Instant::now(), page.clone()));
        page.array.clone()
    }

    pub(crate) fn sweep(&self) {
        self.0.lock().retain(|(used, _)| used.elapsed() < KEPT_FOR);
    }
}

impl Page {
    fn holds(&self, items: &[Cow<'_, Json>]) -> bool {
        // Nearly all are the same bytes in memory, which need no reading.
        let is_same = |own: &Json, item: &Json| std::ptr::eq(own.as_bytes(), item.as_bytes()) || own == item;
        self.items.len() == items.len() && self.items.iter().zip(items).all(|(own, item)| is_same(own, item))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_is_reused_for_the_same_definitions_alone() {
        let pages = Pages::default();
        let array = |names: &[&str]| {
            pages.array_of(&names.iter().map(|name| Cow::Owned(Json::from(*name))).collect::<Vec<_>>())
        };
        let first = array(&["a", "b"]);
        assert_eq!(array(&["a", "c"]).text(), r#"["a","c"]"#);
        assert_eq!(array(&["a"]).text(), r#"["a"]"#);
        assert!(std::ptr::eq(array(&["a", "b"]).as_bytes(), first.as_bytes()));
        (0..20).for_each(|number| drop(array(&[&number.to_string()])));
        assert_eq!(pages.0.lock().len(), PAGES_KEPT);
    }
}
