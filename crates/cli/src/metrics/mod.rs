//! `gpuslice metrics`: the cards and slices, for Prometheus.

mod series;
mod server;

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};

use gpuslice_ledger::Name;
pub use series::Labels;

use crate::failure::{Failure, Outcome};
use crate::overview::Watcher;
use crate::simulate;

pub const USUAL_ADDRESS: &str = "127.0.0.1:9477";

/// Serve the use of cards and slices to Prometheus
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  gpuslice metrics
  gpuslice metrics --listen 0.0.0.0:9477
  gpuslice metrics --once | promtool check metrics")]
pub struct Options {
    /// The host and port to serve /metrics on; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = USUAL_ADDRESS)]
    listen: String,
    /// Print the metrics once, and serve nothing
    #[arg(long, conflicts_with = "listen")]
    once: bool,
    #[command(flatten)]
    simulate: simulate::Choice,
}

pub fn metrics(options: &Options) -> Outcome {
    options.simulate.enter()?;
    let mut page = page(|_| Labels::new());
    if options.once {
        return Ok(io::stdout().write_all(page()?.as_bytes())?);
    }
    let listener = listen(&options.listen)?;
    // A state folder that cannot be used is better told now than to a scraper.
    page()?;
    announce(&listener)?;
    Ok(server::serve(listener, page)?)
}

/// Serves on a thread of its own. `further` gives more labels for the slice of a name.
pub fn serve_beside(address: &str, further: impl Fn(&Name) -> Labels + Send + 'static) -> Outcome {
    let listener = listen(address)?;
    announce(&listener)?;
    std::thread::spawn(|| server::serve(listener, page(further)).inspect_err(|why| eprintln!("gpuslice: {why}")));
    Ok(())
}

fn page(further: impl Fn(&Name) -> Labels) -> impl FnMut() -> Outcome<String> {
    let (mut watcher, mut reported) = (Watcher::default(), Vec::new());
    move || {
        let overview = watcher.look()?;
        // A fault that lasts is logged once. A log that has been closed must not stop the server.
        let faults: Vec<_> = overview.faults().collect();
        for fault in faults.iter().filter(|fault| !reported.contains(*fault)) {
            let _ = writeln!(io::stderr(), "gpuslice: {fault}");
        }
        reported = faults;
        Ok(series::encode(&overview, &further))
    }
}

fn announce(listener: &TcpListener) -> io::Result<()> {
    writeln!(io::stdout(), "Serving http://{}{}", listener.local_addr()?, server::PATH)
}

fn listen(address: &str) -> Outcome<TcpListener> {
    let malformed = |why| Failure::usage(format!("the address {address:?} cannot be used: {why}; write HOST:PORT"));
    let found: Vec<SocketAddr> = address.to_socket_addrs().map_err(malformed)?.collect();
    TcpListener::bind(found.as_slice())
        .map_err(|why| Failure::new(1, format!("cannot listen on {address:?}: {why}; give another with --listen")))
}
