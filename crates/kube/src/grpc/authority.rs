//! When kubelet registers a plugin, it sends the socket's path as the `:authority` of its calls. That is no host name,
//! so the HTTP/2 library would reset them. This takes the header out before the library sees it.

use std::io;

use loona_hpack::{Decoder, Encoder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;

const PREFACE_BYTES: usize = 24;
/// The most that a client may send in one frame, unless the server allows more.
const MAX_FRAME: usize = 16 << 10;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 0x20;

/// The connection without that header, and the work that feeds it. The work ends when the client has gone.
pub fn removed_from(socket: UnixStream) -> (impl AsyncRead + AsyncWrite, impl Future<Output = io::Result<()>>) {
    let ((incoming, outgoing), (mended, feed)) = (socket.into_split(), tokio::io::duplex(2 * MAX_FRAME));
    (tokio::io::join(mended, outgoing), pass_on(incoming, feed))
}

async fn pass_on(mut from: impl AsyncRead + Unpin, mut to: DuplexStream) -> io::Result<()> {
    let malformed = || io::Error::from(io::ErrorKind::InvalidData);
    let mut preface = [0; PREFACE_BYTES];
    from.read_exact(&mut preface).await?;
    to.write_all(&preface).await?;
    // Headers are compressed against all earlier ones, so each block has to be decoded and encoded again.
    let (mut decoder, mut encoder, mut block, mut ends_stream) = (Decoder::new(), Encoder::new(), Vec::new(), 0);
    loop {
        let mut head = [0; 9];
        from.read_exact(&mut head).await?;
        let (length, kind, flags) = (u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize, head[3], head[4]);
        if length + block.len() > MAX_FRAME {
            return Err(malformed());
        }
        let mut payload = vec![0; length];
        from.read_exact(&mut payload).await?;
        match kind {
            HEADERS => {
                ends_stream = flags & END_STREAM;
                block.extend(fragment(&payload, flags).ok_or_else(malformed)?);
            }
            CONTINUATION => block.extend(&payload),
            _ => to.write_all(&[&head[..], &payload].concat()).await?,
        }
        if [HEADERS, CONTINUATION].contains(&kind) && flags & END_HEADERS != 0 {
            let headers = decoder.decode(&std::mem::take(&mut block)).map_err(|_| malformed())?;
            let kept = headers.iter().filter(|(name, _)| name != b":authority");
            let mended = encoder.encode(kept.map(|(name, value)| (&name[..], &value[..])));
            head[..3].copy_from_slice(&(mended.len() as u32).to_be_bytes()[1..]);
            head[3..5].copy_from_slice(&[HEADERS, END_HEADERS | ends_stream]);
            to.write_all(&[&head[..], &mended].concat()).await?;
        }
    }
}

/// The headers in a frame, without its padding and priority.
fn fragment(payload: &[u8], flags: u8) -> Option<&[u8]> {
    let (padding, rest) = if flags & PADDED == 0 { (&0, payload) } else { payload.split_first()? };
    rest.get(if flags & PRIORITY == 0 { 0 } else { 5 }..rest.len().checked_sub(usize::from(*padding))?)
}
