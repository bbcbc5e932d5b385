//! A sealed token opens only as it was made.

#![no_main]

use toolyard_auth::Sealer;

libfuzzer_sys::fuzz_target!(|input: (u8, u8, &str, &[u8])| {
    let (at, cut, text, contents) = input;
    // A context of its own for each input, since the fuzzer learns earlier tokens from the comparison below.
    let (sealer, context) = (Sealer::new(&[7; 32]), toolyard_auth::random_id().to_le_bytes());
    assert_eq!(sealer.open(&[&context], text), None);

    let token = sealer.seal(&[&context], contents);
    let start = usize::from(at).min(token.len());
    let end = (start + usize::from(cut)).min(token.len());
    let spliced = [&token[..start], text, &token[end..]].concat();
    assert_eq!(sealer.open(&[&context], &spliced).as_deref(), (spliced == token).then_some(contents));
});
