//! This file has a relay that makes the connection to a real server fail.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// A relay stands between nvcache and a server, and breaks their connection on request.
pub struct Relay {
    pub port: u16,
    /// Flips a bit near the end of each longer piece that the server sends.
    pub corrupts: Arc<AtomicBool>,
    connections: Arc<Mutex<Vec<TcpStream>>>,
}

impl Relay {
    pub fn to(upstream: u16) -> Self {
        Self::delaying(upstream, Duration::ZERO)
    }

    /// Holds back each piece that the server sends.
    pub fn delaying(upstream: u16, delay: Duration) -> Self {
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
                connections
                    .lock()
                    .unwrap()
                    .push(client.try_clone().unwrap());
                pump(
                    client.try_clone().unwrap(),
                    server.try_clone().unwrap(),
                    Arc::default(),
                    Duration::ZERO,
                );
                pump(server, client, corrupts.clone(), delay);
            }
        });
        this
    }

    pub fn drop_connections(&self) {
        for connection in self.connections.lock().unwrap().drain(..) {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }
}

/// Copies one direction of a connection, in a thread of its own.
fn pump(mut from: TcpStream, mut to: TcpStream, corrupts: Arc<AtomicBool>, delay: Duration) {
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            std::thread::sleep(delay);
            if count > 2000 && corrupts.load(Relaxed) {
                buffer[count - 500] ^= 1;
            }
            if to.write_all(&buffer[..count]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
