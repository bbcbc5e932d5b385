//! BM25 over stemmed words.

use std::collections::{HashMap, HashSet};

use rust_stemmers::{Algorithm, Stemmer};

/// BM25's usual constants: how soon repeating a word stops helping, and how much a long text is marked down.
const SATURATION: f32 = 1.2;
const LENGTH_WEIGHT: f32 = 0.75;

/// Of a query or a text, only so many bytes are read.
const LONGEST_TEXT: usize = 8 << 10;
const LONGEST_WORD: usize = 64;

const STOP_WORDS: &[&str] = &[
    "a", "an", "and", "are", "as", "at", "be", "by", "can", "could", "do", "for", "from", "how", "i", "in",
    "is", "it", "me", "my", "of", "on", "or", "please", "some", "that", "the", "this", "to", "what", "with",
    "would", "you", "your",
];

/// The words of a list of texts.
pub(crate) struct Index {
    /// For each word, the texts that have it and how often.
    postings: HashMap<String, Vec<(u32, f32)>>,
    lengths: Vec<u32>,
}

/// An index, and which of its texts the caller may find.
pub(super) struct Shelf<'a> {
    pub(super) index: &'a Index,
    pub(super) open: Vec<bool>,
}

impl Index {
    pub(crate) fn new(texts: impl Iterator<Item = String>) -> Index {
        let mut index = Index { postings: HashMap::new(), lengths: Vec::new() };
        for (at, text) in (0..).zip(texts) {
            let words = words(&text);
            index.lengths.push(words.len() as u32);
            for word in words {
                let postings = index.postings.entry(word).or_default();
                match postings.last_mut() {
                    Some((last, count)) if *last == at => *count += 1.0,
                    _ => postings.push((at, 1.0)),
                }
            }
        }
        index
    }
}

impl Shelf<'_> {
    fn having(&self, word: &str) -> impl Iterator<Item = (usize, f32)> {
        let postings = self.index.postings.get(word).into_iter().flatten();
        postings.map(|&(at, count)| (at as usize, count)).filter(|(at, _)| self.open[*at])
    }
}

/// The shelf and place of the `most` best texts that share a word with `query`. Texts that are not open count
/// for nothing, so the order tells nothing about them.
pub(super) fn rank(query: &str, shelves: &[Shelf<'_>], most: usize) -> Vec<(usize, usize)> {
    let lengths = shelves.iter().flat_map(|shelf| shelf.index.lengths.iter().zip(&shelf.open));
    let (texts, total) = lengths
        .filter(|(_, open)| **open)
        .fold((0u64, 0u64), |(texts, total), (length, _)| (texts + 1, total + u64::from(*length)));
    let (texts, usual_length) = (texts as f32, total as f32 / texts as f32);

    let mut scores: Vec<Vec<f32>> = shelves.iter().map(|shelf| vec![0.0; shelf.open.len()]).collect();
    let mut seen = HashSet::new();
    for word in words(query).into_iter().filter(|word| seen.insert(word.clone())) {
        let holders = shelves.iter().map(|shelf| shelf.having(&word).count()).sum::<usize>() as f32;
        let rarity = ((texts - holders + 0.5) / (holders + 0.5)).ln_1p();
        for (shelf, scores) in shelves.iter().zip(&mut scores) {
            for (at, count) in shelf.having(&word) {
                let length = shelf.index.lengths[at] as f32 / usual_length;
                let damping = SATURATION * (1.0 - LENGTH_WEIGHT + LENGTH_WEIGHT * length);
                scores[at] += rarity * count / (count + damping);
            }
        }
    }

    let scored = scores
        .iter()
        .enumerate()
        .flat_map(|(shelf, scores)| scores.iter().enumerate().map(move |(at, score)| (*score, (shelf, at))));
    let mut found: Vec<_> = scored.filter(|(score, _)| *score > 0.0).collect();
    let best_first = |a: &(f32, _), b: &(f32, (usize, usize))| b.0.total_cmp(&a.0).then(Ord::cmp(&a.1, &b.1));
    if found.len() > most {
        found.select_nth_unstable_by(most, best_first);
        found.truncate(most);
    }
    found.sort_unstable_by(best_first);
    found.into_iter().map(|(_, place)| place).collect()
}

fn words(text: &str) -> Vec<String> {
    let stemmer = Stemmer::create(Algorithm::English);
    let mut words = Vec::new();
    for run in text[..text.floor_char_boundary(LONGEST_TEXT)].split(|c: char| !c.is_alphanumeric()) {
        let parts = parts(run);
        // `GitHub` must answer to `github`, as `getUser` does to `user`.
        let whole = (parts.len() > 1 && run.is_ascii()).then_some(run);
        for word in parts.into_iter().chain(whole).filter(|word| word.len() <= LONGEST_WORD) {
            let word = word.to_lowercase();
            if !word.is_empty() && !STOP_WORDS.contains(&word.as_str()) {
                words.push(stemmer.stem(&word).into_owned());
            }
        }
    }
    words
}

/// Splits where the case changes, and around each character of the scripts that are written without spaces.
fn parts(run: &str) -> Vec<&str> {
    let stands_alone = |c: char| matches!(c, '\u{3040}'..='\u{9fff}');
    let (mut parts, mut start) = (Vec::new(), 0);
    for ((at, this), before) in run.char_indices().skip(1).zip(run.chars()) {
        // The `S` of `HTTPServer`, but not the `L` of `URLs`.
        let opens_a_word = || run[at..].chars().skip(1).take(2).filter(|c| c.is_lowercase()).count() == 2;
        let case_changes = this.is_uppercase() && (before.is_lowercase() || opens_a_word());
        if case_changes || stands_alone(this) || stands_alone(before) {
            parts.push(&run[start..at]);
            start = at;
        }
    }
    parts.push(&run[start..]);
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_split_and_stemmed() {
        for (text, expected) in [
            ("Lists the open_issues", "list open issu"),
            ("GitHub", "git hub github"),
            ("HTTPServer URLs", "http server httpserver url"),
            ("查询天气", "查 询 天 气"),
            (" -- ", ""),
        ] {
            assert_eq!(words(text).join(" "), expected);
        }
    }

    #[test]
    fn a_rare_word_counts_most_and_closed_texts_count_for_nothing() {
        let texts = ["read file", "write file", "read mail", "mail", "mail", "mail", "clock"];
        let index = Index::new(texts.into_iter().map(String::from));
        let ranked = |open: [u8; 7], most| {
            let shelves = [Shelf { index: &index, open: open.map(|open| open == 1).into() }];
            rank("mailing files", &shelves, most).into_iter().map(|(_, at)| at).collect::<Vec<_>>()
        };
        assert_eq!(ranked([1; 7], 3), [0, 1, 3]);
        assert_eq!(ranked([1, 1, 1, 0, 0, 0, 1], 9), [2, 0, 1]);
        assert!(ranked([0; 7], 9).is_empty() && ranked([1; 7], 0).is_empty());
    }
}
