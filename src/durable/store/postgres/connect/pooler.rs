//! Telling a connection that has a backend to itself from one that goes through a pooler.
//!
//! A server gives each client the id of its backend, to cancel statements with. A pooler has to give
//! out ids of its own. tokio-postgres shows that id only in a request to cancel, so one is written
//! to memory here, and sent nowhere.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    io,
    pin::Pin,
    task::{Context, Poll},
};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_postgres::{
    Client,
    tls::{ChannelBinding, TlsConnect, TlsStream},
};

pub(super) async fn is_direct(client: &Client, backend: i32) -> bool {
    let mut request = Vec::new();
    let is_written =
        client.cancel_token().cancel_query_raw(Recorder(&mut request), NoHandshake).await.is_ok();
    // The request ends with the id and the secret key.
    is_written
        && request.last_chunk::<8>().is_some_and(|end| end.starts_with(&backend.to_be_bytes()))
}

struct Recorder<'a>(&'a mut Vec<u8>);

impl AsyncRead for Recorder<'_> {
    /// All that is read is the answer to whether the server takes TLS.
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        buffer.put_slice(b"S");
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Recorder<'_> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.0).poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl TlsStream for Recorder<'_> {
    fn channel_binding(&self) -> ChannelBinding {
        ChannelBinding::none()
    }
}

struct NoHandshake;

impl<'a> TlsConnect<Recorder<'a>> for NoHandshake {
    type Stream = Recorder<'a>;
    type Error = Infallible;
    type Future = Ready<Result<Recorder<'a>, Infallible>>;

    fn connect(self, recorder: Recorder<'a>) -> Self::Future {
        ready(Ok(recorder))
    }
}
