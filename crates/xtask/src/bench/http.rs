//! Just enough HTTP/1.1 for both ends of the benchmark, which share a core and must cost less than what they measure.

use std::ops::Range;

use anyhow::{Context, Result, bail, ensure};
use httparse::Status;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// One connection, on which requests and responses take turns.
pub(crate) struct Connection {
    stream: TcpStream,
    buffer: Vec<u8>,
}

pub(crate) struct Message<'a> {
    /// The request or status line, and the headers.
    pub(crate) head: &'a [u8],
    pub(crate) body: &'a [u8],
}

impl Connection {
    pub(crate) fn new(stream: TcpStream) -> Result<Connection> {
        stream.set_nodelay(true)?;
        Ok(Connection { stream, buffer: Vec::with_capacity(16 << 10) })
    }

    pub(crate) async fn send(&mut self, parts: &[&[u8]; 4]) -> Result<()> {
        let mut slices = parts.map(std::io::IoSlice::new);
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let written = self.stream.write_vectored(rest).await?;
            std::io::IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    pub(super) async fn receive_head(&mut self) -> Result<&[u8]> {
        self.buffer.clear();
        loop {
            self.read_more().await?;
            if let Some(end) = memchr::memmem::find(&self.buffer, b"\r\n\r\n") {
                return Ok(&self.buffer[..end + 4]);
            }
        }
    }

    pub(crate) async fn receive(&mut self) -> Result<Message<'_>> {
        let start = self.receive_head().await?.len();
        let head = &self.buffer[..start];
        let body = if let Some(length) = header(head, "content-length") {
            let end = start + length.parse::<usize>().context("a bad Content-Length")?;
            self.read_to(end).await?;
            start..end
        } else if header(head, "transfer-encoding").is_some() {
            self.read_chunks(start).await?
        } else {
            start..start
        };
        Ok(Message { head: &self.buffer[..start], body: &self.buffer[body] })
    }

    /// Joins the chunks in place.
    async fn read_chunks(&mut self, start: usize) -> Result<Range<usize>> {
        let (mut next, mut end) = (start, start);
        loop {
            match httparse::parse_chunk_size(&self.buffer[next..]) {
                Ok(Status::Partial) => self.read_more().await?,
                Ok(Status::Complete((prefix, size))) => {
                    let data = next + prefix..next + prefix + usize::try_from(size)?;
                    next = data.end + 2;
                    self.read_to(next).await?;
                    if data.is_empty() {
                        return Ok(start..end);
                    }
                    self.buffer.copy_within(data.clone(), end);
                    end += data.len();
                }
                Err(_) => bail!("a bad chunk size"),
            }
        }
    }

    async fn read_to(&mut self, length: usize) -> Result<()> {
        while self.buffer.len() < length {
            self.buffer.reserve(length - self.buffer.len());
            self.read_more().await?;
        }
        Ok(())
    }

    async fn read_more(&mut self) -> Result<()> {
        ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "the connection was closed");
        Ok(())
    }
}

pub(super) fn header<'a>(head: &'a [u8], name: &str) -> Option<&'a str> {
    let value = memchr::memchr_iter(b'\n', head).find_map(|end_of_line| {
        let (start, rest) = head[end_of_line + 1..].split_at_checked(name.len())?;
        rest.strip_prefix(b":").filter(|_| start.eq_ignore_ascii_case(name.as_bytes()))
    })?;
    str::from_utf8(&value[..memchr::memchr(b'\r', value)?]).ok().map(str::trim)
}
