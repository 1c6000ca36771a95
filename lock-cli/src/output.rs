//! Writes to the standard streams. Unlike `println!`, it does not panic when they are closed.

use std::fmt::Display;
use std::io::Write;

use tokio::io::AsyncWriteExt;

use crate::exit::Failure;
use crate::text;

/// Writes to standard output. A slow reader does not hold up the connections to the server.
pub async fn print(bytes: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut stdout = tokio::io::stdout();
    let write = async {
        stdout.write_all(bytes.as_ref()).await?;
        stdout.flush().await
    };
    write.await.map_err(Failure::Output)
}

/// Writes one line to standard error.
pub fn say(message: impl Display) {
    draw(&format!(
        "distlock: {}\n",
        text::escape(&message.to_string())
    ));
}

/// Writes to standard error as is, in one piece.
pub fn draw(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
