//! This file feeds the tool its text, leaves a copy of the process at each stop, and is the life of
//! such a copy.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::{env, io, process};

use crate::protocol::{self, DIRECTORY_DESCRIPTOR, Note, ORDER_FILE, OWN_DIRECTORY, Order};
use crate::stand_ins::Places;
use crate::system::{self, Forked};

pub struct Parser {
    /// Its stops are those that are still to come.
    order: Order,
    /// The tool has been given its text up to here.
    pub offset: u64,
    has_opened_text: bool,
    /// This is closed at each stop, since a fork reads another file.
    text: Option<File>,
}

impl Parser {
    pub fn new(directory: &[u8]) -> io::Result<Self> {
        Ok(Self {
            order: read_order(directory)?,
            offset: 0,
            has_opened_text: false,
            text: None,
        })
    }

    /// Returns whether the tool is to get our stream for the file that it is about to open.
    pub fn before_opening(&mut self, stand_in: Option<usize>) -> io::Result<bool> {
        if !self.has_opened_text {
            self.has_opened_text = stand_in == Some(0);
            return Ok(self.has_opened_text);
        }
        // What the tool learns from another file may not hold for a later run, so no copy can stay.
        let is_other_input = |index| (1..self.order.input_count).contains(&(index as u64));
        if !self.order.stops.is_empty() && !stand_in.is_some_and(is_other_input) {
            self.send_note(true)?;
            self.order.stops.clear();
            Places::find()?.overwrite(&self.order.names);
        }
        Ok(false)
    }

    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.order.stops.first() == Some(&self.offset) {
            self.pass_stop()?;
        }
        let up_to_stop = self.order.stops.first().map(|stop| stop - self.offset);
        let wanted = up_to_stop.unwrap_or(u64::MAX).min(buffer.len() as u64);
        let text = match &self.text {
            Some(text) => text,
            None => self.text.insert(File::open(as_path(&self.order.text))?),
        };
        let count = text.read_at(&mut buffer[..wanted as usize], self.offset)?;
        self.offset += count as u64;
        Ok(count)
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
            offset: self.offset,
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
