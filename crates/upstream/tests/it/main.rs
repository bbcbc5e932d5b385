//! The library from outside, against scripted servers on real pipes and sockets.

mod calls;
mod eras;
mod http;
mod lists;
mod questions;
mod rig;
mod stdio;
mod subscriptions;
mod supervision;
