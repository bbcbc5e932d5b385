//! Starts child processes.

mod screen;

pub use screen::suspicious;
