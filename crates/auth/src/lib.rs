//! Who is calling, and sealed tokens that clients hold for the gateway.

mod keyring;
mod random;
mod seal;

pub use keyring::{Holder, Keyring};
pub use random::{mint_key, random_id};
pub use seal::Sealer;
