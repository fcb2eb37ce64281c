//! A client's end of a connection, and the two tasks that carry its traffic.
//!
//! Their queues are bounded by the client's own limit on commands in flight, and by the notices
//! that are published while a fault lasts.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use seawall_l2_redis::transport::{self, Failure, Request, Value};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::path::{Direction, LinkFault, Path};
use super::socket::{Output, Socket, reset};
use super::world::{Process, World};
use crate::redis::Reply;

/// Requests on their way to the server.
struct Input {
    arrival: Instant,
    requests: Vec<Request>,
    replies: oneshot::Sender<Vec<Reply>>,
}

pub(super) struct Connection {
    socket: Arc<Socket>,
    inputs: mpsc::UnboundedSender<Input>,
}

impl Connection {
    ///  `on_message` gets each published message.
    pub(super) fn open(
        world: &Arc<World>,
        path: Arc<Mutex<Path>>,
        server: usize,

        on_message: impl FnMut(Bytes) + Send + 'static,
    ) -> Self {
        let ((inputs, to_server), (outputs, to_client)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let socket = Arc::new(Socket::new(path, server, outputs));
        world.add_socket(socket.clone());
        let (_, kills) = world.process(server);
        tokio::spawn(carry_to_server(world.clone(), socket.clone(), kills, to_server));
        let (world, carried) = (world.clone(), socket.clone());
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = carried.ended() => {}
                () = carry_to_client(&world, &carried, to_client, on_message) => {}
            }
        });
        Self { socket, inputs }
    }
}

#[async_trait]
impl transport::Connection for Connection {
    async fn send(&self, request: Request) -> Result<Value, Failure> {
        self.send_all(vec![request]).await?.pop().expect("each request has a reply")
    }

    async fn send_all(
        &self,
        requests: Vec<Request>,
    ) -> Result<Vec<Result<Value, Failure>>, Failure> {
        if !self.socket.is_open() {
            return Err(reset());
        }

        let arrival = self.socket.arrival(Direction::ToServer);
        let (replies, answered) = oneshot::channel();
        self.inputs.send(Input { arrival, requests, replies }).map_err(|_| reset())?;
        tokio::select! {
            biased;
            Ok(replies) = answered => Ok(replies.into_iter().map(value).collect()),
            _ = self.socket.ended() => Err(reset()),
        }
    }

    fn is_open(&self) -> bool {
        self.socket.is_open()
    }

    async fn ended(&self) -> Failure {
        self.socket.ended().await
    }

    fn close(&self, cause: Failure) {
        self.socket.close(cause);
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.socket.close(reset());
    }
}

/// What was sent before the connection closed still runs, unless it is in a black hole or the
/// server's process, which had been killed `kills` times, is killed again.
async fn carry_to_server(
    world: Arc<World>,
    socket: Arc<Socket>,
    kills: u64,
    mut inputs: mpsc::UnboundedReceiver<Input>,
) {
    while let Some(Input { arrival, requests, replies }) = inputs.recv().await {
        let words = requests.iter().flat_map(|request| &request.args);
        socket.receive(Direction::ToServer, arrival, || words.map(|it| 8 + it.len()).sum()).await;
        loop {
            match (socket.fault(), world.process(socket.server())) {
                (_, (_, now)) if now != kills => return,
                (Some(LinkFault::BlackHole), _) => {
                    world.change().await;
                    if !socket.is_open() {
                        return;
                    }
                }
                (Some(LinkFault::LateExecution), _) | (_, (Process::Frozen, _)) => {
                    world.change().await;
                }
                _ if world.pauses(socket.server(), &requests) => {
                    world.change().await;
                    // Redis forgets the commands of a paused client that leaves.
                    if !socket.is_open() {
                        return;
                    }
                }
                _ => break,
            }
        }
        let served = requests.into_iter().map(|request| world.serve(&socket, request));
        socket.send_to_client(Output::Replies(served.collect(), replies));
    }
}

/// Returns when the connection has lost something, after which it delivers nothing.
async fn carry_to_client(
    world: &World,
    socket: &Socket,
    mut outputs: mpsc::UnboundedReceiver<(Instant, Output)>,
    mut on_message: impl FnMut(Bytes),
) {
    while let Some((arrival, output)) = outputs.recv().await {
        socket.receive(Direction::ToClient, arrival, || output.size()).await;
        while socket.fault() == Some(LinkFault::BlackHole)
            || world.process(socket.server()).0 == Process::Frozen
        {
            world.change().await;
        }
        match (socket.fault(), output) {
            (Some(LinkFault::LostReplies), _) => {
                socket.lose_a_reply();
                break;
            }
            (Some(LinkFault::SilentSubscription), Output::Message(_)) => break,
            (_, Output::Message(message)) => on_message(message),
            (_, Output::Replies(replies, to)) => drop(to.send(replies)),
        }
    }
    drop(outputs);
    // Dropping `on_message` would end the stream of messages, and the client would notice.
    socket.ended().await;
}

fn value(reply: Reply) -> Result<Value, Failure> {
    Ok(match reply {
        Reply::Nil => Value::Nil,
        Reply::Int(number) => Value::Int(number),
        Reply::Status(bytes) | Reply::Bytes(bytes) => Value::Bytes(bytes),
        Reply::Array(items) => {
            Value::Array(items.into_iter().map(value).collect::<Result<_, _>>()?)
        }
        Reply::Error(text) => return Err(Failure::Server(text)),
    })
}
