//! gRPC over the sockets that kubelet and its plugins meet on.

mod authority;

use std::convert::Infallible;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::Stream;
use hyper::body::Incoming;
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper::http::uri::{PathAndQuery, Uri};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::{JoinHandle, JoinSet};
use tonic::Status;
use tonic::body::Body;
use tonic::server::Grpc;
use tonic_prost::ProstCodec;
use tower::Service;

use crate::{Error, Result};

pub type Call = hyper::Request<Incoming>;
pub type Answer = hyper::Response<Body>;

const PATIENCE: Duration = Duration::from_secs(10);
/// Kubelet's list of its pods can be longer than gRPC's usual limit.
const MAX_REPLY_BYTES: usize = 16 << 20;

/// Answers a call with one message.
pub async fn unary<In, Out>(call: Call, work: impl Fn(In) -> Result<Out>) -> Answer
where
    In: Message + Default + 'static,
    Out: Message + 'static,
{
    awaited(call, |request| std::future::ready(work(request))).await
}

pub async fn awaited<In, Out, Work>(call: Call, work: impl Fn(In) -> Work) -> Answer
where
    In: Message + Default + 'static,
    Out: Message + 'static,
    Work: Future<Output = Result<Out>>,
{
    let service = tower::service_fn(|request: tonic::Request<In>| {
        let outcome = work(request.into_inner());
        async { outcome.await.map(tonic::Response::new).map_err(|why| Status::failed_precondition(why.to_string())) }
    });
    Grpc::new(ProstCodec::default()).unary(service, call).await
}

/// Answers a call that has no arguments with a message for each item.
pub async fn streaming<Out, Items>(call: Call, items: impl Fn() -> Items) -> Answer
where
    Out: Message + 'static,
    Items: Stream<Item = std::result::Result<Out, Status>> + Send + 'static,
{
    let service = tower::service_fn(|_: tonic::Request<()>| std::future::ready(Ok(tonic::Response::new(items()))));
    Grpc::new(ProstCodec::default()).server_streaming(service, call).await
}

pub fn unknown(call: &Call) -> Answer {
    Status::unimplemented(call.uri().path()).into_http()
}

/// Tells a socket from one that has taken its place, and perhaps its inode.
pub fn identity(path: &Path) -> Option<(u64, i64, i64)> {
    fs::metadata(path).ok().map(|found| (found.ino(), found.mtime(), found.mtime_nsec()))
}

/// Dropping it closes its connections and removes the socket.
pub struct Server {
    path: PathBuf,
    identity: Option<(u64, i64, i64)>,
    accepting: JoinHandle<()>,
}

impl Server {
    pub fn start<Work>(path: &Path, route: impl Fn(Call) -> Work + Clone + Send + 'static) -> Result<Self>
    where
        Work: Future<Output = Answer> + Send + 'static,
    {
        let _left_by_an_earlier_agent = fs::remove_file(path);
        let listener = UnixListener::bind(path)
            .map_err(|why| Error::Refused(format!("cannot listen on {path:?}: {why}; check --kubelet-dir")))?;
        let accepting = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                // A failure is most likely for want of descriptors.
                let Ok((socket, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                };
                while connections.try_join_next().is_some() {}
                let (route, (mended, mending)) = (route.clone(), authority::removed_from(socket));
                let service = service_fn(move |call| {
                    let answer = route(call);
                    async { Ok::<_, Infallible>(answer.await) }
                });
                let serving = http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(mended), service);
                connections.spawn(async {
                    tokio::select! { _ = serving => {}, _ = mending => {} }
                });
            }
        });
        Ok(Self { path: path.into(), identity: identity(path), accepting })
    }

    pub fn is_reachable(&self) -> bool {
        identity(&self.path) == self.identity
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.accepting.abort();
        if self.is_reachable() {
            let _ = fs::remove_file(&self.path);
        }
    }
}

struct Connection(SendRequest<Body>);

impl Service<hyper::Request<Body>> for Connection {
    type Response = hyper::Response<Incoming>;
    type Error = hyper::Error;
    type Future = std::pin::Pin<Box<dyn Future<Output = hyper::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: hyper::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}

/// Calls one of kubelet's methods, on a connection of its own.
pub async fn ask<In, Out>(socket: &Path, method: &'static str, request: In) -> Result<Out>
where
    In: Message + 'static,
    Out: Message + Default + 'static,
{
    let exchange = async {
        let (sender, connection) =
            handshake(TokioExecutor::new(), TokioIo::new(UnixStream::connect(socket).await?)).await?;
        tokio::spawn(connection);
        let mut client = tonic::client::Grpc::with_origin(Connection(sender), Uri::from_static("http://localhost"))
            .max_decoding_message_size(MAX_REPLY_BYTES);
        client.ready().await?;
        let reply =
            client.unary(tonic::Request::new(request), PathAndQuery::from_static(method), ProstCodec::default());
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(reply.await?.into_inner())
    };
    let outcome = tokio::time::timeout(PATIENCE, exchange).await.unwrap_or_else(|late| Err(late.into()));
    outcome.map_err(|why| Error::peer(format_args!("kubelet at {socket:?}"), &*why))
}
