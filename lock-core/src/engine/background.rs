//! The one thread that serves every client which has to be independent of its caller's runtime.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Handle};

use crate::{Error, Result};

/// The thread starts at the first call, and never keeps the process alive.
pub fn runtime() -> Result<&'static Handle> {
    static RUNTIME: LazyLock<std::io::Result<Handle>> = LazyLock::new(|| {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let thread = std::thread::Builder::new().name("distlock".into());
        thread.spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(handle)
    });
    let no_thread = |error| Error::Invalid(format!("the system gave distlock no thread: {error}"));
    RUNTIME.as_ref().map_err(no_thread)
}
