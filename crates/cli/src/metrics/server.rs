//! Serves one page over HTTP, on one thread, to clients that may be slow or silent.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use tokio::task::{self, JoinHandle, LocalSet};
use tokio::{runtime, time};

use crate::failure::Outcome;

pub const PATH: &str = "/metrics";
/// One more closes the oldest. If it had to wait instead, idle clients could keep a scraper out.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_LIFE: Duration = Duration::from_secs(30);
const MAX_REQUEST_BYTES: usize = 16 << 10;
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(50);

/// Returns only if it cannot start.
pub fn serve(listener: std::net::TcpListener, page: impl FnMut() -> Outcome<String> + 'static) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let page = Rc::new(RefCell::new(page));
    LocalSet::new().block_on(&runtime::Builder::new_current_thread().enable_all().build()?, async {
        let listener = TcpListener::from_std(listener)?;
        let mut open = VecDeque::<JoinHandle<_>>::new();
        loop {
            let accepted = listener.accept().await;
            open.retain(|connection| !connection.is_finished());
            // A failure is most likely for want of descriptors.
            if accepted.is_err() || open.len() == MAX_CONNECTIONS {
                open.pop_front().inspect(|oldest| oldest.abort());
            }
            let Ok((stream, _)) = accepted else {
                time::sleep(PAUSE_AFTER_FAILURE).await;
                continue;
            };
            let page = page.clone();
            let service = service_fn(move |request| {
                std::future::ready(Ok::<_, Infallible>(answer(&request, &mut *page.borrow_mut())))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .half_close(true)
                .max_buf_size(MAX_REQUEST_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            open.push_back(task::spawn_local(time::timeout(CONNECTION_LIFE, connection)));
            // A request that has arrived is answered before a crowd behind it can push it out.
            task::yield_now().await;
        }
    })
}

fn answer<B>(request: &Request<B>, page: impl FnOnce() -> Outcome<String>) -> Response<Full<Bytes>> {
    let (status, text) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, PATH) => match page() {
            Ok(page) => (StatusCode::OK, page),
            Err(failure) => (StatusCode::INTERNAL_SERVER_ERROR, failure.message + "\n"),
        },
        (_, PATH) => (StatusCode::METHOD_NOT_ALLOWED, "Use GET.\n".into()),
        _ => (StatusCode::NOT_FOUND, format!("The metrics are at {PATH}.\n")),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    let headers = [(CONTENT_TYPE, prometheus_text::CONTENT_TYPE), (ALLOW, "GET, HEAD")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
