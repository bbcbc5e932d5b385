//! Where the kernel has no Landlock, a walled child is refused.

use std::io;

use super::command::Invocation;
use super::exposure::Exposure;
use crate::config::Sandbox;

pub(super) enum Wall {}

impl Wall {
    pub(super) fn build(_: &Sandbox, _: &Invocation, _: &mut Exposure) -> Result<Wall, String> {
        Err("a sandbox needs Linux; set `sandbox: false` to run this server without one".into())
    }

    pub(super) fn enter(&mut self) -> io::Result<()> {
        match *self {}
    }
}
