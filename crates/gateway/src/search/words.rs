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
#[derive(Default)]
pub(super) struct Words {
    /// For each word, the texts that have it and how often.
    postings: HashMap<String, Vec<(u32, f32)>>,
    lengths: Vec<u32>,
}

impl Words {
    pub(super) fn add(&mut self, text: &str) {
        let (at, words) = (self.lengths.len() as u32, words(text));
        self.lengths.push(words.len() as u32);
        for word in words {
            let postings = self.postings.entry(word).or_default();
            match postings.last_mut() {
                Some((last, count)) if *last == at => *count += 1.0,
                _ => postings.push((at, 1.0)),
            }
        }
    }

    fn having<'a>(&'a self, word: &str, open: &'a [bool]) -> impl Iterator<Item = (usize, f32)> + use<'a> {
        let postings = self.postings.get(word).map_or(&[][..], Vec::as_slice);
        postings.iter().map(|&(at, count)| (at as usize, count)).filter(|(at, _)| open[*at])
    }
}

/// A score for each text of each list, as if only the open ones existed. It is 0 where no word is shared.
pub(super) fn scores(query: &str, lists: &[(&Words, &[bool])]) -> Vec<Vec<f32>> {
    let lengths = lists.iter().flat_map(|(list, open)| list.lengths.iter().zip(*open));
    let (texts, total) = lengths
        .filter(|(_, open)| **open)
        .fold((0u64, 0u64), |(texts, total), (length, _)| (texts + 1, total + u64::from(*length)));
    let (texts, per_word) = (texts as f32, LENGTH_WEIGHT * texts as f32 / total as f32);

    let mut scores: Vec<Vec<f32>> = lists.iter().map(|(_, open)| vec![0.0; open.len()]).collect();
    let mut seen = HashSet::new();
    for word in words(query).into_iter().filter(|word| seen.insert(word.clone())) {
        let holders = lists.iter().map(|(list, open)| list.having(&word, open).count()).sum::<usize>() as f32;
        let rarity = ((texts - holders + 0.5) / (holders + 0.5)).ln_1p();
        for ((list, open), scores) in lists.iter().zip(&mut scores) {
            for (at, count) in list.having(&word, open) {
                let damping = SATURATION * (1.0 - LENGTH_WEIGHT + per_word * list.lengths[at] as f32);
                scores[at] += rarity * count / (count + damping);
            }
        }
    }
    scores
}

/// A name as a model has seen its words written: `getUser_id` becomes `get User id`.
pub(super) fn spaced(name: &str) -> String {
    let runs = name.split(|c: char| !c.is_alphanumeric()).filter(|run| !run.is_empty());
    runs.flat_map(parts).collect::<Vec<_>>().join(" ")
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
}
