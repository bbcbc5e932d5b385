//! Any bytes as a journal's segment, and as its entries.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| toolyard_store::fuzz_journal(bytes));
