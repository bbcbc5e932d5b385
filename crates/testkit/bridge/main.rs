//! A real process for a mock that lives in a test: `mock-bridge PORT` relays its standard streams.
//!
//! Frames on the loopback socket are a kind, a big-endian 32-bit length and a payload. The bridge sends `H`
//! (its pid, folder, arguments and environment), `I` (input) and `C` (input closed). It obeys `O` (output),
//! `E` (standard error) and `X` (exit), and exits when the socket closes.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::{env, process, thread};

fn main() -> io::Result<()> {
    let port = env::args().nth(1).and_then(|port| port.parse::<u16>().ok());
    let port = port.ok_or_else(|| io::Error::other("usage: mock-bridge PORT [ARGUMENT]..."))?;
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    socket.set_nodelay(true)?;
    send(&mut socket, b'H', introduction()?.as_bytes())?;
    let upward = socket.try_clone()?;
    thread::spawn(move || relay_input(upward));
    loop {
        let mut head = [0; 5];
        if socket.read_exact(&mut head).is_err() {
            return Ok(());
        }
        let [kind, length @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes(length) as usize];
        socket.read_exact(&mut payload)?;
        // A closed pipe is no reason to exit: the script decides when this process ends.
        let _ = match kind {
            b'O' => io::stdout().write_all(&payload).and_then(|()| io::stdout().flush()),
            b'E' => io::stderr().write_all(&payload),
            _ => process::exit(payload[0].into()),
        };
    }
}

fn introduction() -> io::Result<String> {
    let mut fields = vec![format!("p{}", process::id()), format!("d{}", env::current_dir()?.display())];
    fields.extend(env::args().skip(2).map(|argument| format!("a{argument}")));
    fields.extend(env::vars_os().map(|(name, value)| format!("e{}={}", name.display(), value.display())));
    Ok(fields.join("\0"))
}

fn relay_input(mut socket: TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = io::stdin().read(&mut buffer) {
        send(&mut socket, b'I', &buffer[..length])?;
    }
    send(&mut socket, b'C', &[])
}

fn send(socket: &mut TcpStream, kind: u8, payload: &[u8]) -> io::Result<()> {
    socket.write_all(&[&[kind][..], &(payload.len() as u32).to_be_bytes(), payload].concat())
}
