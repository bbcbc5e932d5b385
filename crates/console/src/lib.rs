//! The web console: server-rendered pages over the management operations.
