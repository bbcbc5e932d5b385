//! The mock's end of the bridge program; `bridge/main.rs` describes the frames.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::peer::{Out, Sink, Source};
use super::{Peer, Process, Received, Server, Transport};
use crate::message::Message;

pub(super) async fn serve(server: Arc<Server>, listener: TcpListener) {
    while let Ok((socket, _)) = listener.accept().await {
        tokio::spawn(attend(server.clone(), socket));
    }
}

async fn attend(server: Arc<Server>, socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut reader, writer) = socket.into_split();
    let (_, introduction) = read_frame(&mut reader).await?;
    let peer = server.add_peer(Transport::Stdio, Some(process(&String::from_utf8_lossy(&introduction))));
    let (sink, source) = mpsc::unbounded_channel();
    peer.state().outlet = Some(sink.clone());
    peer.write(server.options().banner);
    let outcome = tokio::select! {
        outcome = read_input(&server, &peer, reader, &sink) => outcome,
        outcome = write_output(source, writer) => outcome,
    };
    peer.close();
    outcome
}

fn process(introduction: &str) -> Process {
    let mut process = Process::default();
    for field in introduction.split('\0') {
        match field.split_at(1) {
            ("p", pid) => process.pid = pid.parse().expect("the bridge sends its pid"),
            ("d", folder) => process.cwd = folder.into(),
            ("a", argument) => process.args.push(argument.into()),
            (_, pair) => {
                process.env.extend(pair.split_once('=').map(|(name, value)| (name.into(), value.into())))
            }
        }
    }
    process
}

async fn read_input(
    server: &Arc<Server>,
    peer: &Peer,
    mut reader: OwnedReadHalf,
    sink: &Sink,
) -> io::Result<()> {
    let mut line = Vec::new();
    loop {
        let (kind, payload) = read_frame(&mut reader).await?;
        if kind == b'C' && !server.options().lingers {
            peer.crash(0);
        }
        for piece in payload.split_inclusive(|byte| *byte == b'\n') {
            line.extend_from_slice(piece);
            if line.pop_if(|byte| *byte == b'\n').is_some() {
                let received = Received {
                    message: Message::new(String::from_utf8_lossy(&std::mem::take(&mut line))),
                    transport: Transport::Stdio,
                    verb: String::new(),
                    path: String::new(),
                    headers: http::HeaderMap::new(),
                    peer: peer.id(),
                    connection: 0,
                };
                // Python reads its input with universal newlines.
                if received.raw().contains('\r') {
                    server.violation(&received, -32700, "a line holds no carriage return");
                }
                server.received.push(received.clone());
                server.dispatch(peer, received, sink);
            }
        }
    }
}

async fn write_output(mut source: Source, mut writer: OwnedWriteHalf) -> io::Result<()> {
    while let Some(out) = source.recv().await {
        let (kind, payload) = match out {
            Out::Message(text) | Out::Last(text, _) => (b'O', (text + "\n").into()),
            Out::Raw(bytes) => (b'O', bytes),
            Out::Stderr(bytes) => (b'E', bytes),
            Out::Crash(status) => (b'X', vec![status].into()),
            Out::Flush(done) => {
                let _ = done.send(());
                continue;
            }
            Out::Interrupt => continue,
        };
        let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
        writer.write_all(&[&[kind][..], &length.to_be_bytes(), &payload].concat()).await?;
    }
    Ok(())
}

async fn read_frame(reader: &mut OwnedReadHalf) -> io::Result<(u8, Vec<u8>)> {
    let kind = reader.read_u8().await?;
    let mut payload = vec![0; reader.read_u32().await? as usize];
    reader.read_exact(&mut payload).await?;
    Ok((kind, payload))
}
