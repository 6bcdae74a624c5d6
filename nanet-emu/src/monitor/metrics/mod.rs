//! Serves the ledger to Prometheus, over as little HTTP as that takes.
//!
//! Each client has a thread and a deadline, and the oldest makes way for a new one. So none can
//! keep a scrape out, and none reaches the poll threads more often than `CACHE_LIFETIME` allows.

mod text;

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use clop::binding::lock;
use nanet_sys::listener::{Server, await_connection, back_off};

use super::ledger::LedgerReader;
use crate::error::{Context, Result};

const MAX_CLIENTS: usize = 32;
const MAX_REQUEST: usize = 16 << 10;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one reading of the ledger is used for.
const CACHE_LIFETIME: Duration = Duration::from_millis(50);

pub fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).cannot(format!("serve metrics on {address}")).map_err(|error| {
        error.help(
            "give --metrics an address of this host and a free port: `ss -tlpn` lists those in use",
        )
    })
}

pub fn serve(listener: TcpListener, ledger: Arc<LedgerReader>) -> Result<Server<TcpListener>> {
    let page = Page { ledger, latest: Mutex::new(None) };
    Server::spawn("nanet-metrics", listener, move |listener| accept(listener, &page))
}

struct Page {
    ledger: Arc<LedgerReader>,
    latest: Mutex<Option<(Instant, String)>>,
}

impl Page {
    fn text(&self) -> Result<String> {
        let mut latest = lock(&self.latest);
        if let Some((_, text)) = latest.as_ref().filter(|(read, _)| read.elapsed() < CACHE_LIFETIME)
        {
            return Ok(text.clone());
        }
        let text = text::render(&self.ledger.read()?).cannot("write the metrics")?;
        *latest = Some((Instant::now(), text.clone()));
        Ok(text)
    }
}

fn accept(listener: &TcpListener, page: &Page) {
    let hang_up =
        |client: Weak<TcpStream>| drop(client.upgrade().map(|c| c.shutdown(Shutdown::Both)));
    thread::scope(|scope| {
        let mut clients: VecDeque<Weak<TcpStream>> = VecDeque::new();
        while await_connection(listener) {
            let Ok(client) = listener.accept().map(|(client, _)| Arc::new(client)) else {
                // Out of descriptors or memory.
                back_off();
                continue;
            };
            clients.retain(|client| client.strong_count() > 0);
            if clients.len() == MAX_CLIENTS {
                clients.pop_front().into_iter().for_each(hang_up);
            }
            clients.push_back(Arc::downgrade(&client));
            // Whatever fails concerns that client alone.
            let thread = thread::Builder::new().name("nanet-scrape".into());
            let _ = thread.spawn_scoped(scope, move || drop(answer(&client, page)));
        }
        clients.into_iter().for_each(hang_up);
    });
}

fn answer(mut client: &TcpStream, page: &Page) -> io::Result<()> {
    let request = read_request(client)?;
    let (status, body) = match request.as_ref().map(|(method, path)| (&**method, &**path)) {
        Some(("GET" | "HEAD", "/metrics")) => match page.text() {
            Ok(text) => ("200 OK", text),
            Err(error) => ("500 Internal Server Error", format!("{error}\n")),
        },
        Some(("GET" | "HEAD", _)) => ("404 Not Found", "the metrics are at /metrics\n".into()),
        Some(_) => ("405 Method Not Allowed", "use GET\n".into()),
        None => ("400 Bad Request", "that is not an HTTP request\n".into()),
    };
    let length = body.len();
    let body = if request.is_some_and(|(method, _)| method == "HEAD") { "" } else { &body };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {length}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{body}"
    );
    client.set_write_timeout(Some(REQUEST_TIMEOUT))?;
    client.write_all(response.as_bytes())
}

/// The method and the path without its query, or `None` if the request is not HTTP.
fn read_request(mut client: &TcpStream) -> io::Result<Option<(String, String)>> {
    let (start, mut bytes, mut length) = (Instant::now(), vec![0; MAX_REQUEST], 0);
    loop {
        // A timeout of zero is an error, which ends a client that is out of time.
        client.set_read_timeout(Some(REQUEST_TIMEOUT.saturating_sub(start.elapsed())))?;
        match client.read(&mut bytes[length..])? {
            0 => return Ok(None),
            count => length += count,
        }
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&bytes[..length]) {
            Ok(httparse::Status::Partial) if length < MAX_REQUEST => {}
            Ok(httparse::Status::Complete(_)) => {
                let path = request.path.and_then(|target| target.split('?').next());
                return Ok(request.method.map(String::from).zip(path.map(String::from)));
            }
            _ => return Ok(None),
        }
    }
}
