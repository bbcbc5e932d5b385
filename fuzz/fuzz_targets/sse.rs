//! A stream gives the same events however it is cut, and what we write reads back.

#![no_main]

use toolyard_wire::sse::{Decoder, Event, encode};

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (size, bytes) = input;
    assert_eq!(decode(bytes, usize::from(size) + 1), decode(bytes, usize::MAX));

    let expected: Vec<u8> = bytes.iter().map(|&byte| if byte == b'\r' { b'\n' } else { byte }).collect();
    let events = decode(&encode("message", None, bytes), usize::MAX);
    assert_eq!(events.iter().map(|event| &event.data).collect::<Vec<_>>(), [&expected]);
});

fn decode(bytes: &[u8], chunk_size: usize) -> Vec<Event> {
    let (mut decoder, mut events) = (Decoder::new(1 << 20), Vec::new());
    for chunk in bytes.chunks(chunk_size).map(Some).chain([None]) {
        match chunk {
            Some(chunk) => decoder.push(chunk),
            None => decoder.finish(),
        }
        events.extend(std::iter::from_fn(|| decoder.next_event().unwrap()));
    }
    events
}
