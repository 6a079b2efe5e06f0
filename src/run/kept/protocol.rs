//! This file defines what the server and the preloaded library say to each other. Both are built
//! from it, so it uses nothing but the standard library.
//!
//! 1. The server writes an [`Order`] into a new directory. A tool that it starts finds that directory
//!    in a variable, and a kept tool is sent its path.
//! 2. At each of the order's stops, the tool connects to the socket there and sends a [`Note`].
//! 3. The server hangs up, or else answers with a number. The tool then forks, and the copy stays.
//! 4. The copy sends its process id, and then waits for the path of another directory. It forks for
//!    each, and the new process sends its own id and carries out that order.

// Each side uses only its own half of every message.
#![allow(dead_code)]

use std::io::{self, Read, Write};

/// The variable that names the directory of the first order.
pub const DIRECTORY_VARIABLE: &str = "NVCACHE_ORDER";
pub const ORDER_FILE: &str = "order";
pub const SOCKET_FILE: &str = "socket";

/// Every process has the directory of its order open under this number, so that one path leads each
/// of them to its own.
pub const DIRECTORY_DESCRIPTOR: i32 = 3;
pub const OWN_DIRECTORY: &str = "/proc/self/fd/3";

/// The status of a process that cannot carry out its order. A shell has it for "cannot start".
pub const GAVE_UP: i32 = 126;

/// A *stand-in* is a path that takes the place of a name which differs from run to run. It is
/// [`OWN_DIRECTORY`], many slashes, this sign, a letter that tells the stand-ins apart, and the name's
/// extension. A process writes the true names over them after its last stop.
pub const STAND_IN_SIGN: &str = "nvcache_stand_in_";
/// The stand-in of the text that the tool parses has the first letter.
pub const STAND_IN_LETTERS: &[u8] = b"abcdefghijklmnopqrstuvwxyz";
/// A name must be shorter than this. The sign then stays behind it in a string that has its length
/// stored, and so shows in whatever is made from that string.
pub const STAND_IN_SLASHES: usize = 1000;

/// What one process is to do.
pub struct Order {
    pub cwd: Vec<u8>,
    /// Paths that lead to the streams for the process's messages.
    pub streams: [Vec<u8>; 2],
    /// The path of the text to parse. A fork goes on at the offset at which its parent has stopped.
    pub text: Vec<u8>,
    /// The offsets in the text at which the process is to offer a copy of itself, in rising order.
    pub stops: Vec<u64>,
    /// The true name for each stand-in.
    pub names: Vec<Vec<u8>>,
    /// This many of the stand-ins, from the first on, lead to inputs. The tool may open those at any time.
    pub input_count: u64,
}

/// What a process says when it has reached a stop, or finds that it cannot reach one.
pub struct Note {
    pub offset: u64,
    /// A copy would share something with the world outside, such as an open file.
    pub is_entangled: bool,
    /// The CPU time that the process has used since its fork.
    pub cpu_millis: u64,
}

impl Order {
    pub fn write_to(&self, sink: &mut impl Write) -> io::Result<()> {
        for path in [&self.cwd, &self.streams[0], &self.streams[1], &self.text] {
            write_bytes(sink, path)?;
        }
        write_number(sink, self.stops.len() as u64)?;
        for &stop in &self.stops {
            write_number(sink, stop)?;
        }
        write_number(sink, self.names.len() as u64)?;
        for name in &self.names {
            write_bytes(sink, name)?;
        }
        write_number(sink, self.input_count)
    }

    pub fn read_from(source: &mut impl Read) -> io::Result<Self> {
        Ok(Self {
            cwd: read_bytes(source)?,
            streams: [read_bytes(source)?, read_bytes(source)?],
            text: read_bytes(source)?,
            stops: read_list(source, read_number)?,
            names: read_list(source, read_bytes)?,
            input_count: read_number(source)?,
        })
    }
}

impl Note {
    pub fn write_to(&self, sink: &mut impl Write) -> io::Result<()> {
        write_number(sink, self.offset)?;
        write_number(sink, self.is_entangled.into())?;
        write_number(sink, self.cpu_millis)
    }

    pub fn read_from(source: &mut impl Read) -> io::Result<Self> {
        Ok(Self {
            offset: read_number(source)?,
            is_entangled: read_number(source)? != 0,
            cpu_millis: read_number(source)?,
        })
    }
}

pub fn write_number(sink: &mut impl Write, number: u64) -> io::Result<()> {
    sink.write_all(&number.to_ne_bytes())
}

pub fn read_number(source: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    source.read_exact(&mut bytes)?;
    Ok(u64::from_ne_bytes(bytes))
}

pub fn write_bytes(sink: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    write_number(sink, bytes.len() as u64)?;
    sink.write_all(bytes)
}

pub fn read_bytes(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; read_number(source)? as usize];
    source.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn read_list<S: Read, T>(
    source: &mut S,
    read_item: fn(&mut S) -> io::Result<T>,
) -> io::Result<Vec<T>> {
    let count = read_number(source)?;
    (0..count).map(|_| read_item(source)).collect()
}
