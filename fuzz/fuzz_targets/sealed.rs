//! A sealed token opens only as it was made.

#![no_main]

use toolyard_auth::Sealer;

libfuzzer_sys::fuzz_target!(|input: (u8, u8, &str, &[u8])| {
    let (at, cut, text, contents) = input;
    let sealer = Sealer::new(&[7; 32]);
    assert_eq!(sealer.open(&[b"session"], text), None);

    let token = sealer.seal(&[b"session"], contents);
    let start = usize::from(at).min(token.len());
    let end = (start + usize::from(cut)).min(token.len());
    let spliced = [&token[..start], text, &token[end..]].concat();
    assert_eq!(sealer.open(&[b"session"], &spliced).as_deref(), (spliced == token).then_some(contents));
});
