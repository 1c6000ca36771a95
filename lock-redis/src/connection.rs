use async_trait::async_trait;
use bytes::Bytes;
use futures_util::StreamExt;
use lock_core::{Error, Result};
use lock_protocol::{Command, Connection, Reply, Subscription, server_error};
use redis::aio::{MultiplexedConnection, PubSubSink, PubSubStream};
use redis::{Cmd, ErrorKind, Pipeline, RedisError, Value};

pub struct Commands(pub MultiplexedConnection);

#[async_trait]
impl Connection for Commands {
    async fn call(&self, commands: Vec<Command>) -> Result<Vec<Reply>> {
        let mut pipeline = Pipeline::with_capacity(commands.len());
        for command in &commands {
            let mut cmd = Cmd::with_capacity(1 + command.args().len(), 16 + command.size());
            cmd.arg(command.name());
            for arg in command.args() {
                redis::RedisWrite::write_arg(&mut cmd, arg);
            }
            pipeline.add_command(cmd);
        }
        let mut connection = self.0.clone();
        let values = connection.send_packed_commands(&pipeline, 0, commands.len());
        Ok(values
            .await
            .map_err(error)?
            .into_iter()
            .map(reply)
            .collect())
    }
}

pub struct Listener {
    pub commands: PubSubSink,
    pub messages: PubSubStream,
}

#[async_trait]
impl Subscription for Listener {
    async fn next(&mut self) -> Option<Bytes> {
        let message = self.messages.next().await?;
        Some(Bytes::copy_from_slice(message.get_payload_bytes()))
    }

    async fn ping(&mut self) -> Result<()> {
        match self.commands.ping::<Value>().await {
            // A refusal is a sign of life too.
            Err(cause) if cause.code().is_none() => Err(error(cause)),
            _ => Ok(()),
        }
    }
}

fn reply(value: Value) -> Reply {
    match value {
        Value::Int(number) => Reply::Integer(number),
        Value::BulkString(bytes) => Reply::Bytes(bytes.into()),
        Value::SimpleString(text) => Reply::Bytes(text.into()),
        Value::Okay => Reply::Bytes("OK".into()),
        Value::Array(items) => Reply::Array(items.into_iter().map(reply).collect()),
        Value::ServerError(error) => Reply::Error(message(error.code(), error.details())),
        _ => Reply::Nil,
    }
}

fn message(code: &str, details: Option<&str>) -> String {
    format!("{code} {}", details.unwrap_or_default())
}

pub fn error(error: RedisError) -> Error {
    match (error.code(), error.kind()) {
        (Some(code), _) => server_error(&message(code, error.detail())),
        (_, ErrorKind::AuthenticationFailed | ErrorKind::Server(_)) => {
            Error::Refused(error.to_string())
        }
        (_, ErrorKind::InvalidClientConfig) => Error::Invalid(error.to_string()),
        _ => Error::Unreachable(error.to_string()),
    }
}
