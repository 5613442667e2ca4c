//! Runs a launch's blocks: one at a time, unless they wait for each other.

use super::{Run, Stop, block::Resident};
use exl3_checker::Order;
use std::collections::HashSet;
use std::hash::{DefaultHasher, Hasher};

/// Turns that each waiting block gets between two looks at whether anything still changes.
const SWEEPS_PER_LOOK: u32 = 16;

pub fn run(run: &mut Run) -> Result<(), Stop> {
    let (blocks, wave) = (run.launch.blocks(), run.device.gpu.multiprocessors);
    let capacity = run.launch.capacity(run.device.gpu).max(1) as usize;
    let (mut started, mut waiting, mut spare) = (0, Vec::<Resident>::new(), Vec::new());
    let (mut idle_sweeps, mut states) = (0u32, HashSet::new());
    while started < blocks || !waiting.is_empty() {
        while started < blocks && waiting.len() < capacity {
            // A GPU starts blocks roughly in order, and scans that look back rely on it.
            let first = started / wave * wave;
            let number = first + Order::new(run.device.seed ^ first, wave.min(blocks - first)).at(started - first);
            let mut resident: Resident = spare.pop().unwrap_or_default();
            resident.start(run, number);
            started += 1;
            if resident.take_turn(run)? {
                spare.push(resident);
                break;
            }
            waiting.push(resident);
        }
        let before = (waiting.len(), run.changes);
        for mut resident in std::mem::take(&mut waiting) {
            if resident.take_turn(run)? { &mut spare } else { &mut waiting }.push(resident);
        }
        if (waiting.len(), run.changes) != before || started < blocks && waiting.len() < capacity || waiting.is_empty()
        {
            (idle_sweeps, run.polled_global) = (0, None);
            states.clear();
            continue;
        }
        idle_sweeps = idle_sweeps.wrapping_add(1);
        if idle_sweeps.is_multiple_of(SWEEPS_PER_LOOK) && !states.insert(state(&waiting)) {
            return Err(never_ends(run, &waiting[0]));
        }
    }
    Ok(())
}

fn state(waiting: &[Resident]) -> u64 {
    let mut hasher = DefaultHasher::new();
    waiting.iter().for_each(|resident| resident.hash_state(&mut hasher));
    hasher.finish()
}

/// The launch has come back to a state that it was in. On a GPU, the host or another stream might still free it.
fn never_ends(run: &mut Run, first: &Resident) -> Stop {
    let Some(op) = run.polled_global else { return first.deadlock(run) };
    let program = &run.launch.program;
    Stop::Unsupported(format!(
        "{}: {}: a wait for memory that none of its running blocks will change. Kernels run one at a time here, so \
         they cannot wait for the host or for a later kernel",
        program.ops[op as usize].place, program.name
    ))
}
