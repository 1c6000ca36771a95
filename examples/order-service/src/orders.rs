//! The orders in SQLite. Each row remembers the highest fence that has touched it.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::{Connection, OptionalExtension, Params};

/// Why a call did nothing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// There is no such order.
    #[error("there is no such order")]
    Unknown,
    /// A later holder of the lock has been here.
    #[error("the write was refused: its fence is stale")]
    StaleFence,
    /// SQLite failed.
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    /// The thread that ran the statement failed.
    #[error(transparent)]
    Thread(#[from] tokio::task::JoinError),
}

/// The table of orders.
pub struct Orders(Arc<Mutex<Connection>>);

impl Orders {
    /// Opens the file, and creates the table if need be.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let connection = Connection::open(path)?;
        connection.execute_batch(
            "CREATE TABLE IF NOT EXISTS orders (
                 id    INTEGER PRIMARY KEY,
                 state TEXT    NOT NULL DEFAULT 'open',
                 fence INTEGER NOT NULL DEFAULT 0
             )",
        )?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    /// Adds an open order, and returns its id.
    pub async fn create(&self) -> Result<String, Error> {
        let sql = "INSERT INTO orders DEFAULT VALUES RETURNING CAST(id AS TEXT)";
        self.query(sql, ()).await?.ok_or(Error::Unknown)
    }

    /// The state of an order.
    pub async fn state(&self, id: u32) -> Result<String, Error> {
        let sql = "SELECT state FROM orders WHERE id = ?1";
        self.query(sql, (id,)).await?.ok_or(Error::Unknown)
    }

    /// Reads the state in order to change it.
    ///
    /// It stores the fence already, or an earlier holder's write could still land after this read.
    pub async fn claim(&self, id: u32, fence: u64) -> Result<String, Error> {
        let sql = "UPDATE orders SET fence = max(fence, ?2) WHERE id = ?1 RETURNING state";
        self.query(sql, (id, fence.cast_signed()))
            .await?
            .ok_or(Error::Unknown)
    }

    /// Changes the state, unless a later holder has claimed the order.
    pub async fn set_state(
        &self,
        id: u32,
        fence: u64,
        state: &'static str,
    ) -> Result<String, Error> {
        let sql = "UPDATE orders SET state = ?3, fence = ?2
                   WHERE id = ?1 AND fence <= ?2 RETURNING state";
        self.query(sql, (id, fence.cast_signed(), state))
            .await?
            .ok_or(Error::StaleFence)
    }

    /// SQLite blocks, and must not do so on a thread that renews leases.
    async fn query(
        &self,
        sql: &'static str,
        params: impl Params + Send + 'static,
    ) -> Result<Option<String>, Error> {
        let connection = self.0.clone();
        let query = move || {
            let connection = connection.lock().unwrap_or_else(PoisonError::into_inner);
            connection
                .query_one(sql, params, |row| row.get(0))
                .optional()
        };
        Ok(tokio::task::spawn_blocking(query).await??)
    }
}
