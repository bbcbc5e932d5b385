//! Typed access to a parsed tree.
//!
//! A [`Field`] that cannot be read notes why and gives `None`, so one pass finds every fault. Whoever builds
//! a server, a key or a tenant wraps the work in [`Notes::watch`], and puts it out of use if it noted one.

mod expand;
mod field;
mod section;
mod survey;

use std::cell::RefCell;
use std::path::{Path, PathBuf};

pub(crate) use field::{Field, truth};
pub(crate) use section::{Section, Unknown, same_word};
pub(crate) use survey::Reading;
use toolyard_wire::Secret;

use crate::Diagnostic;
use crate::source::{Source, absolute};
use crate::variables::Variables;

#[derive(Clone, Copy)]
pub(crate) struct Reader<'a> {
    pub(crate) source: &'a Source,
    /// Without any, values are literal.
    pub(crate) variables: Option<&'a Variables>,
    pub(crate) notes: &'a Notes,
}

impl<'a> Reader<'a> {
    pub(crate) fn root(self) -> Field<'a> {
        Field { reader: self, node: &self.source.root, path: String::new(), line: self.source.root.line }
    }
}

/// What reading finds out along the way.
#[derive(Default)]
pub(crate) struct Notes {
    pub(crate) diagnostics: RefCell<Vec<Diagnostic>>,
    /// The values of the variables that were used.
    pub(crate) secrets: RefCell<Vec<Secret>>,
    pub(crate) private_paths: RefCell<Vec<PathBuf>>,
    /// How each path was read. Only kept while the schema is made.
    pub(crate) survey: Option<RefCell<Vec<(String, Reading)>>>,
}

impl Notes {
    pub(crate) fn add(&self, diagnostic: Diagnostic) {
        self.diagnostics.borrow_mut().push(diagnostic);
    }

    pub(crate) fn keep_private(&self, path: &Path) {
        self.private_paths.borrow_mut().push(absolute(path));
    }

    pub(crate) fn mark(&self) -> usize {
        self.diagnostics.borrow().len()
    }

    pub(crate) fn error_since(&self, mark: usize) -> Option<Diagnostic> {
        self.diagnostics.borrow().iter().skip(mark).find(|note| note.is_error()).cloned()
    }

    pub(crate) fn forget_since(&self, mark: usize) {
        self.diagnostics.borrow_mut().truncate(mark);
    }

    /// The work's result, or the first error that it noted.
    pub(crate) fn watch<T>(&self, work: impl FnOnce() -> T) -> Result<T, Diagnostic> {
        let mark = self.mark();
        let value = work();
        self.error_since(mark).map_or(Ok(value), Err)
    }
}
