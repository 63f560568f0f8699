//! The few requests that the driver makes of the API server, as its pod's service account.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use hyper::{Method, Request, Response, StatusCode};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::Value;

use crate::{Error, Result};

pub const RESOURCES: &str = "/apis/resource.k8s.io/v1";
const PATIENCE: Duration = Duration::from_secs(20);
const WATCH_SECONDS: u64 = 300;

type Failure = Box<dyn std::error::Error + Send + Sync>;

pub struct Api {
    server: String,
    /// Read for each request, since kubelet renews it.
    token: PathBuf,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

/// A name as one part of a URL.
pub fn escaped(name: &str) -> impl std::fmt::Display {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
    utf8_percent_encode(name, ESCAPED)
}

/// The elements of a JSON array. One that is left out has none.
pub fn each(array: &Value) -> std::slice::Iter<'_, Value> {
    array.as_array().map(|it| it.iter()).unwrap_or_default()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Api {
    /// `account` has the files `token` and `ca.crt`.
    pub fn new(account: &Path) -> Result<Self> {
        let variable = |name| {
            let unset = || Error::Refused(format!("{name} is not set; run the driver in a pod, as the chart does"));
            std::env::var(name).ok().filter(|it| !it.is_empty()).ok_or_else(unset)
        };
        let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
        let server =
            if host.contains(':') { format!("https://[{host}]:{port}") } else { format!("https://{host}:{port}") };

        let (authority, mut roots) = (account.join("ca.crt"), rustls::RootCertStore::empty());
        let certificates = fs::read(&authority).map_err(Error::file(&authority))?;
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&certificates).flatten());
        if roots.is_empty() {
            return Err(Error::Refused(format!("{authority:?} holds no certificate; check --account-dir")));
        }
        #[allow(deprecated, reason = "it has no post-quantum key exchange, but builds with nothing but a C compiler")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = rustls::ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|why| Error::peer(&server, &why))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let https = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().wrap_connector(tcp);
        let client = Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(https);
        Ok(Self { server, token: account.join("token"), client })
    }

    async fn send(&self, method: &Method, path: &str, body: Bytes) -> std::result::Result<Response<Incoming>, Failure> {
        let token = fs::read_to_string(&self.token).map_err(Error::file(&self.token))?;
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.server))
            .header(AUTHORIZATION, format!("Bearer {}", token.trim()))
            .header(CONTENT_TYPE, "application/json")
            .header(USER_AGENT, concat!("gpuslice/", env!("CARGO_PKG_VERSION")));
        Ok(self.client.request(request.body(Full::new(body))?).await?)
    }

    async fn within<T>(
        &self,
        time: Duration,
        work: impl Future<Output = std::result::Result<T, Failure>>,
    ) -> Result<T> {
        let outcome = tokio::time::timeout(time, work).await.unwrap_or_else(|late| Err(late.into()));
        outcome.map_err(|why| Error::peer(format_args!("the API server at {}", self.server), &*why))
    }

    /// `None` if there is no such object.
    async fn exchange(&self, method: Method, path: &str, body: Bytes) -> Result<Option<Value>> {
        let work = async {
            let response = self.send(&method, path, body).await?;
            Ok((response.status(), response.into_body().collect().await?.to_bytes()))
        };
        let (status, body) = self.within(PATIENCE, work).await?;
        match serde_json::from_slice::<Value>(&body) {
            _ if status == StatusCode::NOT_FOUND => Ok(None),
            Ok(object) if status.is_success() => Ok(Some(object)),
            reply => {
                let why = reply.map_or_else(|why| why.to_string(), |it| text(&it["message"]).into());
                Err(Error::Peer(format!("the API server answered {method} {path} with {status}: {why}")))
            }
        }
    }

    pub async fn get(&self, path: &str) -> Result<Option<Value>> {
        self.exchange(Method::GET, path, Bytes::new()).await
    }

    /// Gives the object as it was stored.
    pub async fn create(&self, path: &str, object: &Value) -> Result<Option<Value>> {
        self.exchange(Method::POST, path, object.to_string().into()).await
    }

    pub async fn delete(&self, path: &str) -> Result {
        self.exchange(Method::DELETE, path, Bytes::new()).await.map(drop)
    }

    /// Returns when the list that `query` gave at `version` may have changed, or after some minutes.
    pub async fn await_change(&self, query: &str, version: &str) -> Result {
        let path = format!("{query}&watch=true&resourceVersion={}&timeoutSeconds={WATCH_SECONDS}", escaped(version));
        let work = async {
            let response = self.send(&Method::GET, &path, Bytes::new()).await?;
            if !response.status().is_success() {
                return Err(format!("it answered a watch with {}", response.status()).into());
            }
            response.into_body().frame().await;
            Ok(())
        };
        self.within(Duration::from_secs(WATCH_SECONDS) + PATIENCE, work).await
    }
}
