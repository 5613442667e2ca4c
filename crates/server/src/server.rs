//! The socket, and the threads behind it.

use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::serve::ListenerExt;
use exl3_engine::Engine;
use tokio::net::TcpSocket;

use crate::api::{self, Service};
use crate::text::Tokenizer;
use crate::worker;

const BACKLOG: u32 = 1024;
/// How many requests are parsed and encoded at once, which takes many times a body's size in memory.
const PARSERS: usize = 4;
/// How long clients get to read their errors after the device has failed.
const FAREWELL: Duration = Duration::from_secs(2);

/// Who may call.
#[derive(Clone, Default)]
pub struct Access {
    /// Required as a bearer token, if there is one.
    pub api_key: Option<String>,
    /// The web pages that may call, each as `https://host:port`.
    pub origins: Vec<String>,
}

/// Holds its address, but refuses connections until it runs.
pub struct Server {
    socket: TcpSocket,
    access: Access,
}

impl Server {
    pub fn bind(address: SocketAddr, access: Access) -> anyhow::Result<Self> {
        let is_token = |key: &String| !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        ensure!(
            access.api_key.iter().all(is_token),
            "the API key must be printable ASCII with no spaces, and not empty"
        );
        let (host, is_open) = (address.ip(), access.api_key.is_none());
        ensure!(
            host.is_loopback() || !is_open,
            "other machines could reach {host}: give --api-key, or set LAB_API_KEY"
        );
        for origin in &access.origins {
            let host = origin.split_once("://").map(|(_, host)| host);
            let is_origin = host.is_some_and(|host| !host.is_empty() && !host.contains(['/', '*']));
            ensure!(is_origin, "{origin} is not an origin, such as http://localhost:3000");
        }
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address).map(|()| socket)
        };
        Ok(Self { socket: bind().with_context(|| format!("cannot listen on {address}"))?, access })
    }

    /// Serves `engine` as the model `name` until the device fails. Up to `queue` requests wait for a sequence.
    pub fn run(
        self,
        engine: Engine,
        tokenizer: Tokenizer,
        (name, root): (String, String),
        queue: usize,
        on_listening: impl FnOnce(SocketAddr),
    ) -> anyhow::Result<()> {
        let (tasks, arrivals) = mpsc::channel();
        let service = Arc::new(Service::new(&engine, tokenizer, (name, root), queue, tasks));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).max_blocking_threads(PARSERS).enable_all().build()?;
        let listener = runtime.block_on(async { self.socket.listen(BACKLOG) }).context("cannot listen")?;
        let address = listener.local_addr()?;
        // Each token is a packet of its own. If that cannot be set, they only come later.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        let http = axum::serve(listener, api::router(service.clone(), self.access));
        let http = runtime.spawn(http.with_graceful_shutdown(async { drop(stopped.await) }).into_future());
        on_listening(address);

        let outcome = worker::work(engine, &service, arrivals);
        drop(stop);
        let _ = runtime.block_on(async { tokio::time::timeout(FAREWELL, http).await });
        runtime.shutdown_background();
        outcome.context("the device failed, and the server has stopped")
    }
}
