//! This file feeds the tool its text, leaves a copy of the process at each stop, and is the life of
//! such a copy.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::SeekFrom;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::{env, io, process};

use crate::protocol::{self, DIRECTORY_DESCRIPTOR, Note, ORDER_FILE, OWN_DIRECTORY, Order};
use crate::stand_ins::Places;
use crate::system::{self, Forked};

/// The tool parses the first stream that it opens on its text. It opens others to quote an earlier line.
const PARSED: usize = 0;

pub struct Parser {
    /// Its stops are those that are still to come.
    order: Order,
    /// Where each of the streams on the text is.
    offsets: Vec<u64>,
    /// This is closed at each stop, since a fork reads another file.
    text: Option<File>,
}

impl Parser {
    pub fn new(directory: &[u8]) -> io::Result<Self> {
        Ok(Self {
            order: read_order(directory)?,
            offsets: Vec::new(),
            text: None,
        })
    }

    /// Returns the number of a new stream, if the tool is about to open the stand-in of its text.
    pub fn before_opening(&mut self, stand_in: Option<usize>) -> io::Result<Option<usize>> {
        if stand_in == Some(0) {
            self.offsets.push(0);
            return Ok(Some(self.offsets.len() - 1));
        }
        // What the tool learns from any file but an input may not hold for a later run. The files that it
        // reads before its text are its own, and are the same for every run.
        let is_input = stand_in.is_some_and(|index| (index as u64) < self.order.input_count);
        if !is_input && !self.offsets.is_empty() && !self.order.stops.is_empty() {
            self.send_note(true)?;
            self.order.stops.clear();
            Places::find()?.overwrite(&self.order.names);
        }
        Ok(None)
    }

    pub fn read(&mut self, stream: usize, buffer: &mut [u8]) -> io::Result<usize> {
        let offset = self.offsets[stream];
        if stream == PARSED && self.order.stops.first() == Some(&offset) {
            self.pass_stop()?;
        }
        // No stream may hold a byte from beyond the next stop, since a fork has other bytes there.
        let end = self.order.stops.first().copied().unwrap_or(u64::MAX);
        let wanted = end.saturating_sub(offset).min(buffer.len() as u64);
        let text = match &self.text {
            Some(text) => text,
            None => self.text.insert(File::open(as_path(&self.order.text))?),
        };
        let count = text.read_at(&mut buffer[..wanted as usize], offset)?;
        self.offsets[stream] += count as u64;
        Ok(count)
    }

    /// The stream that is parsed may only be asked where it is.
    pub fn seek(&mut self, stream: usize, target: SeekFrom) -> io::Result<u64> {
        let offset = &mut self.offsets[stream];
        let new = match target {
            SeekFrom::Current(0) => Some(*offset),
            _ if stream == PARSED => None,
            SeekFrom::Start(new) => Some(new),
            SeekFrom::Current(step) => offset.checked_add_signed(step),
            SeekFrom::End(_) => None,
        };
        *offset = new.ok_or(io::ErrorKind::Unsupported)?;
        Ok(*offset)
    }

    /// This returns in the process that called it, and in each fork of the copy that it leaves.
    fn pass_stop(&mut self) -> io::Result<()> {
        self.order.stops.remove(0);
        self.text = None;
        let places = Places::find()?;
        let mut server = self.send_note(false)?;
        let is_wanted = protocol::read_number(&mut server).is_ok();
        if is_wanted && system::fork_sibling().is_ok_and(|side| side == Forked::New) {
            self.order = fork_for_each_order(server)?;
        }
        if self.order.stops.is_empty() {
            places.overwrite(&self.order.names);
        }
        Ok(())
    }

    fn send_note(&self, has_opened_file: bool) -> io::Result<UnixStream> {
        let count_in = |directory| fs::read_dir(directory).map(Iterator::count);
        // These are the standard streams, the order's directory, and the listing itself.
        let usual_descriptors = DIRECTORY_DESCRIPTOR as usize + 2;
        let note = Note {
            offset: self.offsets[PARSED],
            is_entangled: has_opened_file
                || count_in("/proc/self/fd")? > usual_descriptors
                || count_in("/proc/self/task")? > 1,
            cpu_millis: system::cpu_millis(),
        };
        let mut server = UnixStream::connect(Path::new(OWN_DIRECTORY).join(protocol::SOCKET_FILE))?;
        note.write_to(&mut server)?;
        Ok(server)
    }
}

/// Waits for orders until the server hangs up. It returns in each fork, with the order of that fork.
fn fork_for_each_order(mut server: UnixStream) -> io::Result<Order> {
    let announce = |server: &mut UnixStream| protocol::write_number(server, process::id().into());
    // The copy must hold on to nothing of the call that made it.
    let nowhere = Path::new("/dev/null");
    system::point_streams_at([nowhere, nowhere])?;
    system::point_descriptor_at(DIRECTORY_DESCRIPTOR, nowhere)?;
    env::set_current_dir("/")?;
    announce(&mut server)?;

    let directory = loop {
        let directory = protocol::read_bytes(&mut server)?;
        if system::fork_sibling()? == Forked::New {
            break directory;
        }
    };
    let order = read_order(&directory).and_then(|order| {
        system::point_streams_at([as_path(&order.streams[0]), as_path(&order.streams[1])])?;
        env::set_current_dir(as_path(&order.cwd))?;
        Ok(order)
    });
    // The server has to collect this process even if it has failed.
    announce(&mut server)?;
    order
}

fn read_order(directory: &[u8]) -> io::Result<Order> {
    system::point_descriptor_at(DIRECTORY_DESCRIPTOR, as_path(directory))?;
    let encoded = fs::read(Path::new(OWN_DIRECTORY).join(ORDER_FILE))?;
    Order::read_from(&mut &encoded[..])
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
