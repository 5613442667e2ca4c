//! Hands out the work. Earlier gates go first, so that a run that is stopped has finished some.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Result;

use super::gate_run::{GateRun, Task};
use crate::process::{Stopped, interrupted};

struct Queue {
    /// For each gate, what may start now.
    ready: Vec<VecDeque<Task>>,
    /// For each gate, how many tasks are running.
    running: Vec<usize>,
    failure: Option<anyhow::Error>,
}

impl Queue {
    fn take(&mut self) -> Option<(usize, Task)> {
        let gate = self.ready.iter().position(|tasks| !tasks.is_empty())?;
        self.running[gate] += 1;
        Some((gate, self.ready[gate].pop_front()?))
    }

    fn finish(&mut self, gate: usize, task: Task, outcome: Result<Vec<Task>>) {
        self.running[gate] -= 1;
        match outcome {
            Ok(next) if self.failure.is_none() => self.ready[gate].extend(next),
            Ok(_) => {}
            Err(error) => {
                self.ready.iter_mut().for_each(|tasks| tasks.retain(|task| *task == Task::Close));
                if self.failure.as_ref().is_none_or(|known| known.is::<Stopped>()) {
                    self.failure = Some(error);
                }
            }
        }
        // At `--max-time` a gate still closes, or its catches would be lost.
        let may_close = !interrupted() && self.failure.as_ref().is_none_or(|error| error.is::<Stopped>());
        if may_close && task != Task::Close && self.running[gate] == 0 && self.ready[gate].is_empty() {
            self.ready[gate].push_back(Task::Close);
        }
    }
}

pub(super) fn run(gates: &[GateRun<'_>], jobs: usize) -> Result<()> {
    let ready = gates.iter().map(|_| VecDeque::from([Task::Baseline])).collect();
    let (queue, changed) = (Mutex::new(Queue { ready, running: vec![0; gates.len()], failure: None }), Condvar::new());
    let locked = || -> MutexGuard<'_, Queue> { queue.lock().unwrap_or_else(PoisonError::into_inner) };
    let work = || {
        let mut queue = locked();
        loop {
            if let Some((gate, task)) = queue.take() {
                drop(queue);
                let outcome = gates[gate].perform(task);
                queue = locked();
                queue.finish(gate, task, outcome);
                changed.notify_all();
            } else if queue.running.iter().any(|running| *running > 0) {
                queue = changed.wait(queue).unwrap_or_else(PoisonError::into_inner);
            } else {
                return;
            }
        }
    };
    thread::scope(|scope| (0..jobs).for_each(|_| drop(scope.spawn(work))));
    locked().failure.take().map_or(Ok(()), Err)
}
