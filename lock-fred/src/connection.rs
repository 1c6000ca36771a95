use async_trait::async_trait;
use bytes::Bytes;
use fred::clients::Client;
use fred::error::{Error as FredError, ErrorKind};
use fred::interfaces::{ClientLike, EventInterface, PubsubInterface};
use fred::types::{ClusterHash, CustomCommand, Message, Resp3Frame, Value};
use futures_util::future::try_join_all;
use lock_core::{Error, Result};
use lock_protocol::{Command, Connection, Reply, Subscription, server_error};
use tokio::sync::{broadcast, watch};
use tokio::task::AbortHandle;

/// A client and the task that does its I/O.
///
/// When that task ends, fred leaves commands unanswered for ever, so every call also watches it.
pub struct Running {
    client: Client,
    task: AbortHandle,
    /// Its sender is dropped when the task ends.
    is_alive: watch::Receiver<()>,
}

impl Running {
    pub async fn start(client: Client) -> Result<Self> {
        let task = client.connect();
        let (alive, is_alive) = watch::channel(());
        let running = Self {
            client,
            task: task.abort_handle(),
            is_alive,
        };
        let ended = tokio::spawn(async move {
            let _alive = alive;
            task.await
        });
        // Commands wait for the connection, so the first answer shows that there is one.
        match running.send(Command::new("PING")).await {
            Ok(_) => Ok(running),
            Err(closed) => match ended.await {
                Ok(Ok(Err(cause))) => Err(error(cause)),
                _ => Err(closed),
            },
        }
    }

    async fn unless_ended<T>(&self, work: impl Future<Output = Result<T, FredError>>) -> Result<T> {
        let mut is_alive = self.is_alive.clone();
        tokio::select! {
            biased;
            result = work => result.map_err(error),
            _ = is_alive.changed() => Err(Error::Unreachable("the connection was closed".into())),
        }
    }

    async fn send(&self, command: Command) -> Result<Reply> {
        self.unless_ended(self.request(command)).await
    }

    async fn request(&self, command: Command) -> Result<Reply, FredError> {
        let name = CustomCommand::new_static(command.name(), ClusterHash::FirstKey, false);
        let args = command.into_args().map(Value::Bytes).collect();
        self.client.custom_raw(name, args).await.map(reply)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[async_trait]
impl Connection for Running {
    async fn call(&self, commands: Vec<Command>) -> Result<Vec<Reply>> {
        let requests = commands.into_iter().map(|command| self.request(command));
        self.unless_ended(try_join_all(requests)).await
    }
}

pub struct Listener {
    running: Running,
    messages: broadcast::Receiver<Message>,
}

impl Listener {
    pub async fn start(running: Running, channel: &str) -> Result<Self> {
        let messages = running.client.message_rx();
        running
            .unless_ended(running.client.subscribe(channel))
            .await?;
        // fred does not wait for the confirmation, and gives a refusal to the next command.
        match running.send(Command::new("PING")).await? {
            Reply::Error(message) => Err(server_error(&message)),
            _ => Ok(Self { running, messages }),
        }
    }
}

#[async_trait]
impl Subscription for Listener {
    async fn next(&mut self) -> Option<Bytes> {
        let message = async { Ok(self.messages.recv().await.ok()) };
        let message = self.running.unless_ended(message).await.ok()??;
        Some(message.value.into_bytes().unwrap_or_default())
    }

    async fn ping(&mut self) -> Result<()> {
        self.running.send(Command::new("PING")).await.map(drop)
    }
}

fn reply(frame: Resp3Frame) -> Reply {
    match frame {
        Resp3Frame::Number { data, .. } => Reply::Integer(data),
        Resp3Frame::BlobString { data, .. } | Resp3Frame::SimpleString { data, .. } => {
            Reply::Bytes(data)
        }
        Resp3Frame::Array { data, .. } => Reply::Array(data.into_iter().map(reply).collect()),
        Resp3Frame::SimpleError { data, .. } => Reply::Error(data.to_string()),
        _ => Reply::Nil,
    }
}

fn error(error: FredError) -> Error {
    let is_from_server =
        error.details().starts_with("ERR ") || error.details().starts_with("NOPERM ");
    if *error.kind() == ErrorKind::Auth || is_from_server {
        server_error(error.details())
    } else {
        Error::Unreachable(error.details().into())
    }
}
