//! Saved copies of pieces of memory, with which a launch can be taken back.

#[derive(Default)]
pub struct Journal {
    /// The address and length of each piece, oldest first.
    pieces: Vec<(usize, usize)>,
    bytes: Vec<u8>,
}

impl Journal {
    /// # Safety
    ///
    /// The bytes must be readable and writable, with no reference to them, whenever this journal or one made from it is used.
    pub unsafe fn save(&mut self, address: usize, len: usize) {
        match self.pieces.last_mut() {
            Some((start, saved)) if *start + *saved == address => *saved += len,
            _ => self.pieces.push((address, len)),
        }
        // SAFETY: the caller's promise.
        self.bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(address as *const u8, len) });
    }

    /// Each piece with its saved bytes, newest first.
    fn saved(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let mut rest = self.bytes.as_slice();
        self.pieces.iter().rev().filter_map(move |&(address, len)| Some((address, rest.split_off(rest.len() - len..)?)))
    }

    /// Puts the saved bytes back. Where a byte was saved twice, the older copy wins.
    pub fn restore(&self) {
        for (address, bytes) in self.saved() {
            // SAFETY: promised to `save`.
            unsafe { (address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
        }
    }

    /// Restores, and returns a journal of what that overwrote.
    pub fn undo(self) -> Self {
        let mut overwritten = Self::default();
        // SAFETY: promised to `save`.
        self.pieces.iter().for_each(|&(address, len)| unsafe { overwritten.save(address, len) });
        self.restore();
        overwritten
    }

    /// The address of a byte that no longer holds what was saved.
    pub fn first_difference(&self) -> Option<usize> {
        self.saved().find_map(|(address, saved)| {
            // SAFETY: promised to `save`.
            let now = unsafe { std::slice::from_raw_parts(address as *const u8, saved.len()) };
            Some(address + now.iter().zip(saved).position(|(now, saved)| now != saved)?)
        })
    }
}
