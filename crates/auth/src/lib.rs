//! Who is calling, sealed tokens that clients hold for the gateway, and its signatures.
//!
//! This crate is a part of the `toolyard` binary, and has no stable API.

#![doc(hidden)]

mod issuer;
mod keyring;
mod random;
mod seal;
mod signing;
mod throttle;

pub mod oauth;

pub use issuer::{BadToken, Issuer, Login, LoginError, Token};
pub use keyring::{Holder, Keyring};
pub use random::{mint_key, random_id};
pub use seal::Sealer;
pub use signing::{SigningKey, webhook_signature};
pub use throttle::Throttle;
