//! Answers a program's calls of the CUDA runtime, the driver and cuBLAS. Work is done when it is submitted; streams and
//! events only tell the checks what is ordered.

mod blas;
mod blas_lt;
mod devices;
mod errors;
mod gemm;
mod graphs;
mod guards;
mod kernels;
mod launches;
mod memory;
mod nodes;
mod pointers;
mod program;
mod registered;
mod streams;
mod work;

use crate::machine::Device;
use crate::memory::Kind;
use crate::report;
use crate::simulation::Simulation;
use program::{Call, Program};
use std::collections::HashMap;
use std::os::fd::{FromRawFd, RawFd};
use std::{io, ops::Range, os::unix::net::UnixStream, thread};

/// Translation recurses over a kernel's branches.
const STACK_BYTES: usize = 256 << 20;
const SPARE_BYTES: u64 = 64 << 10;

enum Failure {
    /// The call returns this error.
    Code(u32),
    /// The program cannot go on.
    Unsupported(String),
    /// This part of the simulator does not know the call.
    Unknown,
}

type Result<T = ()> = std::result::Result<T, Failure>;

const INVALID_VALUE: Failure = Failure::Code(1);
const INVALID_HANDLE: Failure = Failure::Code(400);

fn unsupported<T>(what: impl Into<String>) -> Result<T> {
    Err(Failure::Unsupported(what.into()))
}

struct Server {
    program: Program,
    device: Device,
    /// The call being answered: its name in full, its library's version, and its thread.
    call: Call,
    /// What it returns, if not a status.
    value: Option<u64>,
    last_handle: u64,
    last_errors: HashMap<u64, u32>,
    /// After a kernel's fault, every call fails so.
    lasting_error: Option<u32>,
    /// Strings that the program has been given.
    texts: HashMap<String, u64>,
    /// Pinned memory for those, and for the like.
    spare: Range<u64>,
    kernels: kernels::Kernels,
    streams: streams::Streams,
    graphs: graphs::Graphs,
    blas: blas::Blas,
    guards: Vec<guards::Guard>,
    /// The program's own memory that it has pinned, by its start.
    registered: HashMap<u64, u64>,
    /// Those that the program has set. None binds it.
    limits: HashMap<u32, u64>,
    release_threshold: u64,
}

/// Serves the program that started this process, until it ends. Standard input is its socket, standard output is its
/// pinned memory, and `base` is where it reserved the addresses of device memory.
pub fn serve(base: u64) -> io::Result<()> {
    let simulation =
        Simulation::from_environment().ok_or_else(|| io::Error::other("only a stand-in library starts this"))?;
    // SAFETY: nothing here has opened a file, or uses standard input. The program's files must not outlive its own use.
    let socket = unsafe {
        libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0);
        UnixStream::from_raw_fd(0)
    };
    let worker = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let outcome = Server::new(simulation, base, socket, libc::STDOUT_FILENO).map(|mut server| server.run());
        outcome.unwrap_or_else(|error| report::unsupported(&format!("the simulator could not start: {error}")));
        std::process::exit(1);
    })?;
    // A kernel that never ends must not outlive the program.
    let mut hang_up = libc::pollfd { fd: 0, events: libc::POLLRDHUP, revents: 0 };
    // SAFETY: it is given one live entry.
    while unsafe { libc::poll(&mut hang_up, 1, 1000) } <= 0 && !worker.is_finished() {}
    Ok(())
}

impl Server {
    fn new(simulation: Simulation, base: u64, socket: UnixStream, pinned: RawFd) -> io::Result<Self> {
        let mut program = Program::new(socket)?;
        Ok(Self {
            call: program.next_call(),
            program,
            device: Device::new(simulation, base, pinned)?,
            value: None,
            last_handle: 1 << 28,
            last_errors: HashMap::new(),
            lasting_error: None,
            texts: HashMap::new(),
            spare: 0..0,
            kernels: Default::default(),
            streams: Default::default(),
            graphs: Default::default(),
            blas: Default::default(),
            guards: Vec::new(),
            registered: HashMap::new(),
            limits: HashMap::new(),
            release_threshold: 0,
        })
    }

    fn run(&mut self) {
        loop {
            let name = self.call.name.clone();
            let mut plain = name.as_str();
            for suffix in ["_ptsz", "_ptds", "_v2", "_v3", "_v4"] {
                plain = plain.strip_suffix(suffix).unwrap_or(plain);
            }
            match self.answer(plain, self.call.arguments) {
                Ok(()) => self.program.give_result(self.value.take().unwrap_or(0)),
                Err(Failure::Code(code)) => {
                    if name.trim_start_matches('_').starts_with("cuda") {
                        self.last_errors.insert(self.call.thread, code);
                    }
                    self.program.give_result(code.into());
                }
                Err(failure) => {
                    report::unsupported(&if let Failure::Unsupported(what) = failure {
                        what
                    } else {
                        format!("the call {name}")
                    });
                    self.program.exit_as_unsupported();
                }
            }
            self.call = self.program.next_call();
        }
    }

    fn answer(&mut self, name: &str, arguments: [u64; 24]) -> Result {
        if name == "touched" {
            self.host_touched(arguments[0]);
            return Ok(());
        }
        type Part = fn(&mut Server, &str, [u64; 24]) -> Result;
        let always: [Part; 4] = [Self::error_call, Self::device_call, Self::blas_call, Self::blas_lt_call];
        let while_sound: [Part; 6] = [
            Self::kernel_call,
            Self::launch_call,
            Self::memory_call,
            Self::pointer_call,
            Self::stream_call,
            Self::graph_call,
        ];
        for (index, part) in always.into_iter().chain(while_sound).enumerate() {
            if let Some(code) = self.lasting_error.filter(|_| index == always.len()) {
                return Err(Failure::Code(code));
            }
            match part(self, name, arguments) {
                Err(Failure::Unknown) => {}
                outcome => return outcome,
            }
        }
        Err(Failure::Unknown)
    }

    /// Gives a result through a pointer.
    fn give<T: bytemuck::Pod>(&mut self, pointer: u64, value: T) -> Result {
        self.program.write(pointer, value);
        if pointer == 0 { Err(INVALID_VALUE) } else { Ok(()) }
    }

    fn new_handle(&mut self) -> u64 {
        self.last_handle += 16;
        self.last_handle
    }

    /// A copy that the program can use for as long as it runs.
    fn lasting_bytes(&mut self, bytes: &[u8]) -> u64 {
        let room = (bytes.len() as u64).max(1).next_multiple_of(16);
        if self.spare.end - self.spare.start < room {
            let len = room.max(SPARE_BYTES);
            let Some(start) = self.device.memory.allocate(len, Kind::Pinned) else { return 0 };
            self.spare = start..start + len;
        }
        let address = self.spare.start;
        self.spare.start += room;
        self.device.memory.bytes(address, bytes.len() as u64).copy_from_slice(bytes);
        address
    }

    fn lasting_text(&mut self, text: &str) -> u64 {
        let address =
            self.texts.get(text).copied().unwrap_or_else(|| self.lasting_bytes(format!("{text}\0").as_bytes()));
        self.texts.insert(text.into(), address);
        address
    }
}
