//! Characters that a model reads and a person does not see.

/// `text` with each invisible character spelt out.
pub fn reveal(text: &str) -> String {
    let spell = |c: char| if is_invisible(c) { c.escape_unicode().to_string() } else { c.to_string() };
    if text.contains(is_invisible) { text.chars().map(spell).collect() } else { text.to_owned() }
}

/// Controls, and Unicode's default ignorable code points.
pub fn is_invisible(letter: char) -> bool {
    (letter.is_control() && !matches!(letter, '\n' | '\r' | '\t'))
        || matches!(
            letter,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
        )
        || matches!(letter, '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}')
        || matches!(letter, '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}')
        || matches!(letter, '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}')
        || matches!(letter, '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}
