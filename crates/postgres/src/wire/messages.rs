//! The frames of PostgreSQL's protocol.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::message::frontend;
use seawall_follow::Error;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::failure;
use super::socket::Socket;

const HEADER_BYTES: usize = 5;
/// The server sends none that is longer. Memory is taken only as the bytes arrive.
const MAX_MESSAGE_BYTES: usize = 1 << 30;
const READ_BYTES: usize = 64 << 10;

pub(crate) struct Message {
    pub(crate) tag: u8,
    pub(crate) body: Bytes,
}

/// The two directions of a connection.
pub(crate) struct Wire {
    pub(crate) reader: Reader,
    pub(crate) writer: Writer,
}

pub(crate) struct Reader {
    socket: ReadHalf<Socket>,
    input: BytesMut,
}

pub(crate) struct Writer(WriteHalf<Socket>);

impl Wire {
    pub(super) fn new(socket: Socket) -> Self {
        let (socket, writer) = tokio::io::split(socket);
        Self { reader: Reader { socket, input: BytesMut::new() }, writer: Writer(writer) }
    }
}

impl Reader {
    /// Waits for the next message. It may be dropped and called again.
    pub(crate) async fn next(&mut self) -> Result<Message, Error> {
        loop {
            if let Some(message) = split_message(&mut self.input)? {
                return Ok(message);
            }
            if self.input.capacity() - self.input.len() < READ_BYTES / 16 {
                self.input.reserve(READ_BYTES);
            }
            if self.socket.read_buf(&mut self.input).await.map_err(failure)? == 0 {
                return Err(failure("the server has closed the connection"));
            }
        }
    }

    /// As [`next`](Self::next), with the server's error as an error.
    pub(crate) async fn next_or_error(&mut self) -> Result<Message, Error> {
        match self.next().await? {
            Message { tag: b'E', body } => Err(server_error(&body)),
            message => Ok(message),
        }
    }
}

impl Writer {
    /// Sends what `write` puts into a buffer.
    pub(crate) async fn send(
        &mut self,
        write: impl FnOnce(&mut BytesMut) -> io::Result<()>,
    ) -> Result<(), Error> {
        let mut output = BytesMut::new();
        write(&mut output).map_err(failure)?;
        self.0.write_all(&output).await.map_err(failure)?;
        self.0.flush().await.map_err(failure)
    }

    pub(crate) async fn query(&mut self, sql: &str) -> Result<(), Error> {
        self.send(|output| frontend::query(sql, output)).await
    }
}

fn split_message(input: &mut BytesMut) -> Result<Option<Message>, Error> {
    let Some(mut header) = input.get(..HEADER_BYTES) else { return Ok(None) };
    let (tag, length) = (header.get_u8(), header.get_u32() as usize);
    if !(4..=MAX_MESSAGE_BYTES).contains(&length) {
        return Err(failure("the server does not speak PostgreSQL's protocol"));
    }
    let is_whole = input.len() > length;
    Ok(is_whole
        .then(|| Message { tag, body: input.split_to(length + 1).freeze().slice(HEADER_BYTES..) }))
}

/// It leaves out the error's detail, which can quote a row.
pub(super) fn server_error(body: &[u8]) -> Error {
    let field = |letter: u8| {
        let text = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[letter]));
        String::from_utf8_lossy(text.unwrap_or_default()).into_owned()
    };
    let (message, code) = (field(b'M'), field(b'C'));
    Error::database(format!("PostgreSQL: {message} (SQLSTATE {code})"), Some(code))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzzed_messages_do_no_harm() {
        seawall_fuzz::run(&[b"E\0\0\0\x10C42501\0Mno\0\0Z\0\0\0\x05I"], |bytes| {
            let message = split_message(&mut BytesMut::from(bytes));
            message.ok().flatten().map(|message| server_error(&message.body)).is_some()
        });
    }
}
