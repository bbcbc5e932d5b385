//! One page of a list that is in memory.

use askama::Template;
use askama::filters::HtmlSafe;

use crate::show::{count, counted};
use crate::visit::Visit;

const PAGE: usize = 50;

#[derive(Template)]
#[template(path = "pager.html")]
pub(super) struct Pager {
    summary: String,
    /// Links, or empty.
    previous: String,
    next: String,
}

impl HtmlSafe for Pager {}

impl Pager {
    /// The part of `all` that the query's `page` asks for.
    pub(super) fn cut<'a, T>(visit: &Visit, noun: &str, all: &'a [T]) -> (&'a [T], Pager) {
        let pages = all.len().div_ceil(PAGE).max(1);
        let page = visit.query.text("page").parse().unwrap_or(1_usize).clamp(1, pages);
        let (from, upto) = ((page - 1) * PAGE, all.len().min(page * PAGE));
        let to = |page: usize| {
            let exists = (1..=pages).contains(&page);
            if exists {
                visit.query.link(visit.name(), &[("page", &page.to_string())])
            } else {
                String::new()
            }
        };
        let range = if pages > 1 {
            format!("{}–{} of ", count(from as u64 + 1), count(upto as u64))
        } else {
            String::new()
        };
        (
            &all[from..upto],
            Pager { summary: range + &counted(all.len(), noun), previous: to(page - 1), next: to(page + 1) },
        )
    }
}

/// Whether each word of `search`, which is in lower case, is in one of `texts`.
pub(super) fn matches(search: &str, texts: &[&str]) -> bool {
    search.split_whitespace().all(|word| texts.iter().any(|text| text.to_lowercase().contains(word)))
}
