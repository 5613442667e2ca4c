//! The user's program, as the simulator reaches it. `stand_in/forward.c` is the other end.

use bytemuck::{Pod, Zeroable};
use std::io::{BufReader, BufWriter, Read, Write};
use std::{ffi::CStr, io, ops::Range, os::unix::net::UnixStream};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Message {
    name: [u8; 80],
    version: u64,
    thread: u64,
    arguments: [u64; 24],
}

pub struct Call {
    pub name: String,
    /// The major version of the library that was called.
    pub version: u64,
    pub thread: u64,
    /// The bits above a narrow argument are arbitrary.
    pub arguments: [u64; 24],
}

impl Call {
    pub fn is_drivers(&self) -> bool {
        self.version == 1
    }
}

enum Request {
    Return,
    Read,
    ReadText,
    Write,
    Print,
    Call,
    Protect,
    Exit,
}

pub struct Program {
    reader: BufReader<UnixStream>,
    writer: BufWriter<UnixStream>,
}

/// The simulator has nothing to do once the program has gone.
fn or_exit(outcome: io::Result<()>) {
    outcome.unwrap_or_else(|_| std::process::exit(0));
}

impl Program {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        Ok(Self { reader: BufReader::new(socket.try_clone()?), writer: BufWriter::new(socket) })
    }

    fn send(&mut self, request: Request, operands: [u64; 4], bytes: &[u8]) {
        or_exit(self.writer.write_all(&(request as u64).to_ne_bytes()));
        or_exit(self.writer.write_all(bytemuck::bytes_of(&operands)));
        or_exit(self.writer.write_all(bytes));
    }

    fn receive(&mut self, bytes: &mut [u8]) {
        or_exit(self.writer.flush());
        or_exit(self.reader.read_exact(bytes));
    }

    pub fn next_call(&mut self) -> Call {
        let mut message = Message::zeroed();
        self.receive(bytemuck::bytes_of_mut(&mut message));
        let Message { name, version, thread, arguments } = message;
        Call {
            name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into(),
            version,
            thread,
            arguments,
        }
    }

    pub fn give_result(&mut self, value: u64) {
        self.send(Request::Return, [value, 0, 0, 0], &[]);
    }

    pub fn exit_as_unsupported(&mut self) {
        self.send(Request::Exit, [0; 4], &[]);
    }

    pub fn read_into(&mut self, address: u64, bytes: &mut [u8]) {
        self.send(Request::Read, [address, bytes.len() as u64, 0, 0], &[]);
        self.receive(bytes);
    }

    pub fn read_bytes(&mut self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.read_into(address, &mut bytes);
        bytes
    }

    pub fn read<T: Pod>(&mut self, address: u64) -> T {
        bytemuck::pod_read_unaligned(&self.read_bytes(address, size_of::<T>()))
    }

    pub fn read_words(&mut self, address: u64, count: usize) -> Vec<u64> {
        bytemuck::pod_collect_to_vec(&self.read_bytes(address, 8 * count))
    }

    pub fn read_text(&mut self, address: u64) -> String {
        self.send(Request::ReadText, [address, 0, 0, 0], &[]);
        let mut len = [0; 8];
        self.receive(&mut len);
        let mut bytes = vec![0; usize::from_ne_bytes(len)];
        self.receive(&mut bytes);
        String::from_utf8_lossy(&bytes).into()
    }

    pub fn write_bytes(&mut self, address: u64, bytes: &[u8]) {
        self.send(Request::Write, [address, bytes.len() as u64, 0, 0], bytes);
    }

    /// A null pointer asks for nothing.
    pub fn write<T: Pod>(&mut self, address: u64, value: T) {
        if address != 0 {
            self.write_bytes(address, bytemuck::bytes_of(&value));
        }
    }

    /// Through the program's own `stdout`, so that it keeps its place among what the program prints.
    pub fn print(&mut self, text: &[u8]) {
        self.send(Request::Print, [0, text.len() as u64, 0, 0], text);
    }

    pub fn protect(&mut self, pages: Range<u64>, access: i32) {
        self.send(Request::Protect, [pages.start, pages.end - pages.start, access as u64, 0], &[]);
    }

    /// Takes a function and three arguments.
    pub fn call_back(&mut self, call: [u64; 4]) {
        self.send(Request::Call, call, &[]);
        self.receive(&mut [0]);
    }
}
