//! This file has a relay that makes the connection to a real server fail.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A relay stands between nvcache and a server, and breaks their connection on request.
pub struct Relay {
    pub port: u16,
    /// Flips a bit near the end of each longer piece that the server sends.
    pub corrupts: Arc<AtomicBool>,
    connections: Arc<Mutex<Vec<Connection>>>,
}

struct Connection {
    client: TcpStream,
    is_silent: Arc<AtomicBool>,
}

impl Relay {
    pub fn to(upstream: u16) -> Self {
        Self::delaying(upstream, Duration::ZERO)
    }

    /// Holds back each piece that the server sends.
    pub fn delaying(upstream: u16, delay: Duration) -> Self {
        Self::start(upstream, delay, |_| {})
    }

    /// Acts as an HTTP proxy, all of whose tunnels lead to `upstream`.
    pub fn tunnelling(upstream: u16) -> Self {
        Self::start(upstream, Duration::ZERO, |mut client| {
            let lines = BufReader::new(client).lines().map(Result::unwrap);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            assert!(request[0].starts_with("CONNECT 127.0.0.1:"), "{request:?}");
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        })
    }

    fn start(upstream: u16, delay: Duration, greet: fn(&TcpStream)) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let this = Self {
            port: listener.local_addr().unwrap().port(),
            corrupts: Arc::default(),
            connections: Arc::default(),
        };
        let corrupts = this.corrupts.clone();
        let connections = this.connections.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", upstream)) else {
                    continue;
                };
                greet(&client);
                let is_silent = Arc::<AtomicBool>::default();
                connections.lock().unwrap().push(Connection {
                    client: client.try_clone().unwrap(),
                    is_silent: is_silent.clone(),
                });
                let [from, to] = [&client, &server].map(|it| it.try_clone().unwrap());
                pump(from, to, Arc::default(), is_silent.clone(), Duration::ZERO);
                pump(server, client, corrupts.clone(), is_silent, delay);
            }
        });
        this
    }

    pub fn drop_connections(&self) {
        for connection in self.connections.lock().unwrap().drain(..) {
            let _ = connection.client.shutdown(Shutdown::Both);
        }
    }

    /// Passes nothing more on over the present connections, as a NAT that has forgotten them.
    pub fn silence_connections(&self) {
        for connection in self.connections.lock().unwrap().iter() {
            connection.is_silent.store(true, Relaxed);
        }
    }

    pub fn has_connections(&self) -> bool {
        !self.connections.lock().unwrap().is_empty()
    }
}

/// Copies one direction of a connection, in a thread of its own.
fn pump(
    mut from: TcpStream,
    mut to: TcpStream,
    corrupts: Arc<AtomicBool>,
    is_silent: Arc<AtomicBool>,
    delay: Duration,
) {
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            std::thread::sleep(delay);
            if count > 2000 && corrupts.load(Relaxed) {
                buffer[count - 500] ^= 1;
            }
            if !is_silent.load(Relaxed) && to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
