//! A compiled kernel loaded into this process, with the layout of its `__shared__` arrays.

use super::{abi::Context, compiler::MAIN_FILE};
use crate::{Error, Result, cache, code_hash};
use libloading::Library;
use object::{Object, ObjectSegment, ObjectSymbol, SymbolKind};
use std::{ops::Range, path::PathBuf, process::Command};

pub struct Module {
    /// The address at which a thread starts.
    pub entry: usize,
    pub switch: unsafe extern "C" fn(from: *mut Context, to: *const Context),
    pub param_bytes: usize,
    pub code_hash: u64,
    /// Where the library lies in memory, constant tables included.
    pub image: Range<usize>,
    /// `__shared__` arrays are thread-local. Each is an offset from the anchor, a thread-local of our own, and a size.
    shared: Vec<(isize, usize)>,
    anchor_address: unsafe extern "C" fn() -> usize,
    path: PathBuf,
    _library: Library,
}

impl Module {
    pub fn load(entry: cache::Entry) -> Result<Self> {
        Self::try_load(&entry).map_err(|error| {
            let cause = error.source().map(|cause| format!(": {cause}")).unwrap_or_default();
            Error::io(&entry.path, format!("cannot load this compiled kernel: {error}{cause}"))
        })
    }

    fn try_load(compiled: &cache::Entry) -> Result<Self, Box<dyn std::error::Error>> {
        let elf = object::File::parse(compiled.image.as_slice()).map_err(|error| error.to_string())?;
        let symbol = |name: &str| {
            let named = |symbol: &object::Symbol| symbol.name().is_ok_and(|found| found.ends_with(name));
            elf.symbols().find(named).ok_or_else(|| format!("it has no symbol {name}"))
        };
        let anchor = symbol("cpu_anchor")?.address();
        let shared = (elf.symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Tls && symbol.size() > 0 && symbol.address() != anchor)
            .map(|symbol| (symbol.address().wrapping_sub(anchor) as isize, symbol.size() as usize))
            .collect();
        // SAFETY: we built this library, and `main_file` defines these functions with these types.
        let (entry, switch, param_bytes, anchor_address, library) = unsafe {
            let library = Library::new(&compiled.path)?;
            let entry = *library.get::<unsafe extern "C" fn()>("cpu_entry")? as usize;
            let param_bytes = library.get::<unsafe extern "C" fn() -> usize>("cpu_param_bytes")?();
            (entry, *library.get("cpu_switch")?, param_bytes, *library.get("cpu_anchor_address")?, library)
        };
        let base = entry - symbol("cpu_entry")?.address() as usize;
        let end = elf.segments().map(|segment| segment.address() + segment.size()).max().unwrap_or(0);
        Ok(Self {
            entry,
            switch,
            param_bytes,
            // UBSan keeps its line numbers in `.data`.
            code_hash: code_hash(&compiled.image, |name| matches!(name, ".text" | ".rodata" | ".tbss" | ".dynstr")),
            image: base..base + end as usize,
            shared,
            anchor_address,
            path: compiled.path.clone(),
            _library: library,
        })
    }

    pub fn static_shared_bytes(&self) -> usize {
        self.shared.iter().map(|(_, bytes)| bytes).sum()
    }

    /// The addresses of the `__shared__` arrays on the calling host thread.
    pub fn shared_arrays(&self) -> impl Iterator<Item = Range<usize>> {
        // SAFETY: it only returns an address, and the library is still loaded.
        let anchor = unsafe { (self.anchor_address)() };
        self.shared.iter().map(move |&(offset, bytes)| {
            let start = anchor.wrapping_add_signed(offset);
            start..start + bytes
        })
    }

    /// The source lines of the call that returns to `caller`, innermost first, where `addr2line` is installed.
    pub fn source_lines(&self, caller: usize) -> Option<String> {
        let offset = self.image.contains(&caller).then(|| caller - 1 - self.image.start)?;
        let output = Command::new("addr2line").arg("-sie").arg(&self.path).arg(format!("{offset:#x}")).output().ok()?;
        let text = String::from_utf8(output.stdout).ok()?;
        let lines: Vec<_> = (text.lines().filter_map(|line| line.split(' ').next()))
            .filter(|line| !line.starts_with(MAIN_FILE) && !line.contains('?'))
            .collect();
        (!lines.is_empty()).then(|| lines.join(" from "))
    }
}
