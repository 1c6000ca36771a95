//! The HTTP interface. Every answer is one line of text.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use distlock::Guard;
use distlock::prelude::*;

use crate::orders::{self, Orders};

/// What the handlers share.
pub struct Service {
    /// One client for the whole process.
    pub locks: Arc<dyn DistributedLock>,
    /// The database.
    pub orders: Orders,
    /// Stands in for a call to a carrier.
    pub carrier_time: Duration,
}

type Shared = State<Arc<Service>>;

/// The routes of `service`.
pub fn router(service: Arc<Service>) -> Router {
    Router::new()
        .route("/orders", post(create))
        .route("/orders/{id}", get(show))
        .route("/orders/{id}/ship", post(ship))
        .route("/orders/{id}/cancel", post(cancel))
        .with_state(service)
}

async fn create(State(service): Shared) -> Result<String, Error> {
    Ok(service.orders.create().await? + "\n")
}

async fn show(State(service): Shared, Path(id): Path<u32>) -> Result<String, Error> {
    Ok(service.orders.state(id).await? + "\n")
}

async fn ship(State(service): Shared, Path(id): Path<u32>) -> Result<String, Error> {
    let guard = service.lock_open_order(id).await?;
    println!("booking a parcel for order {id}");
    tokio::time::sleep(service.carrier_time).await;
    // Asking `guard.is_held()` here would not be enough: the stall can come right after it.
    Ok(service
        .orders
        .set_state(id, guard.fence(), "shipped")
        .await?
        + "\n")
}

async fn cancel(State(service): Shared, Path(id): Path<u32>) -> Result<String, Error> {
    let guard = service.lock_open_order(id).await?;
    Ok(service
        .orders
        .set_state(id, guard.fence(), "cancelled")
        .await?
        + "\n")
}

impl Service {
    /// The lock is released when the guard is dropped, also if the HTTP client hangs up.
    async fn lock_open_order(&self, id: u32) -> Result<Guard, Error> {
        let guard = self.locks.lock(&format!("order:{id}")).await?;
        match self.orders.claim(id, guard.fence()).await? {
            state if state == "open" => Ok(guard),
            state => Err(Error::Settled(state)),
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the order is {0} already")]
    Settled(String),
    #[error(transparent)]
    Lock(#[from] distlock::Error),
    #[error(transparent)]
    Orders(#[from] orders::Error),
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Settled(_) | Self::Orders(orders::Error::StaleFence) => StatusCode::CONFLICT,
            Self::Orders(orders::Error::Unknown) => StatusCode::NOT_FOUND,
            Self::Orders(_) => StatusCode::INTERNAL_SERVER_ERROR,
            Self::Lock(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, format!("{self}\n")).into_response()
    }
}
