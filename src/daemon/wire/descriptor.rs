//! This file passes an open file over a socket. A descriptor cannot travel alone, so each is
//! attached to one byte that means nothing.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, RawFd};

use nix::sys::socket::{self, ControlMessage, ControlMessageOwned, MsgFlags};

pub fn send(socket: &impl AsRawFd, file: &File) -> io::Result<()> {
    let byte = [IoSlice::new(&[0])];
    let descriptors = [file.as_raw_fd()];
    let attached = [ControlMessage::ScmRights(&descriptors)];
    let flags = MsgFlags::MSG_NOSIGNAL;
    socket::sendmsg::<()>(socket.as_raw_fd(), &byte, &attached, flags, None)?;
    Ok(())
}

/// Returns `None` if no descriptor came, as when this process may not open another file.
pub fn receive(socket: &impl AsRawFd) -> io::Result<Option<File>> {
    let mut byte = [0];
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let mut space = nix::cmsg_space!(RawFd);
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = socket::recvmsg::<()>(socket.as_raw_fd(), &mut buffers, Some(&mut space), flags)?;
    let attached = message.cmsgs().ok().and_then(|mut all| all.next());
    let Some(ControlMessageOwned::ScmRights(descriptors)) = attached else {
        return Ok(None);
    };
    // SAFETY: The kernel has just opened the descriptor for this process, and nothing else owns it.
    let own = |descriptor: &RawFd| unsafe { File::from_raw_fd(*descriptor) };
    Ok(descriptors.first().map(own))
}
